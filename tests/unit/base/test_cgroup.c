// CPU quotas and memory limits, in made-up /proc and /sys trees.
#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/base/cgroup.h"
#include "engine/base/file.h"

#define GROUPS "sys/fs/cgroup/"

static char root[32];

static int make_root(void **state) {
  (void)state;
  snprintf(root, sizeof root, "/tmp/minf-test-XXXXXX");
  return mkdtemp(root) == NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
  (void)status;
  (void)type;
  (void)walk;
  return remove(path);
}

static int remove_root(void **state) {
  (void)state;
  return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, name);
  assert_true(file_replace(path, text, "", 0, &(Error){0}));
}

static void without_limits_the_machine_decides(void **state) {
  (void)state;
  assert_int_equal(cgroup_cores(root), INT_MAX);
  assert_int_equal(host_free_bytes(root), SIZE_MAX);
  put("proc/self/cgroup", "4:memory:/\n1:cpu:/\n0::/\n");
  put("proc/meminfo", "MemTotal:   9000 kB\nMemAvailable:     5000 kB\n");
  put(GROUPS "cpu.max", "max 100000\n");
  put(GROUPS "memory.max", "max\n");
  put(GROUPS "cpu/cpu.cfs_quota_us", "-1\n");
  put(GROUPS "cpu/cpu.cfs_period_us", "100000\n");
  put(GROUPS "memory/memory.limit_in_bytes", "9223372036854771712\n");
  assert_int_equal(cgroup_cores(root), INT_MAX);
  assert_int_equal(cgroup_free_bytes(root), SIZE_MAX);
  assert_int_equal(host_free_bytes(root), 5000 * 1024);
}

static void version_2_takes_the_tightest_group(void **state) {
  (void)state;
  put("proc/self/cgroup", "1:name=systemd:/other\n0::/job/step\n");
  put("proc/meminfo", "MemAvailable: 5000 kB\n");
  put(GROUPS "job/step/cpu.max", "800000 100000\n");
  put(GROUPS "job/cpu.max", "250000 100000\n");
  put(GROUPS "job/step/memory.max", "9000\n");
  put(GROUPS "job/memory.max", "10000\n");
  put(GROUPS "job/memory.current", "7000\n");
  put(GROUPS "job/memory.stat", "anon 4000\nfile 3000\ninactive_file 2000\nactive_file 500\n");
  assert_int_equal(cgroup_cores(root), 3);
  assert_int_equal(host_free_bytes(root), 5500);
  put(GROUPS "job/memory.current", "20000\n");
  assert_int_equal(cgroup_free_bytes(root), 0);
}

static void version_1_has_a_group_for_each_controller(void **state) {
  (void)state;
  put("proc/self/cgroup", "5:cpuset:/wrong\n4:memory:/slurm/job:7\n3:cpuacct,cpu:/slurm/a\n0::/\n");
  put(GROUPS "cpu/wrong/cpu.cfs_quota_us", "1000\n");
  put(GROUPS "cpu/wrong/cpu.cfs_period_us", "100000\n");
  put(GROUPS "cpu/slurm/a/cpu.cfs_quota_us", "100000\n");
  put(GROUPS "cpu/slurm/a/cpu.cfs_period_us", "50000\n");
  put(GROUPS "memory/slurm/job:7/memory.limit_in_bytes", "10000\n");
  put(GROUPS "memory/slurm/job:7/memory.usage_in_bytes", "7000\n");
  put(GROUPS "memory/slurm/job:7/memory.stat",
      "inactive_file 1\nactive_file 1\ntotal_inactive_file 2000\ntotal_active_file 1000\n");
  assert_int_equal(cgroup_cores(root), 2);
  assert_int_equal(cgroup_free_bytes(root), 6000);
}

static void a_container_sees_its_group_as_the_root(void **state) {
  (void)state;
  put("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  put(GROUPS "cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  put(GROUPS "cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  put(GROUPS "memory/memory.limit_in_bytes", "10000\n");
  assert_int_equal(cgroup_cores(root), 1);
  assert_int_equal(cgroup_free_bytes(root), 10000);
}

#define IN_A_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_A_ROOT(without_limits_the_machine_decides),
      IN_A_ROOT(version_2_takes_the_tightest_group),
      IN_A_ROOT(version_1_has_a_group_for_each_controller),
      IN_A_ROOT(a_container_sees_its_group_as_the_root),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
