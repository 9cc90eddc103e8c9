#include "tools/lab/tune/tuner.h"

#include <stdlib.h>

#include "engine/sizing.h"

enum { FILL_ROWS = 1024 };  // of the prompts that fill the KV cache

void tuner_open(Tuner *tuner, const minf_options *options, const Search *searches, size_t count) {
  int rows = FILL_ROWS, sequences = 1, context = 1;
  int64_t pages = 1;
  for (const Search *search = searches; search < searches + count; search++) {
    const int longest = max_int(search->size.longest, search->most_tokens);
    const int64_t needed = (int64_t)search->size.sequences * ceil_div(longest, PAGE_TOKENS);
    rows = max_int(rows, search->size.rows);
    sequences = max_int(sequences, search->size.sequences);
    context = max_int(context, longest);
    if (needed > pages) pages = needed;
  }
  minf_options *sized = copy_options(options);
  set_integer_option(sized, "step-tokens", rows);
  set_integer_option(sized, "sequences", sequences);
  set_integer_option(sized, "context", context);
  set_integer_option(sized, "cache-tokens", pages * PAGE_TOKENS);
  Error error;
  EngineSettings settings;
  require(settings_resolve(&settings, &tuner->plan, tuner->model, sized, &error), &error);
  minf_options_free(sized);
  tuner->steps = steps_open(tuner->model->backend, &tuner->plan, &settings.runner, tuner->cache, &error);
  require(tuner->steps, &error);
  tuner->key = cuda_tuning_key(steps_runner(tuner->steps), minf_version());
  if (tuner->path) require(tuning_save(tuner->path, tuner->overwrites, &tuner->key, NULL, &error), &error);
  if (tuner->specialised > 0 || tuner->shape_count > 0) {
    tuner->compiler = compiler_version(&error);
    if (!tuner->compiler) note("only the built-in kernels are tried: %s", error.message);
  }
}

void tuner_close(Tuner *tuner) {
  steps_close(tuner->steps);
  plan_free(&tuner->plan);
}

static TunedStep empty_step(const Tuner *tuner, StepSize size) {
  return (TunedStep){.decodes = size.rows == size.sequences,
                     .min_rows = size.rows,
                     .max_rows = size.rows,
                     .compiler = tuner->compiler};
}

// Tuning some ops starts from what was saved for all.
static TunedStep starting_step(const Tuner *tuner, StepSize size) {
  const TunedStep empty = empty_step(tuner, size);
  Tuning saved;
  Error error;
  if (!tuner->ops || !tuner->path || !tuning_read(&saved, tuner->path, &tuner->key, &error)) return empty;
  for (TunedStep *step = saved.steps; step < saved.steps + saved.count; step++) {
    if (step->decodes != empty.decodes || step->max_rows != size.rows || step->tokens != size.longest)
      continue;
    if (tuner->compiler) step->compiler = tuner->compiler;
    if (cuda_use_shapes(steps_runner(tuner->steps), step, 1, tuner->cache, &error)) return *step;
  }
  return empty;
}

static void add_shape(OpSweep *sweep, const LaunchShape *shape) {
  for (size_t i = 0; i < sweep->count; i++) {
    if (launch_shapes_equal(&sweep->candidates[i].shape, shape)) return;
  }
  if (shape->kernel != LAUNCH_DEFAULT) sweep->candidates[sweep->count++].shape = *shape;
}

void tuner_list(Tuner *tuner, Search *search) {
  Runner *runner = steps_runner(tuner->steps);
  search->winners = starting_step(tuner, search->size);
  for (TunedOp op = 0; op < TUNED_OPS; op++) {
    if (tuner->ops && !(tuner->ops >> op & 1)) continue;
    LaunchShape shapes[MAX_LAUNCH_SHAPES];
    const size_t count =
        cuda_list_shapes(runner, op, search->size, tuner->compiler ? tuner->specialised : 0, shapes);
    if (count == 0) continue;
    OpSweep *sweep = &search->sweeps[search->sweep_count++];
    *sweep = (OpSweep){op, new_items(count + tuner->shape_count + 1, sizeof(Candidate)), 0};
    for (size_t i = 0; i < (tuner->shape_count ? 1 : count); i++) add_shape(sweep, &shapes[i]);
    for (size_t i = 0; i < tuner->shape_count; i++) {
      TunedStep step = empty_step(tuner, search->size);
      Error error;
      step.shapes[op] = tuner->shapes[i];
      require(cuda_use_shapes(runner, &step, 1, tuner->cache, &error), &error);
      add_shape(sweep, &tuner->shapes[i]);
    }
    add_shape(sweep, &search->winners.shapes[op]);
  }
}

typedef struct {
  const Tuner *tuner;
  KernelRequest *requests;
} Compilation;

// It only fills the cache. A failure comes again when the candidate is checked, and is reported there.
static void compile_one(void *context, int index, int worker) {
  (void)worker;
  const Compilation *job = context;
  Cubin cubin = {0};
  Error ignored;
  if (!interrupted())
    kernel_cache_get(job->tuner->cache, &cubin, &job->requests[index], job->tuner->compiler, &ignored);
  free(cubin.bytes);
}

static void compile_candidates(Tuner *tuner, const Search *search) {
  size_t most = 0;
  for (size_t i = 0; i < search->sweep_count; i++) most += search->sweeps[i].count;
  Compilation job = {tuner, new_items(most, sizeof(KernelRequest))};
  int count = 0;
  for (const OpSweep *sweep = search->sweeps; sweep < search->sweeps + search->sweep_count; sweep++) {
    for (size_t i = 0; i < sweep->count; i++) {
      const LaunchShape *shape = &sweep->candidates[i].shape;
      if (shape->kernel == LAUNCH_SPECIALISED)
        job.requests[count++] = cuda_kernel_request(steps_runner(tuner->steps), sweep->op, shape);
    }
  }
  progress_show(&tuner->progress, -1, "%s: compiling %d kernels", step_name(search->size).text, count);
  pool_run(tuner->model->pool, count, compile_one, &job);
  free(job.requests);
}

static bool show_progress(void *context, const OpSweep *sweep, size_t done) {
  Tuner *tuner = context;
  progress_show(&tuner->progress, (double)done / (double)sweep->count, "%s: %s",
                step_name(tuner->current->size).text, tuned_op_name(sweep->op));
  return !interrupted();
}

void tuner_run(Tuner *tuner, Search *search) {
  compile_candidates(tuner, search);
  tuner->current = search;
  search->proceed = show_progress;
  search->proceed_context = tuner;
  const Judge judge = steps_judge(tuner->steps);
  Error error;
  const bool searched = search_run(search, &judge, &error);
  progress_clear(&tuner->progress);
  require(searched, &error);
  if (search->unusable.kind) note("some candidates could not be used: %s", search->unusable.message);
  if (tuner->path)
    require(tuning_save(tuner->path, tuner->overwrites, &tuner->key, &search->winners, &error), &error);
}
