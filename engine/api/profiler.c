#include "engine/api/profiler.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/json_writer.h"

// What a step's attention covers.
typedef struct {
  int64_t tokens;  // in its sequences, with the step's own
  int64_t pairs;   // of a row and a token that it sees
} Attended;

typedef struct {
  const char *stage;
  KernelCall first;  // for its name
  int64_t calls, total_ns, min_ns, max_ns, bytes;
} KernelTotals;

typedef struct {
  int kernel, step, layer, rows;
  int64_t start_ns, duration_ns, bytes;
} ProfiledCall;

struct Profile {
  const Plan *plan;
  int64_t key_bytes, compute_bytes;  // of one head's key, and of one value
  int64_t opened_ns;
  KernelLog log;
  const Stage *windowed;  // one of the stages with a window, which all have the same; or NULL
  Attended in_flight[MAX_STEPS_IN_FLIGHT][2];  // a ring: without the window, and with it
  uint64_t submitted, collected;

  // Since it was last written.
  int64_t steps, dropped_calls;
  KernelTotals *kernels;
  ProfiledCall *calls;
  size_t kernel_count, kernel_capacity, call_count, call_capacity;
};

Profile *profile_open(const Plan *plan, RunnerConfig *config, bool is_gpu, Error *error) {
  Profile *profile = allocate(1, sizeof *profile, error);
  if (!profile) return NULL;
  profile->plan = plan;
  for (size_t i = 0; i < plan->count; i++)
    if (plan->stages[i].window) profile->windowed = &plan->stages[i];
  profile->key_bytes = (int64_t)kv_head_bytes(config->kv_type, plan->shape.head_size);
  profile->compute_bytes = is_gpu ? (int64_t)dtype_bytes(config->dtype) : 4;
  profile->opened_ns = nanoseconds_now();
  config->log = &profile->log;
  return profile;
}

void profile_close(Profile *profile) {
  if (!profile) return;
  free(profile->log.calls);
  free(profile->kernels);
  free(profile->calls);
  free(profile);
}

static Attended count_attended(const Stage *stage, const Batch *batch) {
  Attended attended = {0};
  for (int i = 0; i < batch->sequence_count; i++) {
    const int position = batch->sequences[i].position, end = position + batch->sequences[i].rows;
    attended.tokens += end - stage_first_seen(stage, position);
    for (int at = position; at < end; at++) attended.pairs += at + 1 - stage_first_seen(stage, at);
  }
  return attended;
}

void profile_submitted(Profile *profile, const Batch *batch) {
  Attended *attended = profile->in_flight[profile->submitted++ % MAX_STEPS_IN_FLIGHT];
  attended[0] = count_attended(&(Stage){0}, batch);
  if (profile->windowed) attended[1] = count_attended(profile->windowed, batch);
}

static int64_t buffer_bytes(const Profile *profile, const Stage *stage, Buffer buffer, int rows,
                            Attended attended) {
  if (buffer == BUFFER_SCORES) return attended.pairs * profile->plan->shape.heads * 4;
  const bool f32 = buffer == BUFFER_RESIDUAL || buffer == BUFFER_GEMM || buffer == BUFFER_LOGITS;
  return rows * (int64_t)stage_row_elements(&profile->plan->shape, stage, buffer, 0) *
         (f32 ? 4 : profile->compute_bytes);
}

// The least that a stage must move: its matrix, inputs, outputs, keys and values, each once.
static int64_t stage_bytes(const Profile *profile, const Stage *stage, int rows, Attended attended) {
  const PlanShape *shape = &profile->plan->shape;
  const int64_t in = buffer_bytes(profile, stage, stage->input, rows, attended),
                out = buffer_bytes(profile, stage, stage->output, rows, attended);
  const int64_t key = profile->key_bytes * shape->kv_heads;
  const int64_t weight_row = (int64_t)weight_row_bytes(stage->weight.format, stage->weight.columns);
  const int64_t rows_moved =
      in + out + (stage->output == BUFFER_RESIDUAL ? out : 0) + (stage_appends(stage) ? 2 * key * rows : 0);
  switch (stage->kind) {
    case STAGE_EMBED: return rows * weight_row + out;
    case STAGE_SAMPLE: return in;
    case STAGE_LINEAR:
    case STAGE_MATMUL: return rows_moved + stage->weight.rows * weight_row;
    case STAGE_ATTENTION: return rows_moved + 2 * key * attended.tokens;
    case STAGE_SCORES:
    case STAGE_WEIGHTED_SUM: return rows_moved + key * attended.tokens;
    default: return rows_moved;
  }
}

// NULL without memory for a new one.
static KernelTotals *find_kernel(Profile *profile, const char *stage, const KernelCall *call) {
  for (size_t i = 0; i < profile->kernel_count; i++) {
    KernelTotals *kernel = &profile->kernels[i];
    if (strcmp(kernel->stage, stage) == 0 && strcmp(kernel->first.kernel, call->kernel) == 0) return kernel;
  }
  if (!grow_array(&profile->kernels, &profile->kernel_capacity, profile->kernel_count + 1,
                  sizeof(KernelTotals), &profile->log.error))
    return NULL;
  profile->kernels[profile->kernel_count] =
      (KernelTotals){.stage = stage, .first = *call, .min_ns = INT64_MAX};
  return &profile->kernels[profile->kernel_count++];
}

static void add_call(Profile *profile, const KernelCall *call, int64_t bytes) {
  const Stage *stage = &profile->plan->stages[call->stage];
  KernelTotals *kernel = find_kernel(profile, stage_name(stage), call);
  if (!kernel) return;
  kernel->calls++;
  kernel->total_ns += call->duration_ns;
  kernel->bytes += bytes;
  if (call->duration_ns < kernel->min_ns) kernel->min_ns = call->duration_ns;
  if (call->duration_ns > kernel->max_ns) kernel->max_ns = call->duration_ns;
  if (profile->call_count == MAX_PROFILE_CALLS) {
    profile->dropped_calls++;
  } else if (grow_array(&profile->calls, &profile->call_capacity, profile->call_count + 1,
                        sizeof(ProfiledCall), &profile->log.error)) {
    profile->calls[profile->call_count++] = (ProfiledCall){.kernel = (int)(kernel - profile->kernels),
                                                           .step = (int)profile->steps,
                                                           .layer = stage_layer(stage),
                                                           .rows = call->rows,
                                                           .start_ns = call->start_ns - profile->opened_ns,
                                                           .duration_ns = call->duration_ns,
                                                           .bytes = bytes};
  }
}

// A stage that takes several kernels shares its bytes among them by their times.
void profile_collected(Profile *profile) {
  const Attended *attended = profile->in_flight[profile->collected++ % MAX_STEPS_IN_FLIGHT];
  const KernelCall *calls = profile->log.calls;
  for (size_t first = 0, end = 0; first < profile->log.count; first = end) {
    int64_t time = 0;
    while (end < profile->log.count && calls[end].stage == calls[first].stage)
      time += calls[end++].duration_ns;
    const Stage *stage = &profile->plan->stages[calls[first].stage];
    int64_t bytes = stage_bytes(profile, stage, calls[first].rows, attended[stage->window > 0]);
    for (const KernelCall *call = calls + first; call < calls + end; call++) {
      const int64_t share = call->duration_ns < time
                                ? (int64_t)((double)bytes * (double)call->duration_ns / (double)time)
                                : bytes;
      add_call(profile, call, share);
      bytes -= share;
      time -= call->duration_ns;
    }
  }
  profile->log.count = 0;
  profile->steps++;
}

static void write_kernel(TextBuffer *out, const KernelTotals *kernel) {
  json_begin(out, NULL, '{');
  json_put_api_string(out, "stage", kernel->stage);
  json_put_api_string(out, "kernel", kernel->first.kernel);
  json_put_integer(out, "calls", kernel->calls);
  json_put_integer(out, "total_ns", kernel->total_ns);
  json_put_integer(out, "min_ns", kernel->min_ns);
  json_put_integer(out, "max_ns", kernel->max_ns);
  json_put_integer(out, "bytes", kernel->bytes);
  json_end(out, '}');
}

static void write_call(TextBuffer *out, const ProfiledCall *call) {
  json_begin(out, NULL, '{');
  json_put_integer(out, "kernel", call->kernel);
  json_put_integer(out, "step", call->step);
  json_put_integer(out, "layer", call->layer);
  json_put_integer(out, "rows", call->rows);
  json_put_integer(out, "start_ns", call->start_ns);
  json_put_integer(out, "duration_ns", call->duration_ns);
  json_put_integer(out, "bytes", call->bytes);
  json_end(out, '}');
}

bool profile_write(Profile *profile, TextBuffer *out, Error *error) {
  json_put_integer(out, "steps", profile->steps);
  json_put_integer(out, "dropped_calls", profile->dropped_calls);
  json_begin(out, "kernels", '[');
  for (size_t i = 0; i < profile->kernel_count; i++) write_kernel(out, &profile->kernels[i]);
  json_end(out, ']');
  json_begin(out, "calls", '[');
  for (size_t i = 0; i < profile->call_count; i++) write_call(out, &profile->calls[i]);
  json_end(out, ']');
  if (!buffer_check(out, error)) return false;
  *error = profile->log.error;  // a profile with gaps is of no use
  profile->log.error = (Error){0};
  profile->steps = profile->dropped_calls = 0;
  profile->kernel_count = profile->call_count = 0;
  return error->kind == ERROR_NONE;
}
