#!/usr/bin/env bash
# Packages a fresh clone of the last commit for this machine's processor, then gets the module from the tarball
# and from the .deb as a user would, and tries each copy in $CACHESHIELD_SERVER.
# The .deb is laid out by `make install`, so this covers that too.
set -euo pipefail
cd "$(dirname "$0")/.."
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

echo "== The last commit, cloned and packaged"
git clone --quiet "file://$PWD" "$away/clone"
env -u CARGO_TARGET_DIR -u MAKEFLAGS make --no-print-directory -C "$away/clone" package ARCHES="$(uname -m)"
mv "$away/clone/dist" "$away"
rm -rf "$away/clone"
(cd "$away/dist" && sha256sum --check ./*.sha256)

# Takes a root, and the directory in it that has the example configuration.
try_configured_module() { scripts/try-module.sh "$1$(sed -n 's/^loadmodule //p' "$1$2/redis.conf.example")"; }

echo "== The tarball, unpacked where the manual says"
mkdir -p "$away/unpacked/usr/lib/cacheshield"
tar --extract --file "$away"/dist/*.tar.gz --strip-components=1 --directory "$away/unpacked/usr/lib/cacheshield"
try_configured_module "$away/unpacked" /usr/lib/cacheshield

echo "== The .deb, in an empty root"
root=$away/root
mkdir -p "$root/var/lib/dpkg"
# Container images tell dpkg to leave documentation out, and the example configuration is among it.
dpkg=(dpkg --root="$root" --log=/dev/null --force-not-root --force-bad-path --ignore-depends=libc6 --path-include='*')
"${dpkg[@]}" --install "$away"/dist/*.deb
try_configured_module "$root" /usr/share/doc/cacheshield
"${dpkg[@]}" --remove cacheshield
if find "$root" -path "$root/*cacheshield*" | grep .; then
  echo "error: removing the package left those files" >&2
  exit 1
fi
