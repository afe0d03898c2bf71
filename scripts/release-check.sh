#!/usr/bin/env bash
# Gets the module in each way that a user can, away from this checkout, then loads each copy into a stock
# server with the example configuration, and replays the README's transcripts against it.
#
#   scripts/release-check.sh dist/cacheshield-0.1.0-linux-x86_64.tar.gz
set -euo pipefail
tarball=$(realpath "$1")
cd "$(dirname "$0")/.."
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

try_module() {
  local tests=(transcripts::the_readme_is_true example_config::the_example_boots_with_the_defaults)
  CACHESHIELD_MODULE=$1 cargo test --locked --quiet --test cache -- --exact "${tests[@]}" | tee "$away/results"
  # A name that matched no test would pass too.
  grep -q " ${#tests[@]} passed" "$away/results"
}

echo "== The tarball"
(cd "${tarball%/*}" && sha256sum --check "$tarball.sha256")
tar --extract --file "$tarball" --directory "$away"
try_module "$away/$(basename "$tarball" .tar.gz)/libcacheshield.so"

echo "== The last commit, cloned, built and installed"
git clone --quiet "file://$PWD" "$away/clone"
env -u CARGO_TARGET_DIR -u MAKEFLAGS make --no-print-directory -C "$away/clone" install DESTDIR="$away/root" PREFIX=/opt/cs
rm -rf "$away/clone"
installed=$(sed -n 's/^loadmodule //p' "$away/root/opt/cs/share/doc/cacheshield/redis.conf.example")
try_module "$away/root$installed"
