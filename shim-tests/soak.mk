# The survival tests in full: every kill point, and the largest sizes. Needs 6 GiB in /dev/shm.

SOAK_NEEDS = cc:gcc spin:spin qemu-x86_64:qemu-user runsc:runsc

.PHONY: soak
soak:
	$(call require,$(SOAK_NEEDS))
	$(MAKE) all
	SOAK=1 $(CARGO) test --locked --package shim-tests --test survival --test supervisor
	SOAK=1 $(CARGO) test --locked --package shim-tests --test guest _mix
