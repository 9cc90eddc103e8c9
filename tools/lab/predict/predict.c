// `mini-infer predict`: a GEMM's time and energy from a calibrated model, and calibrating that model.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "kernels/cuda/tuning/store.h"
#include "tools/lab/ops/ops.h"
#include "tools/lab/predict/calibration.h"
#include "tools/lab/predict/meter.h"
#include "tools/lab/predict/present.h"

enum { CALIBRATING_SECONDS = 60, JUDGING_SECONDS = 20 };

typedef struct {
  const Arguments *arguments;
  Calibration calibration;
  const char *path;  // of the calibration; NULL for the shipped one
  char *stored_path;
  Meter meter;
  Samples samples;
  Presentation out;
  Error error;
} Predictor;

static void locate_calibration(Predictor *run) {
  const char *named = argument(run->arguments, "calibration");
  if (!named) run->stored_path = store_path("calibration.json", &run->error);
  run->path = named ? named : run->stored_path;
}

static void load_calibration(Predictor *run) {
  locate_calibration(run);
  const char *named = argument(run->arguments, "calibration");
  if (named ? strcmp(named, "shipped") == 0 : !run->path || !path_exists(run->path)) run->path = NULL;
  Json json;
  const bool parsed = run->path ? json_read_file(&json, run->path, CALIBRATION_MAX_BYTES, &run->error)
                                : json_parse(&json, "h100.json", shipped_calibration,
                                             strlen(shipped_calibration), &run->error);
  const bool read = parsed && calibration_read(&run->calibration, &json, &run->error);
  json_close(&json);
  if (!read) fail("%s; make one with --calibrate, or give --calibration shipped", run->error.message);
}

static const char *open_gpu(Predictor *run, size_t values) {
  if (!meter_open(&run->meter, argument_or(run->arguments, "device", "auto"), values, &run->error)) {
    error_prefix(&run->error, "measuring needs a GPU");
    require(false, &run->error);
  }
  const char *name = run->meter.lab.backend->name;
  if (run->meter.tick_seconds == 0)
    note("NVML gives no energy counter for the %s, so only time is measured", name);
  if (*run->calibration.gpu && strcmp(name, run->calibration.gpu) != 0)
    note("the calibration is of another GPU; --calibrate makes one for the %s", name);
  return name;
}

// With `with_gpu` the file also starts the calibration.
static void read_samples(Predictor *run, bool with_gpu) {
  Json json;
  require(json_read_file(&json, argument(run->arguments, "samples"), CALIBRATION_MAX_BYTES, &run->error),
          &run->error);
  const Json results = json_field(&json, "results"), calibration = json_field(&json, "calibration");
  require(samples_read(&run->samples, &results, &run->error) &&
              (!with_gpu || calibration_read(&run->calibration, &calibration, &run->error)),
          &run->error);
  json_close(&json);
}

// The two uses of one seed draw different GEMMs.
static const char *gather_samples(Predictor *run, bool calibrating) {
  if (argument(run->arguments, "samples")) {
    read_samples(run, calibrating);
    return NULL;
  }
  const char *name = open_gpu(run, SURVEY_VALUES);
  const uint64_t seed = 2 * strtoull(argument_or(run->arguments, "seed", "0"), NULL, 10) + calibrating;
  const int seconds =
      argument_integer(run->arguments, "seconds", calibrating ? CALIBRATING_SECONDS : JUDGING_SECONDS);
  require((!calibrating || survey_gpu(&run->calibration, &run->meter, &run->error)) &&
              survey_gemms(&run->samples, &run->meter, &run->calibration, seed, seconds, &run->error),
          &run->error);
  return name;
}

// Before the measuring, which would otherwise be lost.
static void check_destination(Predictor *run) {
  locate_calibration(run);
  require(run->path != NULL, &run->error);
  if (!*run->path || strcmp(run->path, "shipped") == 0 || path_is_folder(run->path))
    fail_usage("--calibrate needs a file for --calibration, not \"%s\"", run->path);
  char *folder = file_make_parents(run->path, &run->error) ? path_parent(run->path, &run->error) : NULL;
  const bool writable =
      folder && (access(folder, W_OK) == 0 || FAIL(&run->error, ERROR_FILE, "%s: cannot write: %m", folder));
  free(folder);
  require(writable, &run->error);
}

static void calibrate(Predictor *run) {
  check_destination(run);
  const char *measured_on = gather_samples(run, true);
  require(fit_calibration(&run->calibration, &run->samples, &run->error), &run->error);
  TextBuffer saved = {0};
  emit_calibration(&saved, NULL, &run->calibration);
  require(file_replace(run->path, saved.bytes, "\n", 1, &run->error), &run->error);
  buffer_free(&saved);
  present_calibration(&run->out, &run->calibration, run->path, measured_on);
  present_samples(&run->out, &run->calibration, &run->samples, true);
}

static void judge(Predictor *run) {
  load_calibration(run);
  present_calibration(&run->out, &run->calibration, run->path, gather_samples(run, false));
  present_samples(&run->out, &run->calibration, &run->samples, false);
}

static int parse_size(const char *word) {
  const long size = strtol(word, NULL, 10);
  if (word[strspn(word, "0123456789")] || size < 1 || size > MAX_GEMM_SIZE)
    fail_usage("M, N and K are whole numbers from 1 to %d, not \"%s\"", MAX_GEMM_SIZE, word);
  return (int)size;
}

static int compare_candidates(const void *left, const void *right) {
  const double a = ((const TileCandidate *)left)->predicted.seconds,
               b = ((const TileCandidate *)right)->predicted.seconds;
  return (a > b) - (a < b);
}

// "ROWSxCOLUMNS" stands for the fastest tile of that size.
static TileCandidate *select_tile(const char *wanted, TileCandidate *candidates, int count) {
  if (!wanted) return candidates;
  LaunchShape shape;
  const bool is_shape = launch_shape_parse(&shape, wanted, &(Error){0});
  TextBuffer known = {0}, size = {0};
  TileCandidate *found = NULL;
  for (TileCandidate *candidate = candidates; !found && candidate < candidates + count; candidate++) {
    const LaunchShape *own = &candidate->tile->shape;
    buffer_format(&known, "%s%s", known.length ? ", " : "", launch_shape_text(own).text);
    buffer_format(&size, "%dx%d", own->rows, own->columns);
    if (is_shape ? launch_shapes_equal(&shape, own) : own->rows && strcmp(wanted, size.bytes) == 0)
      found = candidate;
    buffer_free(&size);
  }
  if (!found)
    fail_usage("no kernel runs this product with the tile %s; those that do are %s", wanted, known.bytes);
  buffer_free(&known);
  return found;
}

static void predict_gemm(Predictor *run) {
  const char **sizes = run->arguments->operands;
  GemmSpec gemm = {.m = parse_size(sizes[0]), .n = parse_size(sizes[1]), .k = parse_size(sizes[2])};
  type_parse(&gemm.type, argument_or(run->arguments, "dtype", "f16"));
  layout_parse(&gemm, argument_or(run->arguments, "layout", "nt"));
  load_calibration(run);
  const Calibration *calibration = &run->calibration;
  TileCandidate candidates[MAX_TILES];
  int count = 0;
  for (const TileModel *tile = calibration->tiles; tile < calibration->tiles + calibration->tile_count;
       tile++) {
    if (tile_runs(tile, &gemm))
      candidates[count++] =
          (TileCandidate){tile, predict(calibration, tile, &gemm), {.gemm = gemm, .tile = tile->shape}};
  }
  if (count == 0) fail("the calibration has no tile for this product; calibrate again with more --seconds");
  qsort(candidates, count, sizeof *candidates, compare_candidates);
  TileCandidate *chosen = select_tile(argument(run->arguments, "tile"), candidates, count);

  const bool measures = argument_on(run->arguments, "measure");
  if (measures && gemm_values(&gemm) > INT32_MAX / 2)
    fail_usage("--measure takes matrices of fewer than 2^30 values");
  const char *measured_on = measures ? open_gpu(run, gemm_values(&gemm)) : NULL;
  // Energy comes last, as its loop leaves the GPU's clock lowered.
  for (int i = 0; measures && i < count; i++) {
    if (&candidates[i] != chosen)
      require(meter_measure(&run->meter, &candidates[i].measured, false, &run->error), &run->error);
  }
  if (measures) require(meter_measure(&run->meter, &chosen->measured, true, &run->error), &run->error);
  if (run->meter.tick_seconds > 0 && isnan(chosen->measured.watts))
    note("the energy counter did not move twice while the product looped, so its power is not measured");
  present_calibration(&run->out, calibration, run->path, measured_on);
  present_gemm(&run->out, calibration, &gemm, candidates, count, chosen);
}

static void refuse_flags(const Arguments *arguments, const char *const *names, const char *reason) {
  for (; *names; names++)
    if (argument(arguments, *names)) fail_usage("--%s %s", *names, reason);
}

static int command_predict(const Arguments *arguments) {
  static const char *const for_gemm[] = {"dtype", "layout", "tile", NULL};
  static const char *const for_survey[] = {"calibrate", "samples", "seconds", "seed", NULL};
  const bool calibrates = argument_on(arguments, "calibrate");
  const bool surveys = calibrates || argument_on(arguments, "measure") || argument(arguments, "samples");
  Predictor run = {.arguments = arguments};
  if (arguments->operand_count == 3) {
    refuse_flags(arguments, for_survey, "is for random products, and takes no M N K");
    predict_gemm(&run);
  } else if (arguments->operand_count == 0 && surveys) {
    refuse_flags(arguments, for_gemm, "needs M N K");
    (calibrates ? calibrate : judge)(&run);
  } else {
    fail_usage("predict takes three sizes, M N K, or none with --calibrate or --measure");
  }
  present_finish(&run.out, arguments);
  meter_close(&run.meter);
  free(run.samples.items);
  free(run.stored_path);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"dtype", ONE_OF("f16, bf16, f32"), "f16", "The type of A, B and the result."},
    {"layout", ONE_OF("nt, nn, tn, tt"), "nt",
     "Whether A, then B, is stored transposed; the engine's is nt."},
    {"tile", STRING("TILE"), "", "ROWSxCOLUMNS, or a launch shape as listed; otherwise the fastest."},
    {"measure", SWITCH, "", "Measure on the GPU too; without M N K, random products, to judge the model."},
    {"calibrate", SWITCH, "", "Measure random products on the GPU, fit the model and save it."},
    {"calibration", STRING("FILE"), "", "The calibration to read or write, or shipped for the H100's."},
    {"seconds", AT_LEAST(1), "", "How long to measure random products: 60 to calibrate, else 20."},
    {"seed", AT_LEAST(0), "0", "Another seed draws other products."},
    {"samples", STRING("FILE"), "", "Take the measurements from an earlier --json, not from a GPU."},
    JSON_FLAG,
    HTML_FLAG,
    {0},
};

const Command predict_command = {
    .name = "predict",
    .usage = "[FLAGS]",
    .summary = "Predict a matrix product's time and energy on a GPU, and its best tile.",
    .example = "mini-infer predict 1024 2304 768 --tile 128x192",
    .operands = "[M N K]",
    .flags = flags,
    .options = "device",
    .run = command_predict,
};
