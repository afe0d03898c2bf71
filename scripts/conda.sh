#!/usr/bin/env bash
# Installs a package from conda-forge into a directory of its own.
#
#   scripts/conda.sh ~/.cache/cacheshield/valkey valkey-server=9.1.0
set -euo pipefail
prefix=$1 package=$2

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "error: $package comes from conda-forge, which needs micromamba, mamba or conda on the PATH."
  exit 1
} >&2
echo "Installing $package into $prefix" >&2
"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2
