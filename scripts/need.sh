#!/usr/bin/env bash
# Makes sure that each named tool is present, and installs those that aren't through apt.
# Where there is no apt, it says what to install and fails.
#
#   scripts/need.sh rust cc libclang
set -euo pipefail
cd "$(dirname "$0")/.."
# Tools that the distribution has only in too old a version go here, with links in bin/.
cache=$HOME/.cache/cacheshield
PATH=$cache/bin:$PATH:$HOME/.cargo/bin
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
go_version=$(sed -n 's/^go //p' clients/go/go.mod)
go_release=1.26.8
node_version=20.19

fail() {
  echo "error: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    fail "$wanted is missing, and installing it needs root or sudo"
  fi
}

refresh_apt() {
  has apt-get || fail "$wanted is missing. Install it with your package manager, then try again."
  [[ ${refreshed:-} ]] || as_root apt-get update -qq
  refreshed=yes
}

apt_install() {
  refresh_apt
  echo "Installing $*"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

has_rust() {
  local found
  has cargo && found=$(rustc --version 2>/dev/null | cut -d' ' -f2) &&
    printf '%s\n' "$rust_version" "$found" | sort --version-sort --check=quiet
}

install_rust() {
  if ! has rustup; then
    refresh_apt
    # Debian 12 has no rustup, but keeps a current compiler under this name.
    if apt-cache show rustc-web >/dev/null 2>&1; then
      apt_install ca-certificates rustc-web cargo-web rustfmt-web rust-web-clippy
      has_rust || fail "$wanted is needed, and apt has only $(rustc --version). Enable Debian's security updates, or install rustup."
      return
    fi
    apt_install ca-certificates rustup
  fi
  # With no default toolchain yet, this one becomes it. A default that the user chose stays.
  rustup toolchain install stable
  has_rust || fail "$wanted is needed. Select it with: rustup override set stable"
}

has_libclang() {
  [[ ${LIBCLANG_PATH:-} || $OSTYPE == darwin* ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
    compgen -G '/usr/lib*/libclang.so*' >/dev/null
}

has_python() { python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

link_tools() {
  mkdir -p "$cache/bin"
  ln -sf "$@" "$cache/bin"
  hash -r
}

has_node() { has npm && printf '%s\n' "v$node_version" "$(node --version)" | sort --version-sort --check=quiet; }

install_node() {
  if has apt-get; then
    refresh_apt
    if apt-get satisfy --simulate "nodejs (>= $node_version)" >/dev/null 2>&1; then
      apt_install nodejs
      has npm || apt_install npm
      return
    fi
  fi
  scripts/conda.sh "$cache/node" nodejs=22 ||
    fail "$wanted is needed, and this distribution's is older. Get one from nodejs.org, or install micromamba."
  link_tools "$cache"/node/bin/{node,npm,npx}
}

# Inside the package, a Go that may switch toolchains reports the one that it switches to.
has_go() {
  local found
  found=$(cd clients/go && go env GOVERSION 2>/dev/null) &&
    printf '%s\n' "go$go_version" "$found" | sort --version-sort --check=quiet
}

# Go publishes each release as a module, which even a distribution's old Go can download and verify.
install_go() {
  has go || apt_install ca-certificates golang-go
  local work module
  work=$(mktemp -d)
  module=golang.org/toolchain@v0.0.1-go$go_release.$(cd "$work" && go env GOHOSTOS GOHOSTARCH | paste -sd- -)
  echo "Installing Go $go_release into $cache/go"
  (cd "$work" && GOMODCACHE=$work/modules go mod download -modcacherw "$module") ||
    fail "$wanted is needed, and could not be downloaded. Get it from go.dev."
  # A module can hold neither executable files nor other modules.
  chmod -R +x "$work/modules/$module"/{bin,pkg/tool}
  find "$work/modules/$module" -name _go.mod -exec sh -c 'mv "$1" "${1%_go.mod}go.mod"' sh {} \;
  rm -rf "$cache/go"
  mkdir -p "$cache"
  mv "$work/modules/$module" "$cache/go"
  rm -rf "$work"
  link_tools "$cache"/go/bin/{go,gofmt}
}

has_linters() { cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1; }

for tool; do
  wanted=$tool
  case $tool in
    rust)
      wanted="Rust $rust_version or later"
      has_rust || install_rust
      ;;
    rust-linters)
      has_linters || { has rustup && rustup component add rustfmt clippy; } ||
        fail "rustfmt and Clippy are missing. Install them from where your Rust came from."
      ;;
    rust-std-x86_64 | rust-std-aarch64)
      target=${tool#rust-std-}-unknown-linux-gnu
      [[ -d $(rustc --print target-libdir --target "$target") ]] || { has rustup && rustup target add "$target"; } ||
        fail "Rust's library for $target is missing. Get Rust through rustup, or leave that processor out of ARCHES."
      ;;
    rust-std-*) fail "unknown processor '${tool#rust-std-}': give x86_64 or aarch64" ;;
    cc)
      wanted="a C compiler"
      has cc || apt_install gcc libc6-dev
      ;;
    libclang) has_libclang || apt_install libclang-dev ;;
    sqlite)
      wanted="SQLite's development library, with pkg-config,"
      pkg-config --exists sqlite3 2>/dev/null || apt_install libsqlite3-dev pkg-config
      ;;
    python)
      wanted="Python 3.11 or later, with venv,"
      has_python || apt_install python3 python3-venv
      has_python || fail "$wanted is needed, as python3 on the PATH."
      ;;
    node)
      wanted="Node $node_version or later, with npm,"
      has_node || install_node
      has_node || fail "$wanted is needed, as node on the PATH."
      ;;
    go)
      wanted="Go $go_version or later"
      has_go || install_go
      ;;
    postgres) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql ;;
    redis-cli) has redis-cli || apt_install redis-tools ;;
    binutils) has readelf || apt_install binutils ;;
    qemu) has qemu-aarch64 || apt_install qemu-user ;;
    debian-keys) [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || apt_install debian-archive-keyring ;;
    # Any other word is a program in a package of the same name.
    *) has "$tool" || apt_install "$tool" ;;
  esac
done >&2
