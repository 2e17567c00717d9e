# Installation, the Debian package, and the comparison with a 24-bit kernel.
# Included by the top-level Makefile.

PREFIX ?= /usr/local

TOOL = target/release/sysvshim
# The tool looks for the library at ../lib/sysvshim from its own directory.
INSTALLED_TOOL = bin/sysvshim
INSTALLED_LIBRARY = lib/sysvshim/libsysvshim.so
INSTALLED_MANUAL = share/man/man1/sysvshim.1
INSTALLED_BASH = share/bash-completion/completions/sysvshim
INSTALLED_FISH = share/fish/vendor_completions.d/sysvshim.fish
INSTALLED_ZSH = share/zsh/site-functions/_sysvshim

installed = "$(DESTDIR)$(PREFIX)/$(INSTALLED_$(1))"
# Installs what the tool prints when given these arguments.
install_output = text=$$($(TOOL) $(1)) && printf '%s\n' "$$text" | \
	install -D -m 644 /dev/stdin $(call installed,$(2))

.PHONY: install uninstall deb release test-packages compare-extended

# Under sudo there is usually no Cargo, and an earlier `make` has done the building.
install: $(if $(shell command -v $(CARGO)),all)
	@test -x $(TOOL) || { echo 'Nothing is built yet. Run: make' >&2; exit 1; }
	install -D -m 755 $(TOOL) $(call installed,TOOL)
	install -D -m 644 target/release/libsysvshim.so $(call installed,LIBRARY)
	$(call install_output,man,MANUAL)
	$(call install_output,completions bash,BASH)
	$(call install_output,completions fish,FISH)
	$(call install_output,completions zsh,ZSH)

# If this very tool has enabled the machine, that is undone first.
uninstall:
	if [ -z "$(DESTDIR)" ] && cmp -s $(call installed,TOOL) /usr/local/lib/sysvshim/enabled/sysvshim; \
		then $(call installed,TOOL) disable; fi
	rm -f $(foreach file,TOOL LIBRARY MANUAL BASH FISH ZSH,$(call installed,$(file)))
	-rmdir "$(DESTDIR)$(PREFIX)/lib/sysvshim"

deb: all
	$(call require,dpkg-deb:dpkg dpkg-shlibdeps:dpkg-dev strip:binutils)
	rm -rf target/deb
	$(MAKE) --old-file=all install PREFIX=/usr DESTDIR=target/deb/debian/sysvshim \
		INSTALLED_ZSH=share/zsh/vendor-completions/_sysvshim
	packaging/build-deb.sh target/deb

# Gathers in target/publish the files that a release offers for download.
release: dist deb
	rm -rf target/publish && mkdir target/publish
	version=$$($(TOOL) --version | cut -d ' ' -f 2) && \
		cp target/dist/sysvshim-$$version-*.tar.gz target/sysvshim_$${version}_*.deb target/publish
	cd target/publish && sha256sum sysvshim* >SHA256SUMS

test-packages:
	$(call require,stress-ng:stress-ng unshare:util-linux)
	packaging/test-packages.sh

compare-extended: all
	$(call require,qemu-system-x86_64:qemu-system-x86 cpio:cpio busybox:busybox-static)
	packaging/compare-extended.sh target/compare-extended
