#!/usr/bin/env bash
# Loads a packaged module into $CACHESHIELD_SERVER, and runs the tests that show that it works: the example
# configuration, the manual's transcripts, and DUMP and RESTORE of new and stored payloads.
#
#   scripts/try-module.sh /usr/lib/cacheshield/libcacheshield.so
set -euo pipefail
module=$(realpath "$1")
cd "$(dirname "$0")/.."

tests=(
  example_config::the_example_boots_with_the_defaults
  transcripts::the_readme_is_true
  transcripts::the_docs_are_true
  persistence::dump_and_restore_carry_an_entry_to_another_server
  golden::dump_payloads_restore
  golden_tags::dump_payloads_restore
)
results=$(mktemp)
trap 'rm -f "$results"' EXIT
CACHESHIELD_MODULE=$module cargo test --locked --quiet --test cache -- --exact "${tests[@]}" | tee "$results"
# A name that matched no test would pass too.
grep -q " ${#tests[@]} passed" "$results"
