// `mini-infer tune`: finds the launch shapes that make a model's steps fastest on this GPU, and saves them.
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/cuda_backend.h"
#include "tools/lab/tune/tuner.h"

enum { DEFAULT_PROMPT = 1024, DEFAULT_SPECIALISED = 16, MAX_BATCH = 4096 };
enum { LONG_CONTEXT = 4096, LONG_CONTEXT_TOKENS = 32768 };  // of one sequence, and of all together

static void refuse_lists(const Arguments *arguments) {
  for (const Setting *setting = arguments->settings; setting < arguments->settings + arguments->count;
       setting++) {
    const char *name = setting->flag.name;
    if (setting->count > 1 && strcmp(name, "batch") != 0 && strcmp(name, "prompt-tokens") != 0 &&
        strcmp(name, "op") != 0 && strcmp(name, "shape") != 0)
      fail_usage("tune takes one value for --%s; run it once for each", name);
  }
}

typedef struct {
  int values[MAX_TUNED_STEPS / 2];  // ascending, and each once
  size_t count;
} Sizes;

// Zeros are left out.
static Sizes read_sizes(const Arguments *arguments, const char *name, Sizes fallback, int least, int most) {
  const Setting *setting = setting_of(arguments, name);
  if (!setting) return fallback;
  Sizes sizes = {0};
  if (setting->count > COUNT_OF(sizes.values))
    fail_usage("--%s takes at most %zu values", name, COUNT_OF(sizes.values));
  for (size_t i = 0; i < setting->count; i++) {
    const long value = strtol(setting->values[i], NULL, 10);
    if (value != 0 && (value < least || value > most))
      fail_usage("--%s is %ld; it must be from %d to %d, or 0 for none", name, value, least, most);
    size_t at = 0;
    while (at < sizes.count && sizes.values[at] < value) at++;
    if (value == 0 || (at < sizes.count && sizes.values[at] == value)) continue;
    memmove(sizes.values + at + 1, sizes.values + at, (sizes.count++ - at) * sizeof(int));
    sizes.values[at] = (int)value;
  }
  return sizes;
}

// Each size also offers its winners to the sizes between it and the one before.
static size_t plan_searches(Search *searches, const Arguments *arguments, Sizes batches, int context) {
  const int cached = argument_integer(arguments, "cached-tokens", min_int(USUAL_TUNED_TOKENS, context));
  if (cached > context)
    fail_usage("--cached-tokens is %d, but the model has only %d positions", cached, context);
  const Sizes usual = {{min_int(DEFAULT_PROMPT, context)}, context > 1};
  const Sizes prompts = read_sizes(arguments, "prompt-tokens", usual, 2, min_int(context, MAX_TUNED_ROWS));
  size_t count = 0;
  for (size_t i = 0; i < batches.count; i++) {
    const int rows = batches.values[i];
    const int longer =
        min_int(min_int(LONG_CONTEXT, context), LONG_CONTEXT_TOKENS / rows / PAGE_TOKENS * PAGE_TOKENS);
    searches[count++] = (Search){
        .size = {rows, rows, cached}, .least_rows = i ? batches.values[i - 1] + 1 : 1, .most_tokens = longer};
  }
  for (size_t i = 0; i < prompts.count; i++) {
    const int rows = prompts.values[i];
    searches[count++] = (Search){.size = {rows, 1, rows}, .least_rows = i ? prompts.values[i - 1] + 1 : 2};
  }
  if (count == 0) fail_usage("--batch and --prompt-tokens are both 0, which leaves nothing to tune");
  return count;
}

static void read_candidates(Tuner *tuner, const Arguments *arguments) {
  const Setting *ops = setting_of(arguments, "op"), *shapes = setting_of(arguments, "shape");
  for (size_t i = 0; ops && i < ops->count; i++) {
    for (TunedOp op = 0; op < TUNED_OPS; op++)
      tuner->ops |= (unsigned)!strcmp(ops->values[i], tuned_op_name(op)) << op;
  }
  tuner->specialised = argument_integer(arguments, "specialised", DEFAULT_SPECIALISED);
  if (tuner->specialised > MAX_SPECIALISED_SHAPES)
    fail_usage("--specialised is at most %d", MAX_SPECIALISED_SHAPES);
  if (!shapes) return;
  if (!ops || ops->count != 1) fail_usage("--shape needs one --op to run");
  tuner->shapes = new_items(shapes->count, sizeof *tuner->shapes);
  for (; tuner->shape_count < shapes->count; tuner->shape_count++) {
    const char *text = shapes->values[tuner->shape_count];
    Error error;
    if (!launch_shape_parse(&tuner->shapes[tuner->shape_count], text, &error))
      fail_usage("--shape %s: %s", text, error.message);
  }
}

static minf_model *open_on_gpu(const Arguments *arguments, minf_options *options) {
  const char *device = argument_or(arguments, "device", "auto");
  if (!strcmp(device, "cpu")) fail_usage("tune needs a GPU: the CPU's kernels have no launch shapes");
  Error error;
  if (cuda_device_count(&error) == 0) fail("tune needs a GPU: %s", error.message);
  if (!strcmp(device, "auto")) set_option(options, "device", "cuda");
  return open_model(arguments->model, options, true);
}

// Adds the state of the cache to both forms of output.
static void add_cache(TextBuffer *out, TextBuffer *json, KernelCache *cache, bool clears) {
  Error error;
  CacheSize size;
  require(kernel_cache_survey(cache, &size, clears, &error), &error);
  const CacheTally tally = kernel_cache_tally(cache);
  const char *folder = kernel_cache_folder(cache);
  if (tally.unsaved) note("%d compiled kernels could not be saved in %s", tally.unsaved, folder);
  if (tally.hits + tally.compiled > 0) {
    buffer_format(out, "Kernels: %d cache hits, %d compiled in %.1f s of all threads, %d found damaged.\n",
                  tally.hits, tally.compiled, tally.compile_seconds, tally.damaged);
  }
  buffer_format(out, "%s %d compiled kernel%s, %s, in ", clears ? "Deleted" : "The cache has", size.files,
                plural(size.files), figure_bytes((double)size.bytes).text);
  add_visible(out, folder, strlen(folder));
  buffer_put(out, "\n");
  json_begin(json, "cache", '{');
  json_put_string(json, "folder", folder);
  json_put_integer(json, "kernels", clears ? 0 : size.files);
  json_put_integer(json, "bytes", clears ? 0 : (int64_t)size.bytes);
  json_put_integer(json, "deleted", clears ? size.files : 0);
  json_put_integer(json, "hits", tally.hits);
  json_put_integer(json, "compiled", tally.compiled);
  json_put_integer(json, "damaged", tally.damaged);
  json_put_number(json, "compile_seconds", tally.compile_seconds);
  json_end(json, '}');
}

static void add_heading(TextBuffer *out, TextBuffer *json, const Tuner *tuner) {
  json_object *model = describe_model(tuner->model);
  add_model_line(out, model);
  buffer_put(out, "\n");
  json_put_string(json, "model", field(model, "name"));
  json_put_bool(json, "random_weights", !tuner->model->inventory.checkpoint.folder);
  static const char *const keys[] = {"device", "device_name", "dtype", "quantize"};
  for (size_t i = 0; i < COUNT_OF(keys); i++) json_put_string(json, keys[i], field(model, keys[i]));
  json_object_put(model);
  json_put_string(json, "driver", tuner->key.driver);
  json_put_bool(json, "nvrtc", tuner->compiler != 0);
  if (tuner->path) json_put_string(json, "file", tuner->path);
}

static void add_winner_rows(TextBuffer *out, const Tuner *tuner, const TunedStep *winners) {
  char row[256];
  for (TunedOp op = 0; op < TUNED_OPS; op++) {
    if (cuda_winner_row(row, sizeof row, steps_runner(tuner->steps), winners, op))
      buffer_format(out, "    %s\n", row);
  }
}

static void run_searches(TextBuffer *out, TextBuffer *json, Tuner *tuner, Search *searches, size_t count,
                         const Arguments *arguments) {
  size_t sweeps = 0;
  for (size_t i = 0; i < count; i++) {
    tuner_list(tuner, &searches[i]);
    sweeps += searches[i].sweep_count;
  }
  if (sweeps == 0) fail_usage("these steps of this model have no launch shape to choose for that --op");
  add_heading(out, json, tuner);
  json_begin(json, "steps", '[');
  for (Search *search = searches; search < searches + count; search++) {
    if (search->sweep_count == 0) continue;
    tuner_run(tuner, search);
    add_search(out, search, &tuner->plan, argument_on(arguments, "all"));
    if (argument_on(arguments, "winners")) add_winner_rows(out, tuner, &search->winners);
    if (!argument_on(arguments, "json")) write_output(out);
    emit_search(json, search, &tuner->plan);
    for (size_t i = 0; i < search->sweep_count; i++) free(search->sweeps[i].candidates);
  }
  json_end(json, ']');
  buffer_put(out, tuner->path ? "\nSaved in " : "\nNothing was saved.");
  if (tuner->path) add_visible(out, tuner->path, strlen(tuner->path));
  buffer_put(out, "\n");
}

static void tune(TextBuffer *out, TextBuffer *json, KernelCache *cache, const Arguments *arguments) {
  const char *setting = argument_or(arguments, "tuning", "auto");
  Tuner tuner = {.cache = cache, .overwrites = !strcmp(setting, "auto")};
  read_candidates(&tuner, arguments);
  const Sizes batches = read_sizes(arguments, "batch", (Sizes){{1, 4, 16, 64}, 4}, 1, MAX_BATCH);
  Error error;
  if (strcmp(setting, "off") != 0) {
    tuner.path = tuning_path(setting, &error);
    require(tuner.path, &error);
  }
  minf_options *options = options_from(arguments);
  minf_model *model = open_on_gpu(arguments, options);
  tuner.model = model;
  const double start = seconds_now();
  Search *searches = new_items(MAX_TUNED_STEPS, sizeof *searches);
  const size_t count = plan_searches(searches, arguments, batches, model->config.context);
  tuner_open(&tuner, options, searches, count);
  run_searches(out, json, &tuner, searches, count, arguments);
  json_put_number(json, "seconds", seconds_now() - start);
  tuner_close(&tuner);
  minf_model_close(model);
  minf_options_free(options);
  free(searches);
  free(tuner.shapes);
  free(tuner.path);
}

static int command_tune(const Arguments *arguments) {
  refuse_lists(arguments);
  if (argument_on(arguments, "winners") && argument_on(arguments, "json"))
    fail_usage("--winners prints text, so it cannot go with --json");
  Error error;
  KernelCache *cache = kernel_cache_open(&error);
  require(cache, &error);
  const bool clears = argument_on(arguments, "clear-cache");
  Presentation out = {0};
  json_begin(&out.json, NULL, '{');
  if (!clears && !argument_on(arguments, "show-cache")) tune(&out.text, &out.json, cache, arguments);
  add_cache(&out.text, &out.json, cache, clears);
  present_finish(&out, arguments);
  kernel_cache_close(cache);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"batch", AT_LEAST(0), "1,4,16,64", "Tune decode steps of this many sequences; 0 tunes none."},
    {"cached-tokens", AT_LEAST(1), "256", "The length of each sequence in those steps."},
    {"prompt-tokens", AT_LEAST(0), "1024", "Tune prompts of this length; 0 tunes none."},
    {"op", ONE_OF("qkv, project, up, down, head, matmul, attention, embed, norm, finish"), "",
     "Sweep only this op, and keep what was saved for the others."},
    {"shape", STRING("SHAPE"), "", "Try only this launch shape for --op, written as the table prints it."},
    {"specialised", AT_LEAST(0), "16", "Candidates to compile with NVRTC for each GEMM."},
    {"tuning", STRING("FILE"), "auto",
     "Where to save the winners: auto is the cache folder, and off is nowhere."},
    {"all", SWITCH, "", "List every candidate, not only the default, the best and the worst."},
    {"winners", SWITCH, "", "Also print the skinny GEMM's winners as rows of the built-in table."},
    {"show-cache", SWITCH, "", "Only count the compiled kernels on disk."},
    {"clear-cache", SWITCH, "", "Only delete them; those in use are compiled again when needed."},
    JSON_FLAG,
    HTML_FLAG,
    {0},
};

const Command tune_command = {
    .name = "tune",
    .usage = "[FLAGS]",
    .summary = "Find and save the launch shapes that make a model fastest on this GPU.",
    .example = "mini-infer tune random:qwen2.5-0.5b --batch 1,8 --prompt-tokens 0",
    .flags = flags,
    .options = "model kernels attention gemm graphs overlap kv-dtype -chat-template",
    .sweeps = true,
    .run = command_tune,
};
