# The survival tests and the differential tester in full. Needs 6 GiB in /dev/shm.

SOAK_NEEDS = bwrap:bubblewrap cc:gcc proot:proot qemu-x86_64:qemu-user runsc:runsc spin:spin
SOAK_COUNTS = target/soak-counts
SOAK_TOTALS = { total[$$2] += $$1 } END { for (label in total) printf "%12.0f  %s\n", total[label], label }

# Many of the tests mostly wait, so more of them run at once than there are processors.
SOAK_THREADS = --test-threads $$(($$(nproc) + 2))
soak_tests = SOAK=1 SOAK_COUNTS="$$PWD/$(SOAK_COUNTS)" $(CARGO) test --locked --no-fail-fast \
    --package shim-tests $(1) -- $(2)

# The crowds and the kills run apart. Under their load, a case that yields the CPU looks like a hang.
# The crowds also run one at a time, since sleepers poll while a starved process holds their lock.
.PHONY: soak
soak:
	$(call require,$(SOAK_NEEDS))
	$(MAKE) all
	SOAK=1 $(CARGO) test --locked --package shim-tests --test guest _mix
	@: >$(SOAK_COUNTS)
	$(call soak_tests,--test survival --test differential --test supervisor,\
	    $(SOAK_THREADS) --skip scale:: --skip kills::)
	$(call soak_tests,--test survival,--test-threads 1 scale::)
	$(call soak_tests,--test survival,$(SOAK_THREADS) kills::)
	@awk -F '\t' '$(SOAK_TOTALS)' $(SOAK_COUNTS) | sort -k 2
