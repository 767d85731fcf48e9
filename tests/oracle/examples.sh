#!/usr/bin/env bash
# Runs the example gpt2, bdh or resnet of a build folder through all its commands, on data that it makes up.
set -euo pipefail
example=$2/examples/$1
oracle=$2/tests/oracle/kiln_oracle
source=$(cd "$(dirname "$0")/../.." && pwd)
export KILN_DEVICE=cpu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# Runs a command, and fails unless it prints the text.
expect() {
  local output
  output=$("${@:2}" 2>&1) || true
  [[ $output == *"$1"* ]] || { printf 'expected "%s" from %s, got:\n%s\n' "$1" "${*:2}" "$output" && exit 1; }
}

# Starts a training command that writes the folder "model", and ends it with Ctrl-C.
interrupt() {
  "$@" >interrupted.txt &
  until [[ -e model/log.csv ]]; do kill -0 $! && sleep 0.05; done
  kill -INT $!
  wait $!
  expect 'interrupted; saved' cat interrupted.txt
}

for _ in {1..200}; do printf 'a kiln fires clay\r\n'; done >text.txt
if [[ $1 == gpt2 ]]; then
  train=("$example" train text.txt model --context 24 --width 32 --layers 1 --heads 2 --batch 8 --lr 1e-2 --dropout 0)
  interrupt "${train[@]}" --steps 1000000
  expect 'going on from step' "${train[@]}" --steps 600
  expect 'val_loss' cat model/log.csv
  expect $'a kiln fires clay\na kiln fires clay\na kiln' "$example" generate model --prompt 'a kiln' --tokens 40
  "$example" quantize model small
  expect $'a kiln fires clay\na kiln' "$example" generate small --prompt 'a kiln' --temperature 0.1
  expect 'perplexity 1.' "$example" perplexity small text.txt
  expect 'saved tuned after 2 steps' "$example" train text.txt tuned --from model --context 8 --steps 2 --precision bf16
  expect 'holds another model' "$example" train text.txt small
  expect 'holds another model' "$example" quantize small model
  expect 'cannot open the file' "$example" generate nowhere
elif [[ $1 == bdh ]]; then
  # The shipped settings with other values.
  settings() {
    local script=()
    for line in 'layers = 2' 'width = 32' 'batch = 8' 'context = 40' 'lr = 1e-2' 'dropout = 0' "$@"; do
      script+=(-e "s/^${line%% *} = .*/$line/")
    done
    sed "${script[@]}" "$source/examples/bdh/bdh.toml"
  }
  settings 'steps = 1000000' >endless.toml
  settings 'steps = 400' >short.toml
  settings 'enabled = false' >looped.toml
  settings 'layers = 3' >deeper.toml
  settings 'heads = 5' >wrong.toml
  interrupt "$example" train endless.toml text.txt model
  expect 'going on from step' "$example" train short.toml text.txt model
  expect 'val_loss' cat model/log.csv
  generate=("$example" generate model --prompt 'a kiln' --tokens 40 --temperature 0)
  lines=$'a kiln fires clay\na kiln fires clay\na kiln'
  expect $'recurrence fused, rollout fused\n'"$lines" "${generate[@]}"
  expect $'recurrence looped, rollout unfused\n'"$lines" "${generate[@]}" --settings looped.toml
  expect 'holds another model' "$example" train deeper.toml text.txt model
  expect 'wrong.toml, line 6: model.heads: expected a divisor' "$example" train wrong.toml text.txt other
  expect 'bytes are too few' "$example" train short.toml <(echo clay) other
  expect 'cannot open the file' "$example" generate nowhere
else
  mkdir -p images/{dark,light}
  for i in {1..4}; do
    { printf 'P5 8 8 255\n' && printf "\\0${i}0%.0s" {1..64}; } >"images/dark/$i.pgm"
    { printf 'P5 8 8 255\n' && printf "\\3${i}0%.0s" {1..64}; } >"images/light/$i.PGM"
  done
  touch images/dark/Thumbs.db
  "$oracle" random resnet18 32 model
  expect 'leaving out 1 file' "$example" finetune model images tuned --validation images --epochs 30 --batch 8
  expect '%  light' bash -c "'$example' classify tuned images/light/2.PGM | head -n 1"
  expect '%  dark' bash -c "'$example' classify tuned images/dark/2.pgm | head -n 1"
  expect 'a folder of its own' "$example" finetune model images model
fi
