#!/bin/sh
# Cross-compiles the CPU op tests for 64-bit Arm and runs them under qemu-user.
# usage: tests/ops/neon.sh BUILD_FOLDER [arguments of test_ops_cpu]
# needs: gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user
set -eu
mkdir -p "${1:?usage: tests/ops/neon.sh BUILD_FOLDER [arguments of test_ops_cpu]}"
build=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/../.."

compile() { aarch64-linux-gnu-gcc -std=c11 -O2 -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE -I. "$@"; }
compile -march=armv8.2-a+dotprod -c kernels/cpu/isa/neon.c -o "$build/neon.o"
compile -static -o "$build/test_ops_arm" "$build/neon.o" engine/base/cgroup.c engine/base/dtype.c engine/base/error.c \
  engine/base/memory.c engine/base/pool.c kernels/*.c kernels/reference/*.c kernels/cpu/*.c \
  kernels/cpu/isa/portable.c tools/lab/harness/*.c tests/ops/test_ops_cpu.c -lm -pthread

if [ $# -gt 0 ]; then
  exec qemu-aarch64 -cpu neoverse-n1 "$build/test_ops_arm" "$@"
fi
qemu-aarch64 -cpu neoverse-n1 "$build/test_ops_arm" isa=neon
# A core without the dot product must get the portable kernels, and nothing newer than itself.
qemu-aarch64 -cpu cortex-a72 "$build/test_ops_arm" "filter=model:w50"
