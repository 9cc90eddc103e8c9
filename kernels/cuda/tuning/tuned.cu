// Putting tuned shapes to use: loading their specialised kernels, and finding them in the tuning file.
#include <dlfcn.h>
#include <link.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/select/winners.cuh"
#include "kernels/cuda/tuning/shapes.cuh"

extern "C" {
#include "engine/base/file.h"
#include "kernels/cuda/tuning/store.h"
}

static KernelRequest request_for(const Workspace &space, const Stage &stage, const LaunchShape &shape) {
  int major = 0, minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, space.backend->device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, space.backend->device);
  const GemmProblem form = space.gemm_problem(stage, 1);
  const char *type = form.type == DTYPE_F16 ? "half" : "nv_bfloat16";
  KernelRequest request = {};
  snprintf(request.options, sizeof request.options,
           "--gpu-architecture=sm_%d%d%s -DFIXED_TYPE=%s -DFIXED_WEIGHT=%s -DFIXED_SHAPE=%d,%d,%d,%d "
           "-DFIXED_FORM=%d,%d,Epilogue(%d),NormKind(%d),%d,%d,%d",
           major, minor, space.gpu.hopper ? "a" : "", type, weight_is_quantized(form.format) ? "Int8" : type,
           shape.rows, shape.columns, shape.threads / 32, shape.chunks, form.n, form.k,
           static_cast<int>(form.epilogue), static_cast<int>(form.norm), form.kv_heads, form.head_size,
           form.erf);
  return request;
}

extern "C" KernelRequest cuda_kernel_request(Runner *runner, TunedOp op, const LaunchShape *shape) {
  const Workspace &space = cuda_runner_workspace(runner);
  return request_for(space, *tuned_stage(space.plan, op), *shape);
}

extern "C" bool cuda_winner_row(char *out, size_t capacity, Runner *runner, const TunedStep *step,
                                TunedOp op) {
  static const char *const types[] = {"F16", "F16_INT8", "BF16", "BF16_INT8"}, *const norms[] = {
                                                                                   "NONE", "LAYER", "RMS"};
  static const char *const epilogues[] = {"STORE", "ACTIVATE", "GATE", "ADD", "APPEND", "ROTATE"};
  const LaunchShape &shape = step->shapes[op];
  if (shape.kernel != LAUNCH_SKINNY && shape.kernel != LAUNCH_FIXED && shape.kernel != LAUNCH_SPECIALISED)
    return false;
  const Workspace &space = cuda_runner_workspace(runner);
  const GemmProblem form = space.gemm_problem(*tuned_stage(space.plan, op), 1);
  snprintf(out, capacity, "{%s, %d, %d, {%d, %d, %d, %d}, {%d, %d, EPILOGUE_%s, NormKind::%s, %d, %d, %s}},",
           shape.kernel == LAUNCH_SKINNY ? "ANY_TYPES" : types[winner_types(form.type, form.format)],
           step->min_rows, step->max_rows, shape.rows, shape.columns, shape.threads / 32, shape.chunks,
           form.n, form.k, epilogues[form.epilogue], norms[static_cast<int>(form.norm)], form.kv_heads,
           form.head_size, form.erf ? "true" : "false");
  return true;
}

#if CUDART_VERSION >= 12080

// The runtime takes a library's kernel wherever it takes a built-in one.
static bool load_cubin(LoadedKernel &out, const Cubin &cubin, Error *error) {
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaFuncAttributes attributes;  // asking for them loads it now, and not in the middle of a step
  cudaError_t status = cudaLibraryLoadData(&library, cubin.bytes, nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status == cudaSuccess) status = cudaLibraryGetKernel(&kernel, library, SPECIALISED_KERNEL);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, static_cast<const void *>(kernel));
  if (status != cudaSuccess && library) cudaLibraryUnload(library);
  out.library = library;
  out.kernel = reinterpret_cast<void (*)(GemmOp, int)>(kernel);
  return cuda_ok(status, "loading a specialised kernel", error);
}

static void unload(const LoadedKernel &loaded) {
  cudaLibraryUnload(static_cast<cudaLibrary_t>(loaded.library));
}

#else

static bool load_cubin(LoadedKernel &, const Cubin &, Error *error) {
  return FAIL(error, ERROR_DEVICE, "specialised kernels need a build with CUDA 12.8 or later");
}

static void unload(const LoadedKernel &) {}

#endif

void unload_kernels(Workspace &space) {
  for (size_t i = 0; i < space.loaded_count; i++) {
    unload(space.loaded[i]);
    free(space.loaded[i].cubin);
  }
  free(space.loaded);
}

static bool load_kernel(StepTuning &tuning, Workspace &space, TunedOp op, KernelCache *cache, Error *error) {
  const KernelRequest request = request_for(space, *tuned_stage(space.plan, op), tuning.shapes[op]);
  for (const Stage *stage = space.plan->stages; stage < space.plan->stages + space.plan->count; stage++) {
    if (tuned_op_of(stage) == op &&
        strcmp(request_for(space, *stage, tuning.shapes[op]).options, request.options) != 0)
      return FAIL(error, ERROR_USAGE, "%s differs from layer to layer, so it cannot be specialised",
                  tuned_op_name(op));
  }
  const uint64_t digest = digest_text(DIGEST_START + tuning.compiler, request.options);
  size_t index = 0;
  while (index < space.loaded_count && space.loaded[index].digest != digest) index++;
  if (index == space.loaded_count) {
    if (!cache) return FAIL(error, ERROR_USAGE, "specialised kernels need their cache");
    Cubin cubin = {};
    if (!grow_array(&space.loaded, &space.loaded_capacity, index + 1, sizeof *space.loaded, error) ||
        !kernel_cache_get(cache, &cubin, &request, tuning.compiler, error) ||
        !load_cubin(space.loaded[index], cubin, error)) {
      free(cubin.bytes);
      return false;
    }
    space.loaded[index].digest = digest;
    space.loaded[index].cubin = cubin.bytes;
    space.loaded_count++;
  }
  tuning.gemms[op].specialised = space.loaded[index].kernel;
  return true;
}

static bool add_tuning(Workspace &space, const TunedStep &step, KernelCache *cache, Error *error) {
  if (space.tuning_count == MAX_TUNED_STEPS || step.min_rows < (step.decodes ? 1 : 2) ||
      step.max_rows < step.min_rows || step.max_rows > MAX_TUNED_ROWS)
    return FAIL(error, ERROR_USAGE, "no step of %d to %d rows can be tuned", step.min_rows, step.max_rows);
  StepTuning tuning = {step, {}, {}, {}};
  for (int i = 0; i < TUNED_OPS; i++) {
    const TunedOp op = static_cast<TunedOp>(i);
    if (step.shapes[op].kernel == LAUNCH_DEFAULT) continue;
    if (!resolve_shape(tuning, space, op, error) ||
        (step.shapes[op].kernel == LAUNCH_SPECIALISED && !load_kernel(tuning, space, op, cache, error)))
      return false;
  }
  space.tunings[space.tuning_count++] = tuning;
  return true;
}

extern "C" bool cuda_use_shapes(Runner *runner, const TunedStep *steps, size_t count, KernelCache *cache,
                                Error *error) {
  Workspace &space = cuda_runner_workspace(runner);
  cuda_runner_forget_graphs(runner);
  space.tuning_count = 0;
  for (size_t i = 0; i < count; i++) {
    if (add_tuning(space, steps[i], cache, error)) continue;
    space.tuning_count = 0;
    return false;
  }
  return true;
}

// The runtime tells only the driver's CUDA version. Its release ends the name of its library.
static void name_driver(char *out, size_t capacity) {
  int version = 0;
  cudaDriverGetVersion(&version);
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const link_map *map = nullptr;
  char *path =
      library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? realpath(map->l_name, nullptr) : nullptr;
  const char *name = path ? strstr(strrchr(path, '/'), ".so.") : nullptr, *release = name ? name + 4 : "";
  snprintf(out, capacity, "%.*s%sCUDA %d.%d", min_int(strspn(release, "0123456789."), 24), release,
           name ? ", " : "", version / 1000, version % 1000 / 10);
  free(path);
  if (library) dlclose(library);
}

extern "C" TuningKey cuda_tuning_key(Runner *runner, const char *version) {
  const Workspace &space = cuda_runner_workspace(runner);
  const Gpu &gpu = space.stream.gpu;
  TuningKey key = {};
  snprintf(key.gpu, sizeof key.gpu, "%s, %d multiprocessors, sm_%d%s", space.backend->name,
           gpu.multiprocessors, gpu.capability, gpu.hopper ? "a" : "");
  name_driver(key.driver, sizeof key.driver);
  snprintf(key.program, sizeof key.program, "%.32s, kernels %016" PRIx64, version, kernel_sources_digest());
  tuning_name_plan(&key, space.plan, &space.config);
  return key;
}

// Each step that cannot be used keeps its defaults.
static void use_saved(Workspace &space, const Tuning &saved, const char *path, const Notices *notices,
                      char *summary) {
  Error error;
  KernelCache *cache = kernel_cache_open(&error);
  int shapes = 0, specialised = 0;
  for (const TunedStep *step = saved.steps; step < saved.steps + saved.count; step++) {
    if (!add_tuning(space, *step, cache, &error)) {
      notice(notices, "the tuning for %s of size %d is not used: %s", step->decodes ? "a batch" : "a prompt",
             step->max_rows, error.message);
      continue;
    }
    for (const LaunchShape &shape : step->shapes) {
      shapes += shape.kernel != LAUNCH_DEFAULT;
      specialised += shape.kernel == LAUNCH_SPECIALISED;
    }
  }
  const CacheTally tally = cache ? kernel_cache_tally(cache) : CacheTally{};
  snprintf(summary, TUNING_SUMMARY_BYTES,
           "%d launch shapes for %zu of %zu tuned steps, %d specialised (%d cache hits, %d compiled in %.1f "
           "s), from %s",
           shapes, space.tuning_count, saved.count, specialised, tally.hits, tally.compiled,
           tally.compile_seconds, path);
  kernel_cache_close(cache);
}

bool cuda_load_tuning(Runner *runner, const char *setting, const char *version, const Notices *notices,
                      char summary[TUNING_SUMMARY_BYTES], Error *error) {
  const bool off = strcmp(setting, "off") == 0, named = !off && strcmp(setting, "auto") != 0;
  snprintf(summary, TUNING_SUMMARY_BYTES, "%s",
           off ? "off" : "none for this model; mini-infer tune makes one");
  char *path = off ? nullptr : tuning_path(setting, error);
  if (!path || (!named && !path_exists(path))) {
    free(path);
    return !named;
  }
  const TuningKey key = cuda_tuning_key(runner, version);
  Tuning saved;
  const bool read = tuning_read(&saved, path, &key, error);
  if (!read && !named) notice(notices, "tuning is ignored: %s", error->message);
  if (saved.damaged)
    notice(notices, "%s: damaged lines are ignored (%d); mini-infer tune drops them", path, saved.damaged);
  if (saved.count) {
    use_saved(cuda_runner_workspace(runner), saved, path, notices, summary);
  } else if (saved.foreign) {
    snprintf(summary, TUNING_SUMMARY_BYTES, "none: this model was tuned with another GPU, driver or version");
  }
  if (read && !saved.count && (named || saved.foreign))
    notice(notices, "%s: the tuning is %s", path, summary);
  free(path);
  return read || !named;
}
