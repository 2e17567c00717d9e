# Tests, lints and the demonstration. Included by the top-level Makefile.

# A line of a recipe that installs what is missing of its needs, each given as PROGRAM:PACKAGE.
require = @set -f; shim-tests/packages.sh install $(1)

TEST_NEEDS = $(shell awk '/^[[:alnum:]\/]/ { print $$1 ":" $$2 }' shim-tests/packages.txt)
SKIPPED = target/skipped-tests

sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
HASH := \#
SCRIPTS = $(shell grep -lE '^$(HASH)!.*\b(ba|da)?sh\b|^$(HASH) shellcheck shell=' $(call sources))

.PHONY: check test lint lint-needs demo

# A line of a recipe that runs `cargo test` with these arguments, and then lists what was skipped.
# The tests drive the release library and tool, but are themselves built without optimisation.
run_tests = : >$(SKIPPED); \
    SKIPPED_TESTS="$$PWD/$(SKIPPED)" $(CARGO) test --workspace --locked --no-fail-fast $(1); \
    status=$$?; sort -u $(SKIPPED); exit $$status

# The unit tests, the C cases against the kernel, and the checks of the code's structure.
QUICK_TESTS = --lib --test c_suite --test structure

# The quick tests. Nothing is installed, so a test that lacks a program is skipped.
check: all
	$(call run_tests,$(QUICK_TESTS))

# Every test. Only in CI does a missing package stop them.
test:
	$(call require,$(TEST_NEEDS)) || [ -z "$$CI" ]
	$(MAKE) all
	$(call run_tests)

# A target of its own, because make expands a whole recipe, and so runs git, before its first line.
lint-needs:
	$(call require,cc:gcc git:git shellcheck:shellcheck)

lint: lint-needs
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --all-features --locked -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --no-deps --locked
	shellcheck --external-sources $(SCRIPTS)
	$(CC) -fsyntax-only -Wall -Wextra -Werror $(call sources,'*.c')

STRESS_NG_DEMO = target/release/sysvshim run -- stress-ng --msg 2 --verify -t 5 --metrics-brief
STRESS_NG_HINT = @echo 'Install stress-ng, and the demonstration also runs that, unmodified.'

demo: all target/examples/messages
	target/release/sysvshim run --private -- target/examples/messages
	$(if $(shell command -v stress-ng),$(STRESS_NG_DEMO),$(STRESS_NG_HINT))

target/examples/%: examples/%.c
	mkdir -p $(@D)
	$(CC) -O2 -Wall -Wextra -o $@ $<

-include shim-tests/soak.mk
