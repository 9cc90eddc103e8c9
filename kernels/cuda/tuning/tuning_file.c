#include "kernels/cuda/tuning/tuning_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "kernels/cuda/tuning/store.h"

#define TITLE "mini-infer tuning, format "
#define HEAD TITLE "1\n"

enum { MAX_FILE_BYTES = 16 << 20, MAX_LINE_BYTES = 2560, CHECKSUM_DIGITS = 16 };

void tuning_name_plan(TuningKey *key, const Plan *plan, const RunnerConfig *config) {
  const PlanShape *shape = &plan->shape;
  const int whole[] = {shape->kv_heads, shape->head_size, (int)config->gemm, config->graphs, config->overlap};
  uint64_t digest = digest_bytes(DIGEST_START, whole, sizeof whole);
  if (config->kv_type == DTYPE_I8) digest = digest_text(digest, "int8 cache");
  const char *quantized = "";
  for (const Stage *stage = plan->stages; stage < plan->stages + plan->count; stage++) {
    const int form[] = {(int)stage->kind,
                        (int)stage->output,
                        (int)stage->weight.format.type,
                        stage->weight.rows,
                        stage->weight.columns,
                        (int)stage->activation,
                        stage->epilogue == EPILOGUE_GATE,
                        stage->norm.rms,
                        stage->rotary.frequencies != NULL,
                        stage->rotary.query_gain != NULL};
    digest = digest_bytes(digest, form, sizeof form);
    if (stage->weight.format.type == DTYPE_I8 && !*quantized) quantized = "+int8";
    if (stage->weight.format.type == DTYPE_I4) quantized = "+int4";
  }
  snprintf(key->plan, sizeof key->plan, "%s%s, %d layers, width %d, %d heads, stages %016" PRIx64,
           dtype_name(config->dtype), quantized, shape->layers, shape->width, shape->heads, digest);
}

char *tuning_path(const char *setting, Error *error) {
  return strcmp(setting, "auto") == 0 ? store_path("tuning-1.tsv", error) : format_text(error, "%s", setting);
}

typedef struct {
  char text[MAX_LINE_BYTES];
} Line;

// Puts the checksum of the rest of the line at its start.
static void seal(Line *line) {
  char checksum[CHECKSUM_DIGITS + 1];
  snprintf(checksum, sizeof checksum, "%016" PRIx64, digest_text(DIGEST_START, line->text + CHECKSUM_DIGITS));
  memcpy(line->text, checksum, CHECKSUM_DIGITS);
}

static Line format_line(const TuningKey *key, const TunedStep *step) {
  Line line;
  int length = snprintf(line.text, sizeof line.text, "%*s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\t%d\t%d\t%d",
                        CHECKSUM_DIGITS, "", key->gpu, key->driver, key->program, key->plan,
                        step->decodes ? "decode" : "prompt", step->min_rows, step->max_rows, step->tokens,
                        step->min_tokens, step->max_tokens, step->compiler);
  for (TunedOp op = 0; op < TUNED_OPS; op++) {
    if (step->shapes[op].kernel == LAUNCH_DEFAULT) continue;
    length += snprintf(line.text + length, sizeof line.text - length, "\t%s=%s", tuned_op_name(op),
                       launch_shape_text(&step->shapes[op]).text);
  }
  seal(&line);
  return line;
}

static const char *next_field(char **rest) { return *rest ? strsep(rest, "\t") : ""; }

static int next_number(char **rest) {
  const long number = strtol(next_field(rest), NULL, 10);
  return number < 0 || number > INT32_MAX ? 0 : (int)number;
}

// Reads loosely, and then accepts only a line that would have been written exactly so.
static bool parse_line(TuningKey *key, TunedStep *step, const char *text, size_t length) {
  Line copy = {0};
  if (length >= sizeof copy.text) return false;
  char *rest = memcpy(copy.text, text, length);
  next_field(&rest);
  snprintf(key->gpu, sizeof key->gpu, "%s", next_field(&rest));
  snprintf(key->driver, sizeof key->driver, "%s", next_field(&rest));
  snprintf(key->program, sizeof key->program, "%s", next_field(&rest));
  snprintf(key->plan, sizeof key->plan, "%s", next_field(&rest));
  *step = (TunedStep){.decodes = strcmp(next_field(&rest), "decode") == 0};
  step->min_rows = next_number(&rest);
  step->max_rows = next_number(&rest);
  step->tokens = next_number(&rest);
  step->min_tokens = next_number(&rest);
  step->max_tokens = next_number(&rest);
  step->compiler = next_number(&rest);
  for (TunedOp op = 0; rest && op < TUNED_OPS; op++) {
    const size_t name = strlen(tuned_op_name(op));
    Error ignored;
    if (strncmp(rest, tuned_op_name(op), name) != 0 || rest[name] != '=') continue;
    if (!launch_shape_parse(&step->shapes[op], next_field(&rest) + name + 1, &ignored)) return false;
  }
  const Line again = format_line(key, step);
  return strlen(again.text) == length && memcmp(again.text, text, length) == 0 && step->min_rows >= 1 &&
         step->min_rows <= step->max_rows;
}

// The file's lines after the first, one at a time.
typedef struct {
  char *text;
  size_t size, next;
  const char *line;  // these describe the line in hand
  size_t length;
  enum { LINE_DAMAGED, LINE_OTHER_PLAN, LINE_FOREIGN, LINE_OURS } kind;
  TunedStep step;
} Reader;

// An empty file is one without lines. On failure there are none either.
static bool reader_open(Reader *reader, const char *path, Error *error) {
  *reader = (Reader){.next = strlen(HEAD)};
  size_t size = 0;
  reader->text = file_read(path, MAX_FILE_BYTES, &size, error);
  if (!reader->text) return false;
  if (size == 0 || strncmp(reader->text, HEAD, strlen(HEAD)) == 0) {
    reader->size = size;
    return true;
  }
  return FAIL(error, ERROR_FILE, "%s: %s; name another file, or delete it and run mini-infer tune", path,
              strncmp(reader->text, TITLE, strlen(TITLE)) == 0 ? "this version reads only tuning format 1"
                                                               : "this is no tuning file");
}

static bool reader_next(Reader *reader, const TuningKey *ours) {
  if (reader->next >= reader->size) return false;
  reader->line = reader->text + reader->next;
  const char *end = memchr(reader->line, '\n', reader->size - reader->next);
  reader->length = end ? (size_t)(end - reader->line) : reader->size - reader->next;
  reader->next += reader->length + 1;
  TuningKey key;
  if (!parse_line(&key, &reader->step, reader->line, reader->length)) {
    reader->kind = LINE_DAMAGED;
  } else if (strcmp(key.plan, ours->plan) != 0) {
    reader->kind = LINE_OTHER_PLAN;
  } else {
    const bool same = strcmp(key.gpu, ours->gpu) == 0 && strcmp(key.driver, ours->driver) == 0 &&
                      strcmp(key.program, ours->program) == 0;
    reader->kind = same ? LINE_OURS : LINE_FOREIGN;
  }
  return true;
}

bool tuning_read(Tuning *out, const char *path, const TuningKey *key, Error *error) {
  *out = (Tuning){0};
  Reader reader;
  const bool opened = reader_open(&reader, path, error);
  while (reader_next(&reader, key)) {
    out->damaged += reader.kind == LINE_DAMAGED;
    out->foreign += reader.kind == LINE_FOREIGN;
    if (reader.kind != LINE_OURS) continue;
    if (out->count == MAX_TUNED_STEPS) memmove(out->steps, out->steps + 1, --out->count * sizeof(TunedStep));
    out->steps[out->count++] = reader.step;
  }
  free(reader.text);
  return opened;
}

static bool rewrite(Reader *reader, const char *path, const TuningKey *key, const TunedStep *step,
                    Error *error) {
  char *body = allocate(reader->size + sizeof(Line) + 2, 1, error);
  if (!body) return false;
  size_t length = 0;
  while (reader_next(reader, key)) {
    const bool replaced = step && reader->kind == LINE_OURS && reader->step.decodes == step->decodes &&
                          reader->step.max_rows == step->max_rows && reader->step.tokens == step->tokens;
    if (reader->kind != LINE_DAMAGED && !replaced)
      length += sprintf(body + length, "%.*s\n", (int)reader->length, reader->line);
  }
  if (step) length += sprintf(body + length, "%s\n", format_line(key, step).text);
  const bool written = file_replace(path, HEAD, body, length, error);
  free(body);
  return written;
}

bool tuning_save(const char *path, bool overwrites, const TuningKey *key, const TunedStep *step,
                 Error *error) {
  char *target = realpath(path, NULL);  // renaming over a link would cut it
  if (target) path = target;
  char *folder = file_make_parents(path, error) ? path_parent(path, error) : NULL;
  // The folder is the lock, since the file is replaced. Where locks do not work, a writer may lose its line.
  const int lock = folder ? open(folder, O_RDONLY | O_CLOEXEC) : -1;
  if (lock >= 0) flock(lock, LOCK_EX);
  Reader reader = {0};
  const bool readable =
      folder && (!path_exists(path) || reader_open(&reader, path, error) || (overwrites && reader.text));
  const bool saved = readable && rewrite(&reader, path, key, step, error);
  if (lock >= 0) close(lock);
  free(reader.text);
  free(folder);
  free(target);
  return saved;
}
