# `make bench BENCH='keys listing'` runs two sections; `make bench BENCH=--help` lists the options.
BENCH ?=

BENCH_DRIVER = $(CARGO) run --quiet --locked -p sysvshim-bench --example sysvshim-bench --
BENCH_NEEDS = cc:gcc unshare:util-linux stress-ng:stress-ng fakeroot-sysv:fakeroot
BENCH_PROGRAMS = target/bench/workloads target/bench/empty.so target/bench/floor.so

.PHONY: bench bench-smoke bench-publish bench-build

bench: bench-build
	$(BENCH_DRIVER) run $(BENCH)

bench-smoke: bench-build
	$(BENCH_DRIVER) run --all --scale-down 50 --runs 1

bench-publish:
	$(BENCH_DRIVER) publish $(BENCH)

# `sysvshim run` preloads the library beside it, so the single-counter build gets its own copy.
bench-build: all $(BENCH_PROGRAMS)
	$(call require,$(BENCH_NEEDS))
	$(CARGO) build --release --locked -p libsysvshim --features single-counter \
		--target-dir target/bench/single-counter
	cp -f target/release/sysvshim target/bench/single-counter/release/

# Binding at load time keeps the dynamic linker out of every timed first call.
target/bench/workloads: $(wildcard bench/workloads/*.[ch])
	mkdir -p $(@D)
	$(CC) -O2 -Wall -Wextra -Werror -pthread -Wl,-z,now -o $@ $(filter %.c,$^) -ldl

target/bench/empty.so:
	mkdir -p $(@D)
	$(CC) -shared -o $@ -x c /dev/null

target/bench/floor.so: bench/floor.c
	mkdir -p $(@D)
	$(CC) -O2 -Wall -Wextra -Werror -shared -fPIC -o $@ $<
