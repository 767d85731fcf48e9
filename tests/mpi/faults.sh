#!/usr/bin/env bash
# A rank fails in each way, the job ends, and another number of ranks finishes the run.
# usage: faults.sh MPIEXEC JOB
set -euo pipefail
mpiexec=$1 job=$2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

fail() { echo "$1" && cat output && exit 1; }
expect() { [[ $(grep -cF -- "$1" output) == "${2:-1}" ]] || fail "expected '$1' ${2:-1} time(s) in:"; }

# Without a launcher it is a world of one.
"$job" whole >output 2>&1
loss=$(sed -n 's/^1 rank(s) reached //p' output)
[[ -n $loss ]] || fail "no result in:"

# Takes the fault, what the job must say, the ranks that meet it and those that go on.
check() {
  local status=0
  timeout 120 "$mpiexec" -n "$3" "$job" "$1" --fault "$1" >output 2>&1 || status=$?
  ((status != 0 && status != 124)) || fail "$1: the job ended with status $status"
  grep -qF -- "$2" output || fail "$1: expected '$2' in:"
  timeout 120 "$mpiexec" -n "$4" "$job" "$1" >output 2>&1 || fail "$1: the job did not go on"
  expect "going on from step 12 of"
  expect "step 18  accuracy"
  expect "$4 rank(s) reached $loss"
}
check kill "signal 9" 2 3
check stall "waited 3 s for the others, of which one has died or stalled" 3 2
check throw "error: a fault of its own" 2 1
check leave "rank 1 has ended its world" 2 2
