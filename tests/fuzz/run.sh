#!/usr/bin/env bash
# Builds the fuzz targets with clang, ASan and UBSan, and runs each for SECONDS, seeded from the fixtures.
# A failing input is left in BUILD/finds; once fixed, it belongs in tests/fuzz/inputs/TARGET.
set -euo pipefail

usage() {
  echo "usage: tests/fuzz/run.sh SECONDS [--seed N] [--build FOLDER] [safetensors] [config] [quantized] [tokenizer] [chat] [grammar]" >&2
  exit 2
}

[[ ${1:-} =~ ^[1-9][0-9]*$ ]] || usage
seconds=$1
shift
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$root/build-fuzz
seed=1
targets=()
while (($#)); do
  case $1 in
    --seed)
      [[ ${2:-} =~ ^[0-9]+$ ]] || usage
      seed=$2 && shift
      ;;
    --build)
      [[ ${2:-} ]] || usage
      build=$2 && shift
      ;;
    safetensors | config | quantized | tokenizer | chat | grammar) targets+=("$1") ;;
    *) usage ;;
  esac
  shift
done
((${#targets[@]})) || targets=(safetensors config quantized tokenizer chat grammar)

if ! command -v clang >/dev/null; then
  echo "fuzzing needs clang and its runtime; on Debian: apt-get install clang libclang-rt-dev" >&2
  exit 1
fi
cmake -S "$root" -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=RelWithDebInfo \
  -DCMAKE_C_FLAGS=-fsanitize=fuzzer-no-link -DMINF_SANITIZE=address,undefined -DMINF_LIBFUZZER=ON \
  -DMINF_TESTS=ON -DMINF_CUDA=OFF >/dev/null
cmake --build "$build" --target "${targets[@]/#/fuzz_}" >/dev/null

# One input from a fixture's folder, in the layout that tokenizer.c describes.
pack_tokenizer() {
  printf "It's 123 cafe\xcc\x81  <a> word<|endoftext|>\n"
  for file in tokenizer.json vocab.json merges.txt added_tokens.json tokenizer_config.json \
    special_tokens_map.json; do
    printf '\f'
    if [[ -f $1/$file ]]; then cat "$1/$file"; fi
  done
}

add_fixtures() {
  local fixtures=$root/tests/fixtures
  case $1 in
    safetensors) cp "$fixtures/checkpoints/base/model.safetensors" "$2" ;;
    config) cp "$fixtures"/checkpoints/base/*config.json "$2" ;;
    chat) cp "$root"/tests/unit/chat/templates/* "$2" ;;
    tokenizer)
      for folder in "$fixtures"/tokenizers/*/; do pack_tokenizer "$folder" >"$2/$(basename "$folder")"; done
      ;;
  esac
}

for target in "${targets[@]}"; do
  corpus=$build/corpus/$target
  log=$build/$target.log
  mkdir -p "$corpus" "$build/finds"
  add_fixtures "$target" "$corpus"
  words=json
  if [[ $target == chat ]]; then words=jinja; fi
  if [[ $target == grammar ]]; then words=schema; fi
  if ! "$build/bin/fuzz_$target" -seed="$seed" -max_total_time="$seconds" -timeout=20 -max_len=16384 \
    -dict="$root/tests/fuzz/$words.dict" -artifact_prefix="$build/finds/$target-" \
    "$corpus" "$root/tests/fuzz/inputs/$target" 2>"$log"; then
    tail -n 60 "$log" >&2
    echo "fuzz_$target failed; the whole log is $log" >&2
    exit 1
  fi
  echo "fuzz_$target: $(tail -n 1 "$log")"
done
