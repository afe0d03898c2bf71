# The packages that a release offers, and their checks.

.PHONY: package release-check

package: build ## Make a checksummed tarball in dist/
	@scripts/package.sh '$(MODULE)'

release-check: build ## Try the tarball, and an install from a fresh clone, in a stock server
	@scripts/need.sh git
	@tarball=$$(scripts/package.sh '$(MODULE)'); $(WITH_SERVER) scripts/release-check.sh "$$tarball"
