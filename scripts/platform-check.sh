#!/usr/bin/env bash
# On an x86-64 machine, tries the tarballs in dist/ on the platforms that they promise: one in a server that runs on
# the given glibc, from conda-forge, and the other in Debian's ARM64 server under QEMU.
#
#   scripts/platform-check.sh 2.28
set -euo pipefail
glibc=$1
cd "$(dirname "$0")/.."
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

# Takes a processor, then the command that starts a server.
try_tarball() {
  local name=cacheshield-$version-linux-$1
  tar --extract --file "dist/$name.tar.gz" --directory "$away"
  printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "${@:2}")" >"$away/server"
  chmod +x "$away/server"
  CACHESHIELD_SERVER=$away/server scripts/try-module.sh "$away/$name/libcacheshield.so"
}

echo "== x86-64, on glibc $glibc"
server=$(scripts/server.sh redis-8)
scripts/conda.sh "$away/glibc" "sysroot_linux-64=$glibc"
libraries=$away/glibc/x86_64-conda-linux-gnu/sysroot/lib64
try_tarball x86_64 "$libraries/ld-$glibc.so" --library-path "$libraries" "$server"

echo "== ARM64, under QEMU"
scripts/need.sh mmdebstrap debian-keys qemu
mmdebstrap --quiet --variant=extract --arch=arm64 --include=redis-tools bookworm |
  tar --extract --exclude=./dev --one-top-level="$away/arm"
# Debian's server is this program under another name.
ln -s redis-check-rdb "$away/arm/usr/bin/redis-server"
try_tarball aarch64 qemu-aarch64 -L "$away/arm" "$away/arm/usr/bin/redis-server"
