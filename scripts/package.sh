#!/usr/bin/env bash
# Packs a built module into dist/ as a tarball and a .deb, each with a checksum, and prints their paths.
# It refuses a module that needs more than the given glibc.
#
#   scripts/package.sh x86_64 2.28 target/x86_64-unknown-linux-gnu/release/libcacheshield.so
set -euo pipefail
arch=$1 glibc=$2 module=$(realpath "$3")
cd "$(dirname "$0")/.."
umask 022

declare -A debian_names=([x86_64]=amd64 [aarch64]=arm64)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

check_glibc() {
  local symbols symbol
  symbols=$(readelf --dyn-syms --wide "$module" | awk '$5 == "GLOBAL" && $7 == "UND" { print $8 }')
  # The linker leaves a function that this glibc lacks without a version, and the module would then fail to load.
  for symbol in $symbols; do
    [[ $symbol == *@GLIBC_* ]] && printf '%s\n' "${symbol#*@GLIBC_}" "$glibc" | sort --version-sort --check=quiet && continue
    echo "error: $module needs $symbol, which glibc $glibc lacks" >&2
    exit 1
  done
}

publish() {
  (cd dist && sha256sum "$1" >"$1.sha256")
  echo "dist/$1"
}

copy_manual() { cp -R README.md CHANGELOG.md LICENSE docs monitoring "$1"; }

pack_tarball() {
  local name=cacheshield-$version-linux-$arch
  # The server refuses a module that is not executable.
  install -D -m 755 -t "$stage/$name" "$module"
  cp redis.conf.example "$stage/$name"
  copy_manual "$stage/$name"
  tar --create --gzip --file "dist/$name.tar.gz" --directory "$stage" --sort=name --owner=0 --group=0 "$name"
  publish "$name.tar.gz"
}

pack_deb() {
  local name=cacheshield_${version}_${debian_names[$arch]}.deb root=$stage/deb
  MAKEFLAGS='' make --silent install MODULE="$module" --old-file="$module" DESTDIR="$root" PREFIX=/usr
  copy_manual "$root/usr/share/doc/cacheshield"
  mv "$root"/usr/share/doc/cacheshield/{LICENSE,copyright}
  mkdir "$root/DEBIAN"
  cat >"$root/DEBIAN/control" <<CONTROL
Package: cacheshield
Version: $version
Architecture: ${debian_names[$arch]}
Maintainer: The Cacheshield authors
Installed-Size: $(du --summarize --apparent-size --block-size=1K "$root/usr" | cut -f1)
Depends: libc6 (>= $glibc)
Enhances: redis-server, valkey-server
Section: database
Priority: optional
Description: Redis and Valkey module against cache stampede, avalanche and penetration
 To use it, add this line to the server's configuration and restart the server:
 .
  loadmodule /usr/lib/cacheshield/libcacheshield.so
CONTROL
  # Ubuntu's default is zstd, which dpkg before Debian 12 can't read.
  dpkg-deb --root-owner-group -Zgzip --build "$root" "dist/$name" >/dev/null
  publish "$name"
}

check_glibc
mkdir -p dist
pack_tarball
pack_deb
