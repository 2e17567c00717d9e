# Tests, lints and the demonstration. Included by the top-level Makefile.

# Each need is PROGRAM:PACKAGE, where PROGRAM may also be the path of a file.
MULTIARCH = $(shell $(CC) -print-multiarch 2>/dev/null)
DEMO_NEEDS = cc:gcc stress-ng:stress-ng
LINT_NEEDS = cc:gcc git:git shellcheck:shellcheck
TEST_NEEDS = $(DEMO_NEEDS) strace:strace ipcs:util-linux sysctl:procps perl:perl \
	fakeroot-sysv:fakeroot fio:fio php:php-cli python3:python3 node:nodejs \
	javac:default-jdk-headless pg_config:postgresql /usr/lib/postgresql:postgresql \
	/usr/lib/$(MULTIARCH)/libjemalloc.so.2:libjemalloc2 \
	spin:spin qemu-x86_64:qemu-user runsc:runsc man:man-db dpkg-shlibdeps:dpkg-dev readelf:binutils

# Prints the packages of those needs that are not met.
missing = $(sort $(shell PATH="$$PATH:/usr/sbin:/sbin"; for need in $(1); do \
	command -v "$${need%:*}" >/dev/null || [ -e "$${need%:*}" ] || echo "$${need##*:}"; done))
require = $(if $(call missing,$(1)), \
	$(error Debian packages are missing. Run: sudo apt-get install $(call missing,$(1))))

sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
SCRIPTS = $(shell grep -lE '^#!.*\b(ba|da)?sh\b|^# shellcheck shell=' $(call sources))

.PHONY: test lint demo missing-packages

# The tests drive the release library and tool, but are themselves built without optimisation.
test:
	$(call require,$(TEST_NEEDS))
	$(MAKE) all
	$(CARGO) test --workspace --locked --no-fail-fast

lint:
	$(call require,$(LINT_NEEDS))
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	shellcheck --external-sources $(SCRIPTS)
	$(CC) -fsyntax-only -Wall -Wextra -Werror $(call sources,'*.c')

demo:
	$(call require,$(DEMO_NEEDS))
	$(MAKE) all
	target/release/sysvshim run -- stress-ng --msg 2 --verify -t 5 --metrics-brief

missing-packages:
	@echo $(call missing,$(LINT_NEEDS) $(TEST_NEEDS))

-include shim-tests/soak.mk
