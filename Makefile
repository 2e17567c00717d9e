CARGO ?= cargo

.PHONY: all clean
all:
	$(CARGO) build --release --locked

clean:
	$(CARGO) clean

-include shim-tests/tests.mk bench/bench.mk packaging/packaging.mk packaging/cross/cross.mk
