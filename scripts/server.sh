#!/usr/bin/env bash
# Prints the path of a server binary, after installing it if it is missing.
#
#   scripts/server.sh system     the distribution's server: Redis 7.0 on Debian 12 and Ubuntu 24.04
#   scripts/server.sh redis-8    Redis from conda-forge
#   scripts/server.sh valkey     Valkey from conda-forge
#   scripts/server.sh too-old    Redis 7.0.4 from conda-forge, which the module must refuse
#   scripts/server.sh PATH       a server of your own
set -euo pipefail
cache=$HOME/.cache/cacheshield

fail() {
  printf '%s\n' "error: $1" "${@:2}" >&2
  exit 1
}

from_system() {
  server=$(command -v redis-server || command -v valkey-server) && return
  # Debian's redis-server package is a link to this program, plus a service that would take port 6379.
  # Making the link here leaves the machine without a new daemon.
  "$(dirname "$0")/need.sh" redis-cli
  local program
  program=$(command -v redis-check-rdb) || fail "no server was found. Install Redis 7.0.6 or later, or Valkey."
  server=$cache/system/bin/redis-server
  mkdir -p "${server%/*}"
  ln -sf "$program" "$server"
}

from_conda() {
  local prefix=$cache/$1 package=$2 version=$3
  server=$prefix/bin/$package
  [[ $("$server" --version 2>/dev/null) == *"v=$version "* ]] && return
  "$(dirname "$0")/conda.sh" "$prefix" "$package=$version" ||
    fail "$package $version could not be installed. You can choose the servers yourself:" \
      "  make test SERVER=/path/to/redis-server" \
      "  make test-all SERVERS='/path/to/redis-server /path/to/valkey-server'"
}

case ${1:-} in
  system) from_system ;;
  redis-8) from_conda redis-8 redis-server 8.8.0 ;;
  valkey) from_conda valkey valkey-server 9.1.0 ;;
  too-old) from_conda too-old redis-server 7.0.4 ;;
  */*) server=$(realpath -s "$1") ;;
  *) fail "unknown server '${1:-}': give system, redis-8, valkey or a path" ;;
esac

[[ $("$server" --version) =~ v=([0-9]+)\.[0-9.]+ ]] || fail "$server is not a Redis or Valkey server"
((BASH_REMATCH[1] >= 7)) ||
  fail "$server is ${BASH_REMATCH[0]}, and Cacheshield needs 7.0.6 or later." \
    "Choose another with SERVER=redis-8 (SERVERS for make test-all), or with a path."
echo "$server"
