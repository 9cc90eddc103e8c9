// The CPU as a Backend: which kernels it can run, and the memory that holds the weights.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "engine/base/cgroup.h"
#include "engine/base/clock.h"
#include "kernels/cpu/pass.h"

enum { HUGE_PAGE_BYTES = 2 << 20, SLAB_BYTES = 64 << 20 };

typedef struct {
  Backend base;
  Pool *pool;
  const CpuKernels *kernels;
  // Weights are cut from slabs, since one matrix is too small to fill huge pages. What is uncut is not
  // resident.
  char **slabs;
  size_t slab_count, slab_capacity;
  char *uncut;
  size_t uncut_bytes;
} CpuBackend;

const char *cpu_isa_name(CpuIsa isa) {
  static const char *const names[] = {"best", "portable", "neon", "avx2", "avx512", "amx"};
  return names[isa];
}

#if defined(__x86_64__)
// Linux lets a process use the tiles only once it has asked, since they make signal frames larger.
static bool amx_granted(void) {
  enum {
    AMX_BF16 = 1 << 22,
    AMX_TILE = 1 << 24,
    AVX512_BF16 = 1 << 5,
    REQUEST_PERMISSION = 0x1023,
    TILE_DATA = 18
  };
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & AMX_BF16) && (d & AMX_TILE) &&
         __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & AVX512_BF16) &&
         syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

static const CpuKernels *kernels_for(CpuIsa isa) {
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  if (isa == CPU_ISA_AVX2 && avx2) return &cpu_kernels_avx2;
  if (isa == CPU_ISA_AVX512 && avx512) return &cpu_kernels_avx512;
  if (isa == CPU_ISA_AMX && avx512 && amx_granted()) return &cpu_kernels_amx;
#elif defined(__aarch64__)
  if (isa == CPU_ISA_NEON && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return &cpu_kernels_neon;
#endif
  return isa == CPU_ISA_PORTABLE ? &cpu_kernels_portable : NULL;
}

bool cpu_isa_available(CpuIsa isa) { return isa == CPU_ISA_BEST || kernels_for(isa) != NULL; }

void *cpu_allocate(size_t count, size_t item_bytes, Error *error) {
  char *memory = allocate_aligned(count, item_bytes, error);
  const size_t bytes = size_product(count, item_bytes), skipped = -(uintptr_t)memory % HUGE_PAGE_BYTES;
  if (memory && bytes >= skipped + HUGE_PAGE_BYTES)  // only advice: it may be refused
    (void)madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
  return memory;
}

static void *cut(CpuBackend *cpu, size_t bytes, Error *error) {
  const size_t taken = bytes < PTRDIFF_MAX ? (bytes / 64 + 1) * 64 : bytes;
  if (taken > cpu->uncut_bytes) {
    const size_t slab_bytes = taken > SLAB_BYTES ? taken : SLAB_BYTES;
    if (!grow_array(&cpu->slabs, &cpu->slab_capacity, cpu->slab_count + 1, sizeof *cpu->slabs, error))
      return NULL;
    char *slab = cpu_allocate(slab_bytes, 1, error);
    if (!slab) return NULL;
    cpu->uncut = cpu->slabs[cpu->slab_count++] = slab;
    cpu->uncut_bytes = slab_bytes;
  }
  cpu->uncut += taken;
  cpu->uncut_bytes -= taken;
  cpu->base.weight_bytes += bytes;
  return cpu->uncut - taken;
}

// The kernel grants more than it has, and kills the process that then uses it.
static bool reserve(Backend *backend, size_t bytes, Error *error) {
  (void)backend;
  const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  const double allowed = (double)cgroup_free_bytes("");
  const bool is_limited = installed <= 0 || allowed < installed;
  const double room = is_limited ? allowed : installed;
  return (double)bytes <= room ||
         FAIL(
             error, ERROR_MEMORY,
             "the weights need %.2f GB and %s %.2f GB; quantize them to int8 or int4, or use a smaller model",
             (double)bytes / 1e9,
             is_limited ? "the memory limit of this container or job leaves" : "this machine has",
             room / 1e9);
}

static size_t free_bytes(const Backend *backend) {
  (void)backend;
  return host_free_bytes("");
}

static bool load_matrix(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                        Error *error) {
  CpuBackend *cpu = (CpuBackend *)backend;
  const size_t groups = ceil_div(source->rows, GROUP);
  const size_t row_bytes = weight_row_bytes(format, round_up(source->columns, COLUMN_MULTIPLE));
  char *data = cut(cpu, size_product(groups * GROUP, row_bytes), error);
  float *scales =
      data && weight_is_quantized(format) ? cut(cpu, groups * GROUP * sizeof(float), error) : NULL;
  if (!data || (weight_is_quantized(format) && !scales)) return false;
  *out = (Matrix){format, source->rows, source->columns, data, scales};
  return cpu_pack_matrix(out, source, cpu->kernels, cpu->pool, error);
}

static bool load_vector(Backend *backend, const float **out, const float *values, size_t count,
                        Error *error) {
  float *copy = cut((CpuBackend *)backend, size_product(count, sizeof *values), error);
  if (copy) *out = memcpy(copy, values, count * sizeof *values);
  return copy != NULL;
}

static bool fuses_attention(const Backend *backend, int head_size) {
  (void)backend;
  (void)head_size;
  return true;
}

static Runner *open_runner(Backend *backend, const Plan *plan, const RunnerConfig *config, Error *error) {
  const CpuBackend *cpu = (CpuBackend *)backend;
  const CpuKernels *kernels = cpu->kernels;
#if defined(__x86_64__)
  // AMX takes only steps of many rows, and rounds them in its own way. Its matrices are those of AVX-512.
  if (config->deterministic && kernels == &cpu_kernels_amx) kernels = &cpu_kernels_avx512;
#endif
  return cpu_runner_open(kernels, cpu->pool, plan, config, error);
}

static size_t used_bytes(const Backend *backend) {
  (void)backend;
  char line[128];
  FILE *file = fopen("/proc/self/statm", "re");
  if (!file) return 0;
  const char *resident = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
  (void)fclose(file);
  return resident ? strtoull(resident, NULL, 10) * sysconf(_SC_PAGESIZE) : 0;
}

enum { SWEEP_TASKS = 512, SWEEP_TASK_FLOATS = 1 << 18, SWEEPS = 10 };

typedef struct {
  const CpuKernels *kernels;
  float *values;
  int streams;
  float sums[SWEEP_TASKS];
} ReadSweep;

static void fill_part(void *context, int task, int worker) {
  (void)worker;
  float *values = ((ReadSweep *)context)->values + (size_t)task * SWEEP_TASK_FLOATS;
  for (int i = 0; i < SWEEP_TASK_FLOATS; i++) values[i] = (float)(task + i);
}

static void read_part(void *context, int task, int worker) {
  (void)worker;
  ReadSweep *sweep = context;
  sweep->sums[task] = sweep->kernels->sum(sweep->values + (size_t)task * SWEEP_TASK_FLOATS, SWEEP_TASK_FLOATS,
                                          sweep->streams);
}

// The fastest of a few sweeps over 512 MB. CPUs differ in how many streams a core reads best.
static bool measure_bandwidth(Backend *backend, double *bytes_per_second, Error *error) {
  const CpuBackend *cpu = (CpuBackend *)backend;
  const size_t bytes = sizeof(float) * SWEEP_TASKS * SWEEP_TASK_FLOATS;
  ReadSweep sweep = {.kernels = cpu->kernels, .values = cpu_allocate(bytes, 1, error)};
  if (!sweep.values) return false;
  pool_run(cpu->pool, SWEEP_TASKS, fill_part, &sweep);
  *bytes_per_second = 0;
  for (int i = 0; i < SWEEPS; i++) {
    sweep.streams = i % 2 ? 8 : 4;
    const double start = seconds_now();
    pool_run(cpu->pool, SWEEP_TASKS, read_part, &sweep);
    *bytes_per_second = fmax(*bytes_per_second, (double)bytes / (seconds_now() - start));
  }
  free(sweep.values);
  return true;
}

static void close_backend(Backend *backend) {
  CpuBackend *cpu = (CpuBackend *)backend;
  for (size_t i = 0; i < cpu->slab_count; i++) free(cpu->slabs[i]);
  free((void *)cpu->slabs);
  free(cpu);
}

static void describe(Backend *backend, int threads, CpuIsa isa) {
  char brand[49] = "CPU";
#if defined(__x86_64__)
  unsigned words[4];
  for (size_t i = 0; i < 3 && __get_cpuid(0x80000002 + i, &words[0], &words[1], &words[2], &words[3]); i++)
    memcpy(brand + i * sizeof words, words, sizeof words);
#endif
  for (size_t end = strlen(brand); end > 0 && brand[end - 1] == ' '; end--) brand[end - 1] = '\0';
  (void)snprintf(backend->name, sizeof backend->name, "%s, %d thread%s, %s", brand + strspn(brand, " "),
                 threads, threads == 1 ? "" : "s", cpu_isa_name(isa));
}

Backend *cpu_backend_open(Pool *pool, CpuIsa isa, Error *error) {
  if (isa == CPU_ISA_BEST)
    for (isa = CPU_ISA_COUNT - 1; !kernels_for(isa);) isa--;
  if (!kernels_for(isa)) {
    error_set(error, ERROR_UNSUPPORTED, "this CPU cannot run the %s kernels", cpu_isa_name(isa));
    return NULL;
  }
  CpuBackend *cpu = allocate(1, sizeof *cpu, error);
  if (!cpu) return NULL;
  cpu->base = (Backend){.reserve = reserve,
                        .load_matrix = load_matrix,
                        .load_vector = load_vector,
                        .fuses_attention = fuses_attention,
                        .open_runner = open_runner,
                        .used_bytes = used_bytes,
                        .free_bytes = free_bytes,
                        .measure_bandwidth = measure_bandwidth,
                        .close = close_backend};
  cpu->pool = pool;
  cpu->kernels = kernels_for(isa);
  describe(&cpu->base, pool_threads(pool), isa);
  return &cpu->base;
}
