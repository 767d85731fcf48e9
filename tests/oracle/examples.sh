#!/usr/bin/env bash
# Runs the example gpt2, llama, bdh or resnet of a build folder through all its commands, on data that it makes up.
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
elif [[ $1 == llama ]]; then
  # The configuration of a small model, with any further settings.
  configure() {
    printf '{"model_type": "llama", "vocab_size": 8, "hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": 2,
      "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64%s}' "${1:+, $1}" >model/config.json
  }
  mkdir model
  configure
  echo '{"model": {"type": "BPE", "merges": [], "vocab": {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "f": 5, "g": 6, "h": 7}},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}}' >model/tokenizer.json
  "$oracle" llama model - model/model.safetensors.index.json
  # Reading the generated tokens as a prompt must give the same continuation as drawing them one by one.
  text=$("$example" generate model --prompt abc --tokens 20 --bits 32)
  [[ ${#text} == 23 ]]
  expect "$text" "$example" generate model --prompt "${text::17}" --tokens 6 --bits 32
  for bits in 16 8 4; do expect '0 1 2 ' "$example" generate model --prompt abc --ids --bits $bits --temperature 1 --top-p 0.9; done
  expect 'the cache is full' "$example" generate model --prompt abc --context 5
  expect 'the prompt has 3 tokens, but the cache holds only 2' "$example" generate model --prompt abc --context 2
  echo "$text$text" >text.txt
  expect 'perplexity ' "$example" perplexity model text.txt --context 16 --bits 4
  expect '"tokens_per_second"' "$example" speed model --random --prompt-tokens 8 --tokens 4
  configure '"model_type": "mamba"'
  expect "unknown architecture 'mamba'" "$example" generate model --prompt a
  configure '"rope_scaling": {"rope_type": "yarn"}'
  expect 'got yarn' "$example" generate model --prompt a
  configure '"rope_theta": 0'
  expect 'to be positive' "$example" generate model --prompt a
  configure '"num_hidden_layers": 1'
  expect 'has no use for model.layers.1' "$example" generate model --prompt a
  configure '"intermediate_size": 96'
  expect 'for layers.0.mlp.down_proj.weight' "$example" generate model --prompt a
  configure
  rm model/model-00002-*
  expect "shard 'model-00002-of-" "$example" generate model --prompt a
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
