// Short forms of the public API for tests. Each asserts success, and takes its options as a printf format for
// settings such as "dtype=f16,kernels=%s".
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/models/accuracy.h"

#define TINY "models/tiny"
#define SETTINGS(index) __attribute__((format(printf, index, (index) + 1)))

extern const char *const KERNELS[2];

// Ends the program as skipped if there is no GPU.
void require_gpu(void);
// "cpu", or "cuda" if the program's argument is device=cuda, which requires a GPU.
const char *device_under_test(int argc, char **argv);

void assert_ok(minf_status status);
void assert_fails(minf_status status, minf_status expected, const char *message_part);
void assert_contains(const char *text, const char *part);
// NaN is near nothing.
void assert_near(double value, double expected, double tolerance);

// From 0 to limit - 1.
int random_below(uint64_t *state, int limit);

SETTINGS(1) minf_options *make_options(const char *format, ...);
SETTINGS(2) minf_model *open_model(const char *name, const char *format, ...);
SETTINGS(2) minf_engine *open_engine(minf_model *model, const char *format, ...);
SETTINGS(3) minf_request *submit_text(minf_engine *engine, const char *text, const char *format, ...);
SETTINGS(4)
minf_request *submit_ids(minf_engine *engine, const int32_t *ids, size_t count, const char *format, ...);

// Steps until the request has finished without an error, and returns it.
minf_request *finish(minf_engine *engine, minf_request *request);
#define run_ids(engine, ...) finish(engine, submit_ids(engine, __VA_ARGS__))
#define run_text(engine, ...) finish(engine, submit_text(engine, __VA_ARGS__))

// Steps until nothing is left to do, and checks that every page is free again.
void drain(minf_engine *engine);

const int32_t *new_tokens(const minf_request *request, size_t *count);
// Reads the request.
void assert_text(minf_request *request, const char *expected);
// The same ids, and log-probabilities with the same bits.
void assert_identical(const minf_request *a, const minf_request *b);

SETTINGS(3) Reference measure_reference(minf_model *model, Text text, const char *format, ...);
SETTINGS(4)
void assert_within_bounds(const Reference *reference, minf_model *model, Text text, const char *format, ...);

// Under a repetition penalty of 1.3, both models continue `count` ids, repeated in part, with the same token.
void assert_same_penalised_choices(minf_model *exact, minf_model *model, const int32_t *ids, size_t count);
