// The ops that only the lab has: their inputs, their references in double, and the kernels of each variant.
#include "tools/lab/ops/probe.h"

enum { SEPARATE, FUSED };

typedef struct {
  LabKernels *kernels;
  LabCall calls[3];
  int count;
} CallChain;

static void run_chain(void *context, int calls) {
  const CallChain *chain = context;
  for (int i = 0; i < calls; i++)
    for (int j = 0; j < chain->count; j++) chain->kernels->launch(chain->kernels, &chain->calls[j]);
}

// Each of `steps` reads what the last wrote. Between them lies one array, which later steps change in place.
static bool run_steps(Probe *probe, LabCall call, const LabKernel *steps, int count, const char *name) {
  Measurement *out = probe->out;
  const size_t values = (size_t)call.rows * call.width;
  const bool sums = steps[0] == LAB_SUM;
  const DType type = sums ? DTYPE_F32 : call.type;
  void *output = probe_upload(probe, NULL, sums ? LAB_SUM_PARTS : values, type);
  out->bytes = out->memory_bytes - (sums ? (LAB_SUM_PARTS - 1) * sizeof(float) : 0);
  void *between = count > 1 ? probe_upload(probe, NULL, values, type) : NULL;
  out->extra_bytes = out->memory_bytes - out->bytes;
  CallChain chain = {probe->kernels, .count = count};
  for (int i = 0; i < count; i++, call.in = between) {
    call.kernel = steps[i];
    call.out = i + 1 < count ? between : output;
    chain.calls[i] = call;
  }
  (void)snprintf(out->kernel, sizeof out->kernel, "%s", name);
  return probe_finish(probe, (Work){run_chain, &chain, NULL}, output, type);
}

static LabCall call_on(Probe *probe, const float *in, int rows, int width) {
  const DType type = probe->out->dtype;
  return (LabCall){
      .type = type, .in = probe_upload(probe, in, (size_t)rows * width, type), .rows = rows, .width = width};
}

bool measure_add(Probe *probe) {
  const int count = probe->trial->sizes[0];
  if (!values_fit(3.0 * count, probe->error) || !probe_open_kernels(probe)) return false;
  const DType type = probe->out->dtype;
  const float *a = probe_random(probe, count, type, 3), *b = probe_random(probe, count, type, 3);
  const Expected *expected = probe_sample(probe, count, 1, 1);
  for (int i = 0; i < expected->count; i++) {
    expected->wanted[i] = (double)a[expected->sampled[i]] + b[expected->sampled[i]];
    expected->noise[i] = rounding_noise(type, expected->wanted[i]);
  }
  LabCall call = call_on(probe, a, count, 1);
  call.other = probe_upload(probe, b, count, type);
  probe->out->flops = count;
  return run_steps(probe, call, (LabKernel[]){LAB_ADD}, 1, "vector add");
}

// The terms have a mean of 0, so an f32 sum errs by far less than one of them: a missed term shows.
bool measure_sum(Probe *probe) {
  const int count = probe->trial->sizes[0];
  if (!values_fit(count, probe->error) || !probe_open_kernels(probe)) return false;
  const float *values = probe_random(probe, count, probe->out->dtype, 3);
  const Expected *expected = probe_sample(probe, 1, 1, count);
  const double longest_chain = fmax(count / (16.0 * LAB_SUM_PARTS), LAB_SUM_PARTS);
  for (int i = 0; i < count; i++) {
    *expected->wanted += values[i];
    *expected->noise += longest_chain * rounding_noise(DTYPE_F32, values[i]);
  }
  probe->out->flops = count;
  return run_steps(probe, call_on(probe, values, count, 1), (LabKernel[]){LAB_SUM}, 1,
                   probe->lab->backend->is_gpu ? "warp shuffles" : "vector lanes");
}

bool measure_norm_gelu(Probe *probe) {
  const int rows = probe->trial->sizes[0], width = probe->trial->sizes[1];
  if (!values_fit((2.0 * rows + UNUSED_SIZE) * width, probe->error) || !probe_open_kernels(probe))
    return false;
  const OpCase spec = {.parts = PART_UP, .width = width, .hidden = UNUSED_SIZE, .layers = 1};
  fixture_open(&probe->fixture, &spec, DTYPE_F32, 1);
  Norm norm = probe->fixture.plan.stages[0].norm;
  norm.epsilon = LAB_NORM_EPSILON;
  Stage stages[] = {
      {STAGE_NORM, BUFFER_RESIDUAL, BUFFER_NORMED, .norm = norm},
      {STAGE_ACTIVATION, BUFFER_NORMED, BUFFER_HIDDEN, .weight.rows = width,
       .activation = ACTIVATION_GELU_TANH},
  };
  const Plan plan = {probe->fixture.plan.shape, stages, .count = COUNT_OF(stages)};
  const float *in = probe_random(probe, (size_t)rows * width, probe->out->dtype, 3);
  const double row_flops = 2.0 * NORM_OR_GELU_FLOPS * width;
  probe_consult_oracle(probe, &(Primitives){&plan, .buffers[BUFFER_RESIDUAL] = in}, rows, row_flops);
  LabCall call = call_on(probe, in, rows, width);
  call.gain = probe_upload(probe, norm.gain, width, DTYPE_F32);
  call.bias = probe_upload(probe, norm.bias, width, DTYPE_F32);
  probe->out->flops = row_flops * rows;
  if (probe->trial->variant == FUSED)
    return run_steps(probe, call, (LabKernel[]){LAB_NORM_GELU}, 1, "norm and gelu");
  return run_steps(probe, call, (LabKernel[]){LAB_NORM, LAB_GELU}, 2, "norm + gelu");
}

// `host` holds the inputs. Separate kernels round the convolution, and then its norm.
static void expect_image(double *wanted, double *noise, const LabCall *host, int image) {
  const int width = host->image_width, height = host->width / width, size = host->filter_size;
  const int channel = image % host->channels;
  const float *in = (const float *)host->in + (size_t)image * host->width;
  const float *filter = host->filters + (size_t)channel * size * size;
  const double gain = host->gain[channel], bias = host->bias[channel];
  for (int at = 0; at < host->width; at++) {
    double sum = 0, magnitude = 0;
    for (int tap = 0; tap < size * size; tap++) {
      const int y = at / width + tap / size - size / 2, x = at % width + tap % size - size / 2;
      const double term =
          y >= 0 && y < height && x >= 0 && x < width ? (double)filter[tap] * in[y * width + x] : 0;
      sum += term;
      magnitude += fabs(term);
    }
    wanted[at] = fmax(sum * gain + bias, 0);
    noise[at] = gain * gain * (rounding_noise(DTYPE_F32, magnitude) + rounding_noise(host->type, sum)) +
                rounding_noise(host->type, fabs(sum * gain) + fabs(bias));
  }
}

bool measure_convolution(Probe *probe) {
  enum { MOST_FILTER_SIZE = 31 };
  const int *sizes = probe->trial->sizes, channels = sizes[1], size = sizes[4];
  if (size % 2 == 0 || size > MOST_FILTER_SIZE)
    return FAIL(probe->error, ERROR_USAGE, "a filter's size is odd, and at most %d", MOST_FILTER_SIZE);
  const double values = (double)sizes[0] * channels * sizes[2] * sizes[3], taps = size * size;
  if (!values_fit(2 * values + channels * taps, probe->error) || !probe_open_kernels(probe)) return false;
  const int images = sizes[0] * channels, pixels = sizes[2] * sizes[3];
  const size_t weights = (size_t)channels * size * size;
  LabCall host = {.type = probe->out->dtype,
                  .width = pixels,
                  .channels = channels,
                  .image_width = sizes[3],
                  .filter_size = size};
  host.in = probe_random(probe, (size_t)values, host.type, 3);
  host.filters = probe_random(probe, weights, DTYPE_F32, 1 / (float)size);
  host.gain = probe_random(probe, channels, DTYPE_F32, 2);
  host.bias = probe_random(probe, channels, DTYPE_F32, 1);
  const Expected *expected = probe_sample(probe, images, pixels, 4 * taps * pixels);
  for (size_t i = 0; i < (size_t)expected->count; i++)
    expect_image(expected->wanted + i * pixels, expected->noise + i * pixels, &host, expected->sampled[i]);
  LabCall call = host;
  call.rows = images;
  call.in = probe_upload(probe, host.in, (size_t)values, host.type);
  call.filters = probe_upload(probe, host.filters, weights, DTYPE_F32);
  call.gain = probe_upload(probe, host.gain, channels, DTYPE_F32);
  call.bias = probe_upload(probe, host.bias, channels, DTYPE_F32);
  probe->out->flops = values * (2 * taps + 3);
  if (probe->trial->variant == FUSED)
    return run_steps(probe, call, (LabKernel[]){LAB_CONVOLVE_NORM_RELU}, 1, "convolve, norm and relu");
  return run_steps(probe, call, (LabKernel[]){LAB_CONVOLVE, LAB_BATCH_NORM, LAB_RELU}, 3,
                   "convolve + norm + relu");
}
