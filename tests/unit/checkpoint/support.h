// What the checkpoint tests share: a scratch folder, and a back end that only keeps what it is given.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
// After the four that it needs.
#include <cmocka.h>

#include "kernels/backend.h"

#define BASE_MODEL "tests/fixtures/checkpoints/base"
#define LLAMA_MODEL "tests/fixtures/checkpoints/llama"
#define QUANTIZED_MODELS "tests/fixtures/checkpoints/quantized"

// Fails the test unless the error has that kind and its message holds `text`.
void expect_error(const Error *error, ErrorKind kind, const char *text);

typedef struct {
  char text[512];
} Path;

// A cmocka setup and teardown: *state is a new folder's name.
int make_folder(void **state);
int remove_folder(void **state);
Path path_in(const char *folder, const char *name);
Path write_file(const char *folder, const char *name, const void *bytes, size_t size);

// Field `index` of /proc/self/statm, in bytes: 0 is address space, 2 the resident pages of files.
size_t process_bytes(int index);

// Matrices are row-major. It allocates with malloc, so that no injected failure reaches it.
typedef struct {
  Backend backend;
  void *blocks[512];
  size_t block_count, matrix_count;
  size_t reserved, capacity;  // a capacity of 0 has no limit
  size_t most_file_bytes;     // resident while matrices were read
} Recorder;

Recorder recorder_open(void);
void recorder_close(Recorder *recorder);
float matrix_at(const Matrix *matrix, int row, int column);
