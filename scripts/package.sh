#!/usr/bin/env bash
# Packs a built module into dist/ with a checksum, and prints the tarball's path.
#
#   scripts/package.sh target/release/libcacheshield.so
set -euo pipefail
module=$(realpath "$1")
cd "$(dirname "$0")/.."

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
name=cacheshield-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

mkdir -p dist "$stage/$name"
# The server refuses a module that is not executable.
install -m 755 "$module" "$stage/$name"
cp -R redis.conf.example README.md CHANGELOG.md LICENSE docs "$stage/$name"
tar --create --gzip --file "dist/$name.tar.gz" --directory "$stage" --sort=name --owner=0 --group=0 "$name"
(cd dist && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "dist/$name.tar.gz"
