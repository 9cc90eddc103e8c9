#!/usr/bin/env bash
# Installs what the build lacks, and builds.
#
#   tools/setup.sh [--tests] [--no-build] [BUILD_FOLDER] [CMAKE_ARGUMENT...]
#
# Packages come through apt where that needs no password; elsewhere this prints the line to run, and stops.
# The folder is build/ unless given. --tests also builds the tests and makes their Python environment, .venv.
# --no-build stops after configuring.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { echo "setup: $*" >&2; }
stop() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
library() { have pkg-config && pkg-config --exists "$1"; }
has_gpu() { have nvidia-smi && [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; }

# need APT DNF PACMAN ZYPPER CHECK...: notes this system's package unless the check passes.
need() {
  local -A package=([apt-get]=$1 [dnf]=$2 [pacman]=$3 [zypper]=$4 [none]=$1)
  shift 4
  "$@" &>/dev/null || missing+=("${package[$manager]}")
}

find_missing() {
  missing=()
  need build-essential gcc gcc gcc have "${CC:-cc}"
  need make make make make have make
  need cmake cmake cmake cmake have cmake
  need pkg-config pkgconf-pkg-config pkgconf pkg-config have pkg-config
  need libjson-c-dev json-c-devel json-c libjson-c-devel library json-c
  need libpcre2-dev pcre2-devel pcre2 pcre2-devel library libpcre2-8
  need libutf8proc-dev utf8proc-devel libutf8proc utf8proc-devel library libutf8proc
  need libcurl4-openssl-dev libcurl-devel curl libcurl-devel library libcurl
  need libmd-dev libmd-devel libmd libmd-devel library libmd
  need libevent-dev libevent-devel libevent libevent-devel library libevent
  need libedit-dev libedit-devel libedit libedit-devel library libedit
  if [[ $tests == ON ]] || { [[ $cuda == ON ]] && have nvcc; }; then
    need g++ gcc-c++ gcc gcc-c++ have "${CXX:-c++}"
  fi
  if [[ $tests == ON ]]; then
    need libcmocka-dev libcmocka-devel cmocka libcmocka-devel library cmocka
    need python3-venv python3 python python3 python3 -c 'import ensurepip, venv'
  fi
}

install_missing() {
  for manager in apt-get dnf pacman zypper none; do
    if have "$manager"; then break; fi
  done
  find_missing
  ((${#missing[@]})) || return 0
  [[ $manager != none ]] || stop "install your system's equivalents of these Debian packages: ${missing[*]}"

  # A bare system has no certificates to check the hub's against.
  if [[ ${missing[*]} == *libcurl4* ]]; then missing+=(ca-certificates); fi
  local sudo=()
  if [[ $(id -u) != 0 ]]; then sudo=(sudo); fi
  local -A verb=([apt-get]=install [dnf]=install [pacman]='-S --needed' [zypper]=install)
  local advice="run this, and then try again:"$'\n'"  ${sudo[*]}${sudo[*]:+ }$manager ${verb[$manager]} ${missing[*]}"
  if [[ $manager != apt-get ]] || { ((${#sudo[@]})) && ! sudo -n true 2>/dev/null; }; then
    stop "packages are missing; $advice"
  fi
  say "installing with apt-get: ${missing[*]}"
  "${sudo[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying with the lists there are"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
    "${missing[@]}" >&2 || stop "apt-get failed; $advice"
  find_missing
  ((${#missing[@]} == 0)) || stop "installed, but not found on PATH or by pkg-config: ${missing[*]}"
}

make_python_environment() {
  local venv=$root/.venv wanted=$root/tests/requirements.txt
  if [[ -x $venv/bin/python && -f $venv/requirements.txt && $(<"$venv/requirements.txt") == "$(<"$wanted")" ]]; then
    return
  fi
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || stop "the tests need Python 3.10 or later"
  say "installing tests/requirements.txt into .venv"
  python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$wanted" >&2 ||
    stop "pip could not install the tests' packages; check the network and try again"
  cp "$wanted" "$venv/requirements.txt"
}

tests=OFF compile=true
while [[ ${1:-} == --tests || ${1:-} == --no-build ]]; do
  if [[ $1 == --tests ]]; then tests=ON; else compile=false; fi
  shift
done
build=$root/build
if [[ ${1:--} != -* ]]; then build=$1 && shift; fi

[[ $(uname -s) == Linux ]] || stop "mini-infer builds on Linux only (on Windows, under WSL 2)"
# CMake finds the toolkit, or warns. Naming a GPU builds for it on a machine without one.
cuda=OFF
if has_gpu || [[ -n ${CUDAARCHS:-} || $* == *-DCMAKE_CUDA_ARCHITECTURES* ]]; then cuda=ON; fi
install_missing
if [[ $tests == ON ]]; then make_python_environment; fi
cmake -S "$root" -B "$build" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF \
  "-DMINF_CUDA=$cuda" "-DMINF_TESTS=$tests" "$@" >&2
$compile || exit 0
say "building in $build"
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
