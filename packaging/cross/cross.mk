# The archives, and the tests of other processors and C libraries. Included by the top-level Makefile.

ORDERING = --manifest-path shim-tests/ordering/Cargo.toml
IN_ORDERING = $(ORDERING) --release --locked --target-dir target/ordering --example ordering

.PHONY: dist dist-x86_64 dist-aarch64 test-libcs test-aarch64 test-android test-qemu-user
.PHONY: test-ordering lint-ordering lint-android

dist: dist-x86_64 dist-aarch64

dist-x86_64:
	$(call require,x86_64-linux-gnu-gcc:gcc)
	packaging/cross/dist.sh x86_64

dist-aarch64:
	$(call require,aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu \
		/usr/aarch64-linux-gnu/include/stdio.h:libc6-dev-arm64-cross)
	packaging/cross/dist.sh aarch64

test-libcs: all dist-x86_64
	$(call require,/lib/ld-musl-x86_64.so.1:musl)
	packaging/cross/test-libcs.sh

test-aarch64: dist-aarch64
	$(call require,qemu-system-aarch64:qemu-system-arm cpio:cpio)
	packaging/cross/test-aarch64.sh
	packaging/cross/test-supervisor.sh

# BIONIC may name a folder that holds Android's libc.so and linker64 for arm64.
test-android: dist-aarch64
	$(call require,qemu-system-aarch64:qemu-system-arm cpio:cpio xz:xz-utils)
	packaging/cross/test-android.sh $(if $(BIONIC),"$(BIONIC)")

lint-android:
	$(CARGO) clippy --package libsysvshim --locked -- -D warnings --cfg bionic

test-qemu-user: dist
	$(call require,qemu-aarch64:qemu-user)
	packaging/cross/test-qemu-user.sh

test-ordering:
	$(CARGO) run $(IN_ORDERING)

lint-ordering:
	$(CARGO) fmt $(ORDERING) --check
	$(CARGO) clippy $(IN_ORDERING) -- -D warnings
