#!/usr/bin/env bash
# From a fresh clone to results: sets up, builds, fetches GPT-2, continues a prompt, and times the kernels.
#
#   tools/demo.sh [BUILD_FOLDER] [CMAKE_ARGUMENT...]
set -euo pipefail
trap 'exit 130' INT  # mini-infer ends cleanly on Ctrl-C, so the next step would otherwise start
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build=$root/build
if [[ ${1:--} != -* ]]; then build=$1 && shift; fi
"$root/tools/setup.sh" "$build" "$@"
program=$build/bin/mini-infer

# Prints a command as one could type it, and runs it.
show() {
  local word line='$'
  for word in "$program" "$@"; do
    word=${word#"$PWD"/}
    if [[ $word == *' '* ]]; then line+=" '$word'"; else line+=" $word"; fi
  done
  printf '\n%s\n' "$line"
  "$program" "$@"
}

model=openai-community/gpt2
prompt='The best way to learn a new language is'
# On the CPU, so that a fault of the GPU is not taken for one of the download.
if ! "$program" inspect "$model" --device cpu >/dev/null; then
  echo "demo: could not get $model from the hub, so this runs the bundled models/tiny," >&2
  echo "demo: a model of a million parameters that has read only Jane Austen." >&2
  model=$root/models/tiny
  prompt='It was a fine morning, and'
fi

show run "$model" -p "$prompt" -n 64 --temperature 0.7 --top-k 40 --seed 1

if "$program" inspect "$root/models/tiny" --device cuda &>/dev/null; then
  show bench "$model"
else
  show bench "$model" --prompt-tokens 128 -n 32 --repeats 3  # the full bench takes minutes on a small CPU
fi
