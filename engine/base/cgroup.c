#include "engine/base/cgroup.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_LIMIT 0x1p62  // version 1 writes none as nearly 2^63

static FILE *open_in(const char *folder, const char *name) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
}

// The number in a column of the first line that starts with `key`, or NAN, as for "max" and -1.
static double read_number(const char *folder, const char *name, const char *key, int column) {
  FILE *file = open_in(folder, name);
  if (!file) return NAN;
  char line[128];
  bool found = false;
  while (!found && fgets(line, sizeof line, file)) found = strncmp(line, key, strlen(key)) == 0;
  (void)fclose(file);
  if (!found) return NAN;
  const char *at = line;
  for (int i = 0; i < column; i++) {
    at += strcspn(at, " ");
    at += strspn(at, " ");
  }
  return *at >= '0' && *at <= '9' ? (double)strtoull(at, NULL, 10) : NAN;
}

// One group's limit, or NAN. fmin and fmax pass over a NAN, which picks the version whose files exist.
typedef double GroupLimit(const char *folder);

static double group_cores(const char *folder) {
  return fmin(
      read_number(folder, "cpu.max", "", 0) / read_number(folder, "cpu.max", "", 1),
      read_number(folder, "cpu.cfs_quota_us", "", 0) / read_number(folder, "cpu.cfs_period_us", "", 0));
}

static double group_free_bytes(const char *folder) {
  const double limit =
      fmin(read_number(folder, "memory.max", "", 0), read_number(folder, "memory.limit_in_bytes", "", 0));
  if (!(limit < NO_LIMIT)) return NAN;
  const double used =
      fmax(read_number(folder, "memory.current", "", 0), read_number(folder, "memory.usage_in_bytes", "", 0));
  const char *stat = "memory.stat";  // where version 1 counts the groups below only in its totals
  const double cached =
      fmax(read_number(folder, stat, "active_file ", 1) + read_number(folder, stat, "inactive_file ", 1),
           read_number(folder, stat, "total_active_file ", 1) +
               read_number(folder, stat, "total_inactive_file ", 1));
  return fmax(0, limit - fmax(0, used - fmax(0, cached)));
}

// A container may see its own group mounted as the root, under the host's path. The walk then ends there.
static double tightest_above(const char *root, const char *mount, const char *group, GroupLimit *limit) {
  char folder[PATH_MAX];
  const int length =
      snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s%s", root, *mount ? "/" : "", mount, group);
  double tightest = NAN;
  for (; length < PATH_MAX && strlen(folder) >= length - strlen(group); *strrchr(folder, '/') = '\0')
    tightest = fmin(tightest, limit(folder));
  return tightest;
}

static bool lists(const char *names, const char *name) {
  for (const char *at = names; *at; at += strspn(at, ",")) {
    const size_t length = strcspn(at, ",");
    if (length == strlen(name) && strncmp(at, name, length) == 0) return true;
    at += length;
  }
  return false;
}

// Each line of /proc/self/cgroup is ID:CONTROLLERS:GROUP, with no controllers for version 2.
static double tightest_limit(const char *root, const char *controller, GroupLimit *limit) {
  double tightest = NO_LIMIT;
  FILE *file = open_in(root, "proc/self/cgroup");
  if (!file) return tightest;
  for (char line[PATH_MAX / 2]; fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    char *group = line;
    (void)strsep(&group, ":");
    const char *controllers = strsep(&group, ":");
    if (!group || (*controllers && !lists(controllers, controller))) continue;
    tightest = fmin(tightest, tightest_above(root, controllers, group, limit));
    // Controllers that share a mount may be in another order in its name. Each has a link to it.
    if (strchr(controllers, ',')) tightest = fmin(tightest, tightest_above(root, controller, group, limit));
  }
  (void)fclose(file);
  return tightest;
}

static size_t to_bytes(double bytes) { return bytes < NO_LIMIT ? (size_t)bytes : SIZE_MAX; }

int cgroup_cores(const char *root) {
  return (int)fmin(ceil(tightest_limit(root, "cpu", group_cores)), INT_MAX);
}

size_t cgroup_free_bytes(const char *root) {
  return to_bytes(tightest_limit(root, "memory", group_free_bytes));
}

size_t host_free_bytes(const char *root) {
  return to_bytes(fmin(tightest_limit(root, "memory", group_free_bytes),
                       1024 * read_number(root, "proc/meminfo", "MemAvailable:", 1)));
}
