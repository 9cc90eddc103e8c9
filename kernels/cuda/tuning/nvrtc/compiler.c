#include "kernels/cuda/tuning/nvrtc/compiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/dl.h"
#include "engine/base/memory.h"
#include "kernels/cuda/tuning/store.h"

enum { MAX_SOURCES = 64, MAX_OPTIONS = 32 };

// Declared here, so that a build without the toolkit can still compile and test this. 0 is success.
typedef struct Program *Program;
static struct {
  int (*version)(int *major, int *minor);
  int (*create)(Program *, const char *text, const char *name, int headers, const char *const *texts,
                const char *const *names);
  int (*compile)(Program, int count, const char *const *options);
  int (*log_size)(Program, size_t *);
  int (*log)(Program, char *);
  int (*cubin_size)(Program, size_t *);
  int (*cubin)(Program, char *);
  int (*destroy)(Program *);
} nvrtc;

static int loaded_version;
static Error load_error;

uint64_t kernel_sources_digest(void) {
  uint64_t digest = DIGEST_START;
  for (const KernelSource *source = kernel_sources; source->name; source++)
    digest = digest_text(digest_text(digest, source->name), source->text);
  return digest;
}

static void *open_library(Error *error) {
  const char *named = getenv("MINF_NVRTC");
  if (named && strcmp(named, "off") == 0) {
    error_set(error, ERROR_DEVICE, "MINF_NVRTC is off");
    return NULL;
  }
  const bool is_named = named && *named;
  void *library = is_named ? dl_open(named, NULL) : dl_open(NVRTC_NAME, NVRTC_FOLDER);
  if (!library && !is_named) library = dl_open("/usr/local/cuda/lib64/" NVRTC_NAME, NULL);
  if (!library) {
    error_set(error, ERROR_DEVICE,
              "cannot load %s; put NVRTC's folder on LD_LIBRARY_PATH, or its path in MINF_NVRTC",
              is_named ? named : NVRTC_NAME);
  }
  return library;
}

// NVRTC asks the loader for these by their bare name, which finds a library that is already loaded.
static void open_builtins(void *library, int major, int minor) {
  char path[PATH_MAX], builtins[PATH_MAX + 64];
  Dl_info found;
  if (!dladdr(dlsym(library, "nvrtcVersion"), &found) || !realpath(found.dli_fname, path)) return;
  *strrchr(path, '/') = '\0';
  snprintf(builtins, sizeof builtins, "%s/libnvrtc-builtins.so.%d.%d", path, major, minor);
  dl_open(builtins, NULL);
}

static void load(void) {
  const DlSymbol symbols[] = {
      {"nvrtcVersion", &nvrtc.version},        {"nvrtcCreateProgram", &nvrtc.create},
      {"nvrtcCompileProgram", &nvrtc.compile}, {"nvrtcGetProgramLogSize", &nvrtc.log_size},
      {"nvrtcGetProgramLog", &nvrtc.log},      {"nvrtcGetCUBINSize", &nvrtc.cubin_size},
      {"nvrtcGetCUBIN", &nvrtc.cubin},         {"nvrtcDestroyProgram", &nvrtc.destroy}};
  void *library = open_library(&load_error);
  if (!library) return;
  const char *lacking = dl_bind(library, symbols, COUNT_OF(symbols));
  if (lacking) {
    error_set(&load_error, ERROR_DEVICE, "the library taken for NVRTC has no %s; check MINF_NVRTC", lacking);
    return;
  }
  int major = 0, minor = 0;
  nvrtc.version(&major, &minor);
  open_builtins(library, major, minor);
  loaded_version = 1000 * major + 10 * minor;
}

int compiler_version(Error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  if (!loaded_version) *error = load_error;
  return loaded_version;
}

static bool fail_with_log(Program program, Error *error) {
  size_t size = 0;
  nvrtc.log_size(program, &size);
  char *log = allocate(size + 1, 1, error);
  if (!log) return false;
  nvrtc.log(program, log);
  error_set(error, ERROR_DEVICE, "NVRTC failed: %s", log);
  free(log);
  return false;
}

static bool compile(Cubin *out, Program program, KernelRequest request, Error *error) {
  // The sources' unmarked inline functions are written for both sides.
  const char *options[MAX_OPTIONS] = {"--std=c++17", "--device-as-default-execution-space"};
  int count = 2;
  for (char *rest = request.options; rest && count < MAX_OPTIONS;) options[count++] = strsep(&rest, " ");
  if (nvrtc.compile(program, count, options) != 0) return fail_with_log(program, error);
  if (nvrtc.cubin_size(program, &out->size) != 0 || out->size == 0)
    return FAIL(error, ERROR_DEVICE, "NVRTC made no code for this GPU");
  out->bytes = allocate(out->size, 1, error);
  if (out->bytes) nvrtc.cubin(program, out->bytes);
  return out->bytes != NULL;
}

bool compiler_run(Cubin *out, const KernelRequest *request, Error *error) {
  *out = (Cubin){0};
  if (!compiler_version(error)) return false;
  const char *names[MAX_SOURCES] = {0}, *texts[MAX_SOURCES] = {0};
  int count = 0;
  for (; count < MAX_SOURCES && kernel_sources[count].name; count++) {
    names[count] = kernel_sources[count].name;
    texts[count] = kernel_sources[count].text;
  }
  Program program = NULL;
  if (nvrtc.create(&program, texts[0], names[0], count - 1, texts + 1, names + 1) != 0)
    return FAIL(error, ERROR_MEMORY, "NVRTC could not start a program");
  const bool compiled = compile(out, program, *request, error);
  nvrtc.destroy(&program);
  return compiled;
}
