// `mini-infer predict`: a matrix product's time and energy from a calibrated model, and calibrating that
// model.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "kernels/cuda/tuning/store.h"
#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/lab/predict/calibration.h"
#include "tools/lab/predict/fit.h"
#include "tools/lab/predict/present.h"
#include "tools/lab/predict/survey.h"
#include "tools/report/report.h"

enum { CALIBRATING_SECONDS = 60, JUDGING_SECONDS = 20 };

typedef struct {
  const Arguments *arguments;
  Calibration calibration;
  const char *path;  // of the calibration; NULL for the shipped one
  char *stored_path;
  Meter meter;
  Samples samples;
  Output out;
  Error error;
} Job;

static void require(const Job *job, bool done) {
  if (done) return;
  if (job->error.kind == ERROR_USAGE) fail_usage("%s", job->error.message);
  fail("%s", job->error.message);
}

static const char *given(const Job *job, const char *name, const char *fallback) {
  const char *value = argument(job->arguments, name);
  return value ? value : fallback;
}

static void locate_calibration(Job *job) {
  const char *named = argument(job->arguments, "calibration");
  if (!named) job->stored_path = store_path("calibration.json", &job->error);
  job->path = named ? named : job->stored_path;
}

static void load_calibration(Job *job) {
  locate_calibration(job);
  const char *named = argument(job->arguments, "calibration");
  if (named ? strcmp(named, "shipped") == 0 : !job->path || !path_exists(job->path)) job->path = NULL;
  Json json;
  const bool parsed = job->path ? json_read_file(&json, job->path, CALIBRATION_MAX_BYTES, &job->error)
                                : json_parse(&json, "h100.json", shipped_calibration,
                                             strlen(shipped_calibration), &job->error);
  const bool read = parsed && calibration_read(&job->calibration, &json, &job->error);
  json_close(&json);
  if (!read) fail("%s; make one with --calibrate, or give --calibration shipped", job->error.message);
}

static const char *open_gpu(Job *job, size_t values) {
  if (!meter_open(&job->meter, given(job, "device", "auto"), values, &job->error)) {
    error_prefix(&job->error, "measuring needs a GPU");
    require(job, false);
  }
  const char *name = job->meter.lab.backend->name;
  if (job->meter.tick_seconds == 0)
    note("NVML gives no energy counter for the %s, so only time is measured", name);
  if (*job->calibration.gpu && strcmp(name, job->calibration.gpu) != 0)
    note("the calibration is of another GPU; --calibrate makes one for the %s", name);
  return name;
}

// With `with_gpu` the file also starts the calibration.
static void read_samples(Job *job, bool with_gpu) {
  Json json;
  require(job,
          json_read_file(&json, argument(job->arguments, "samples"), CALIBRATION_MAX_BYTES, &job->error));
  const Json results = json_field(&json, "results"), calibration = json_field(&json, "calibration");
  const bool read = samples_read(&job->samples, &results, &job->error) &&
                    (!with_gpu || calibration_read(&job->calibration, &calibration, &job->error));
  json_close(&json);
  require(job, read);
}

// The two uses of one seed draw different products.
static const char *gather_samples(Job *job, bool calibrating) {
  if (argument(job->arguments, "samples")) {
    read_samples(job, calibrating);
    return NULL;
  }
  const char *name = open_gpu(job, SURVEY_VALUES);
  const uint64_t seed = 2 * strtoull(given(job, "seed", "0"), NULL, 10) + calibrating;
  const int seconds =
      argument_integer(job->arguments, "seconds", calibrating ? CALIBRATING_SECONDS : JUDGING_SECONDS);
  require(job,
          (!calibrating || survey_gpu(&job->calibration, &job->meter, &job->error)) &&
              survey_products(&job->samples, &job->meter, &job->calibration, seed, seconds, &job->error));
  return name;
}

// Before the measuring, which would otherwise be lost.
static void check_destination(Job *job) {
  locate_calibration(job);
  require(job, job->path != NULL);
  if (!*job->path || strcmp(job->path, "shipped") == 0 || path_is_folder(job->path))
    fail_usage("--calibrate needs a file for --calibration, not \"%s\"", job->path);
  char *folder = file_make_parents(job->path, &job->error) ? path_parent(job->path, &job->error) : NULL;
  const bool writable =
      folder && (access(folder, W_OK) == 0 || FAIL(&job->error, ERROR_FILE, "%s: cannot write: %m", folder));
  free(folder);
  require(job, writable);
}

static void calibrate(Job *job) {
  check_destination(job);
  const char *measured_on = gather_samples(job, true);
  require(job, fit_calibration(&job->calibration, &job->samples, &job->error));
  Text saved = {0};
  calibration_emit(&saved, NULL, &job->calibration);
  const bool written = file_replace(job->path, saved.bytes, "\n", 1, &job->error);
  text_free(&saved);
  require(job, written);
  present_calibration(&job->out, &job->calibration, job->path, measured_on);
  present_samples(&job->out, &job->calibration, &job->samples, true);
}

static void judge(Job *job) {
  load_calibration(job);
  present_calibration(&job->out, &job->calibration, job->path, gather_samples(job, false));
  present_samples(&job->out, &job->calibration, &job->samples, false);
}

static int parse_size(const char *word) {
  const long size = strtol(word, NULL, 10);
  if (word[strspn(word, "0123456789")] || size < 1 || size > MAX_PRODUCT_SIZE)
    fail_usage("M, N and K are whole numbers from 1 to %d, not \"%s\"", MAX_PRODUCT_SIZE, word);
  return (int)size;
}

static int compare_candidates(const void *left, const void *right) {
  const double a = ((const Candidate *)left)->predicted.seconds,
               b = ((const Candidate *)right)->predicted.seconds;
  return (a > b) - (a < b);
}

// "ROWSxCOLUMNS" stands for the fastest tile of that size.
static Candidate *choose_tile(const char *wanted, Candidate *candidates, int count) {
  if (!wanted) return candidates;
  LaunchShape shape;
  const bool is_shape = launch_shape_parse(&shape, wanted, &(Error){0});
  Text known = {0}, size = {0};
  Candidate *found = NULL;
  for (Candidate *candidate = candidates; !found && candidate < candidates + count; candidate++) {
    const LaunchShape *own = &candidate->tile->shape;
    text_format(&known, "%s%s", known.length ? ", " : "", launch_shape_text(own).text);
    text_format(&size, "%dx%d", own->rows, own->columns);
    if (is_shape ? launch_shapes_equal(&shape, own) : own->rows && strcmp(wanted, size.bytes) == 0)
      found = candidate;
    text_free(&size);
  }
  if (!found)
    fail_usage("no kernel runs this product with the tile %s; those that do are %s", wanted, known.bytes);
  text_free(&known);
  return found;
}

static void predict_product(Job *job) {
  const char **sizes = job->arguments->operands;
  Product product = {.m = parse_size(sizes[0]), .n = parse_size(sizes[1]), .k = parse_size(sizes[2])};
  type_parse(&product, given(job, "dtype", "f16"));
  layout_parse(&product, given(job, "layout", "nt"));
  load_calibration(job);
  const Calibration *calibration = &job->calibration;
  Candidate candidates[MAX_TILES];
  int count = 0;
  for (const Tile *tile = calibration->tiles; tile < calibration->tiles + calibration->tile_count; tile++) {
    if (tile_runs(tile, &product))
      candidates[count++] =
          (Candidate){tile, predict(calibration, tile, &product), {.product = product, .tile = tile->shape}};
  }
  if (count == 0) fail("the calibration has no tile for this product; calibrate again with more --seconds");
  qsort(candidates, count, sizeof *candidates, compare_candidates);
  Candidate *chosen = choose_tile(argument(job->arguments, "tile"), candidates, count);

  const bool measures = argument_on(job->arguments, "measure");
  if (measures && product_values(&product) > INT32_MAX / 2)
    fail_usage("--measure takes matrices of fewer than 2^30 values");
  const char *measured_on = measures ? open_gpu(job, product_values(&product)) : NULL;
  // Energy comes last, as its loop leaves the GPU's clock lowered.
  for (int i = 0; measures && i < count; i++) {
    if (&candidates[i] != chosen)
      require(job, meter_measure(&job->meter, &candidates[i].measured, false, &job->error));
  }
  if (measures) require(job, meter_measure(&job->meter, &chosen->measured, true, &job->error));
  if (job->meter.tick_seconds > 0 && isnan(chosen->measured.watts))
    note("the energy counter did not move twice while the product looped, so its power is not measured");
  present_calibration(&job->out, calibration, job->path, measured_on);
  present_product(&job->out, calibration, &product, candidates, count, chosen);
}

static void refuse_flags(const Arguments *arguments, const char *const *names, const char *reason) {
  for (; *names; names++)
    if (argument(arguments, *names)) fail_usage("--%s %s", *names, reason);
}

static int command_predict(const Arguments *arguments) {
  static const char *const for_product[] = {"dtype", "layout", "tile", NULL};
  static const char *const for_survey[] = {"calibrate", "samples", "seconds", "seed", NULL};
  const bool calibrates = argument_on(arguments, "calibrate");
  const bool surveys = calibrates || argument_on(arguments, "measure") || argument(arguments, "samples");
  Job job = {.arguments = arguments};
  if (arguments->operand_count == 3) {
    refuse_flags(arguments, for_survey, "is for random products, and takes no M N K");
    predict_product(&job);
  } else if (arguments->operand_count == 0 && surveys) {
    refuse_flags(arguments, for_product, "needs M N K");
    (calibrates ? calibrate : judge)(&job);
  } else {
    fail_usage("predict takes three sizes, M N K, or none with --calibrate or --measure");
  }
  text_put(&job.out.json, "}\n");
  if (argument_on(arguments, "json")) {
    text_cut(&job.out.text, 0);
    text_put(&job.out.text, job.out.json.bytes);
  }
  write_output(&job.out.text);
  write_report(arguments, &job.out.json);
  text_free(&job.out.json);
  text_free(&job.out.text);
  meter_close(&job.meter);
  free(job.samples.items);
  free(job.stored_path);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"dtype", "choice", "f16, bf16, f32", "f16", "The type of A, B and the result.", NULL},
    {"layout", "choice", "nt, nn, tn, tt", "nt",
     "Whether A, then B, is stored transposed; the engine's is nt.", NULL},
    {"tile", "string", "TILE", "", "ROWSxCOLUMNS, or a launch shape as listed; otherwise the fastest.", NULL},
    {"measure", "flag", "", "", "Measure on the GPU too; without M N K, random products, to judge the model.",
     NULL},
    {"calibrate", "flag", "", "", "Measure random products on the GPU, fit the model and save it.", NULL},
    {"calibration", "string", "FILE", "", "The calibration to read or write, or shipped for the H100's.",
     NULL},
    {"seconds", "integer", "1 or more", "", "How long to measure random products: 60 to calibrate, else 20.",
     NULL},
    {"seed", "integer", "0 or more", "0", "Another seed draws other products.", NULL},
    {"samples", "string", "FILE", "", "Take the measurements from an earlier --json, not from a GPU.", NULL},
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
