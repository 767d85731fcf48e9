#!/usr/bin/env bash
# Runs the example gpt2 or resnet of a build folder through all its commands, on data that it makes up.
set -euo pipefail
example=$2/examples/$1
oracle=$2/tests/oracle/kiln_oracle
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

if [[ $1 == gpt2 ]]; then
  for _ in {1..200}; do printf 'a kiln fires clay\r\n'; done >text.txt
  train=("$example" train text.txt model --context 24 --width 32 --layers 1 --heads 2 --batch 8 --lr 1e-2 --dropout 0)
  "${train[@]}" --steps 1000000 >interrupted.txt &
  until [[ -e model/log.csv ]]; do kill -0 $! && sleep 0.05; done
  kill -INT $!
  wait $!
  expect 'interrupted; saved' cat interrupted.txt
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
