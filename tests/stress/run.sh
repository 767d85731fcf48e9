#!/usr/bin/env bash
# What only whole processes can show, on the device that KILN_DEVICE names.
# usage: run.sh KILN_STRESS
set -euo pipefail
program=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export KILN_CACHE_DIR=$folder/cache

"$program" exit

want=$(KILN_CACHE_DIR=$folder/first "$program" result)
expect_result() { [[ $2 == "$want" ]] || { echo "with $1: expected '$want', got '$2'" && exit 1; }; }

export KILN_CACHE_DIR=$folder/shared
"$program" result >"$folder/other" &
expect_result "a cache that another process writes" "$("$program" result)"
wait $!
expect_result "a cache that another process writes" "$(<"$folder/other")"
expect_result "a warm cache" "$("$program" result)"

mkdir -p "$KILN_CACHE_DIR"
damage() { find "$KILN_CACHE_DIR" -type f -exec "$@" {} \; ; }
damage sh -c 'printf "%032d" 7 | dd of="$0" bs=1 seek=200 conv=notrunc status=none'
expect_result "overwritten entries" "$("$program" result)"
damage truncate --size=-9
expect_result "truncated entries" "$("$program" result)"
# Permissions would not stop root.
expect_result "a cache that cannot be written" "$(KILN_CACHE_DIR=$folder/other/cache "$program" result)"
