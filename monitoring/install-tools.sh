#!/bin/sh
# Puts Prometheus, promtool and redis_exporter where the tests look for them. Debian's packages are
# unpacked rather than installed, because installing them would start their services.
set -eu

dir=$HOME/.cache/cacheshield/monitoring
[ -x "$dir/prometheus" ] && [ -x "$dir/promtool" ] && [ -x "$dir/prometheus-redis-exporter" ] && exit 0

if ! command -v apt-get >/dev/null; then
    echo "Put prometheus, promtool and redis_exporter (as prometheus-redis-exporter) in $dir." >&2
    exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Package lists of its own, so that this needs no root and works on a machine that has none yet.
mkdir -p lists/partial cache "$dir"
set -- -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)"
apt-get "$@" update
apt-get "$@" download prometheus prometheus-redis-exporter
# Later releases give promtool a package of its own.
dpkg-deb --contents prometheus_*.deb | grep bin/promtool >/dev/null || apt-get "$@" download promtool
for package in *.deb; do
    dpkg-deb --extract "$package" root
done
cp root/usr/bin/prometheus root/usr/bin/promtool root/usr/bin/prometheus-redis-exporter "$dir"
