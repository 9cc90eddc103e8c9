#!/usr/bin/env bash
# Sets up, builds and runs every test. The last line is "N passed, N failed, N skipped".
#
#   tests/run.sh [--strict] [--gpu] [BUILD_FOLDER] [CMAKE_ARGUMENT...]
#
# --strict counts a skipped test as failed, unless it only lacks a GPU, PyTorch or a build without CUDA.
# --gpu counts a test that lacks a GPU as failed.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

demands=()
while [[ ${1:-} == --strict || ${1:-} == --gpu ]]; do demands+=("$1") && shift; done
build=$root/build
if [[ ${1:--} != -* ]]; then build=$1 && shift; fi

"$root/tools/setup.sh" --tests "$build" "$@"
build=$(cd "$build" && pwd)
python=$root/.venv/bin/python
reports=("$build/ctest.xml" "$build/pytest.xml")
rm -f "${reports[@]}"
cd "$root"

status=0
ctest --test-dir "$build" --parallel "${CTEST_PARALLEL_LEVEL:-$(nproc)}" --no-tests=error --output-on-failure \
  --output-junit "${reports[0]}" || status=1
MINF_BUILD=$build "$python" -m pytest tests --quiet --junitxml "${reports[1]}" || status=1
"$python" tests/summarize.py "${demands[@]}" "${reports[@]}" || status=1
exit "$status"
