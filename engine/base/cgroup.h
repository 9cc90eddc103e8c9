// What a container, a batch job or a service may use: the tightest limit from the process's control group up
// to the root, under either version of Linux's cgroups. `root` stands before /proc and /sys, and is "" but in
// tests.
#pragma once

#include <stddef.h>

// The cores that the CPU quota pays for, rounded up, or INT_MAX without one.
int cgroup_cores(const char *root);

// The bytes left below the memory limit, or SIZE_MAX without one. Cached files count as free.
size_t cgroup_free_bytes(const char *root);

// The same, but no more than the machine has available.
size_t host_free_bytes(const char *root);
