#include "tests/unit/checkpoint/support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/memory.h"

void expect_error(const Error *error, ErrorKind kind, const char *text) {
  if (!strstr(error->message, text)) fail_msg("expected \"%s\" in \"%s\"", text, error->message);
  assert_int_equal(error->kind, kind);
}

int make_folder(void **state) {
  const char *root = getenv("TMPDIR");
  char *folder = strdup(path_in(root ? root : "/tmp", "minf-checkpoint-XXXXXX").text);
  *state = folder;
  return folder && mkdtemp(folder) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

int remove_folder(void **state) {
  const int status = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return status;
}

Path path_in(const char *folder, const char *name) {
  Path path;
  snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
  return path;
}

Path write_file(const char *folder, const char *name, const void *bytes, size_t size) {
  const Path path = path_in(folder, name);
  FILE *file = fopen(path.text, "wb");
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  assert_int_equal(fclose(file), 0);
  return path;
}

size_t process_bytes(int index) {
  char line[256] = "", *rest = line;
  FILE *file = fopen("/proc/self/statm", "r");
  assert_non_null(file);
  assert_non_null(fgets(line, sizeof line, file));
  fclose(file);
  size_t pages = 0;
  for (int i = 0; i <= index; i++) pages = strtoull(rest, &rest, 10);
  return pages * (size_t)sysconf(_SC_PAGESIZE);
}

static void *keep(Recorder *recorder, size_t bytes) {
  assert_true(recorder->block_count < COUNT_OF(recorder->blocks));
  recorder->backend.weight_bytes += bytes;
  return recorder->blocks[recorder->block_count++] = malloc(bytes);
}

static bool reserve(Backend *backend, size_t bytes, Error *error) {
  Recorder *recorder = (Recorder *)backend;
  assert_int_equal(backend->weight_bytes, 0);
  recorder->reserved = bytes;
  return !recorder->capacity || bytes <= recorder->capacity || FAIL(error, ERROR_DEVICE, "no room");
}

static bool load_matrix(Backend *backend, Matrix *out, const MatrixSource *source, WeightFormat format,
                        Error *error) {
  enum { STEP = 70, STEPS_PER_SAMPLE = 64 };  // a step that is no multiple of the loader's tiles
  Recorder *recorder = (Recorder *)backend;
  const size_t row_bytes = weight_encoded_bytes(format, source->columns);
  char *data = keep(recorder, source->rows * row_bytes);
  float *scales = weight_is_quantized(format) ? keep(recorder, source->rows * sizeof(float)) : NULL;
  float *scratch = malloc(sizeof(float) * STEP * source->columns);
  bool loaded = true;
  for (int first = 0; loaded && first < source->rows; first += STEP) {
    loaded = matrix_encode_rows(data + first * row_bytes, scales ? scales + first : NULL, format, source,
                                first, min_int(STEP, source->rows - first), scratch, error);
    const size_t resident = first % (STEP * STEPS_PER_SAMPLE) == 0 ? process_bytes(2) : 0;
    if (resident > recorder->most_file_bytes) recorder->most_file_bytes = resident;
  }
  free(scratch);
  recorder->matrix_count++;
  *out = (Matrix){format, source->rows, source->columns, data, scales};
  return loaded;
}

static bool load_vector(Backend *backend, const float **out, const float *values, size_t count,
                        Error *error) {
  (void)error;
  *out = memcpy(keep((Recorder *)backend, count * sizeof *values), values, count * sizeof *values);
  return true;
}

Recorder recorder_open(void) {
  return (Recorder){.backend = {.reserve = reserve, .load_matrix = load_matrix, .load_vector = load_vector}};
}

void recorder_close(Recorder *recorder) {
  while (recorder->block_count) free(recorder->blocks[--recorder->block_count]);
}

float matrix_at(const Matrix *matrix, int row, int column) {
  const size_t index = (size_t)row * matrix->columns + column;
  float value = 0;
  dtype_to_f32(&value, (const char *)matrix->data + index * dtype_bytes(matrix->format.type),
               matrix->format.type, 1);
  return matrix->scales ? value * matrix->scales[row] : value;
}
