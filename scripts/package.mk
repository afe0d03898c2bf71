# The packages that a release offers, and their checks.

ARCHES ?= x86_64 aarch64
# The oldest glibc that the packages run on: that of RHEL 8 and Debian 10.
GLIBC := 2.28

# Zig links against any glibc version, for any processor.
ZIG_VERSION := 0.15.2
ZIGBUILD_VERSION := 0.24.1
ZIG := $(HOME)/.cache/cacheshield/zig-$(ZIG_VERSION)-$(ZIGBUILD_VERSION)

.PHONY: package release-check platform-check

$(ZIG)/installed:
	@scripts/need.sh python
	python3 -m venv '$(ZIG)'
	'$(ZIG)/bin/pip' install --quiet --disable-pip-version-check ziglang==$(ZIG_VERSION) cargo-zigbuild==$(ZIGBUILD_VERSION)
	@touch '$@'

package: toolchain $(ZIG)/installed ## Make a tarball and a .deb in dist/ for each of ARCHES="x86_64 aarch64"
	@scripts/need.sh binutils dpkg $(ARCHES:%=rust-std-%)
	@for arch in $(ARCHES); do \
		target=$$arch-unknown-linux-gnu; \
		PATH='$(ZIG)/bin':$$PATH cargo-zigbuild zigbuild --locked --release --package cacheshield --target "$$target.$(GLIBC)"; \
		scripts/package.sh "$$arch" $(GLIBC) '$(TARGET)'/"$$target/release/libcacheshield.so"; \
	done

release-check: toolchain ## Package a fresh clone for this processor, and try the tarball and the .deb
	@scripts/need.sh git
	@$(WITH_SERVER) scripts/release-check.sh

platform-check: package ## On x86-64, try the tarballs under glibc 2.28 and in an emulated ARM64 server
	@scripts/platform-check.sh $(GLIBC)
