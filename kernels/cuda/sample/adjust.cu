// Penalties, biases and masks: step 1 of kernels/sampling.h. They go into a copy, since scores need the
// model's own logits.
#include "kernels/cuda/sample/logits.cuh"

constexpr int SLICE_TOKENS = 4 * LOGITS_THREADS;

// What the levelled head leaves out of every logit of this row.
__device__ inline float logit_offset(const Sample &op, int row) {
  if (!op.shift) return 0;
  const float *x = op.residual + size_t(row) * op.width;
  const auto sum_of = [&](auto term) {
    float sum = 0;
    for (int i = threadIdx.x; i < op.width; i += LOGITS_THREADS) sum += term(i);
    return reduce_block(sum);
  };
  const float mean = op.norm.rms ? 0 : sum_of([&](int i) { return x[i]; }) / op.width;
  const float variance = sum_of([&](int i) { return (x[i] - mean) * (x[i] - mean); }) / op.width;
  const float inverse_deviation = rsqrtf(variance + op.norm.epsilon);
  return sum_of([&](int i) {
    return ((x[i] - mean) * inverse_deviation * op.norm.gain[i] + (op.norm.bias ? op.norm.bias[i] : 0)) *
           op.shift[i];
  });
}

// Block (output, slice of the vocabulary). Each reads the whole sequence, and counts the tokens in its slice.
__global__ void __launch_bounds__(LOGITS_THREADS) adjust_kernel(const __grid_constant__ Sample op) {
  __shared__ unsigned uses[SLICE_TOKENS];  // 2 for each time generated, and 1 if in the prompt
  __shared__ float biases[SLICE_TOKENS];
  pdl_launch_dependents();
  const StepOutput output = op.step.outputs[op.first_output + blockIdx.x];
  const Sampling sampling = op.step.sampling[output.sequence];
  const int position = op.step.rows[output.row].position, first = blockIdx.y * SLICE_TOKENS;
  for (int i = threadIdx.x; i < SLICE_TOKENS; i += LOGITS_THREADS) {
    uses[i] = 0;
    biases[i] = 0;
  }
  pdl_wait();
  if (output.target != TARGET_SAMPLE || !sampling_adjusts(&sampling)) return;
  __syncthreads();

  const int *pages = op.step.pages_of(output.sequence);
  for (int i = threadIdx.x; sampling_penalizes(&sampling) && i <= position; i += LOGITS_THREADS) {
    const unsigned at =
        op.page_tokens[size_t(pages[i / PAGE_TOKENS]) * PAGE_TOKENS + i % PAGE_TOKENS] - first;
    if (at < SLICE_TOKENS && i < sampling.first_generated) atomicOr(&uses[at], 1U);
    if (at < SLICE_TOKENS && i >= sampling.first_generated) atomicAdd(&uses[at], 2U);
  }
  for (int i = threadIdx.x; i < sampling.bias_count; i += LOGITS_THREADS) {
    const TokenBias listed = op.step.biases()[sampling.first_bias + i];
    const unsigned at = listed.token - first;
    if (at < SLICE_TOKENS) biases[at] = listed.bias;
  }
  const float offset = sampling.repetition_penalty != 1 ? logit_offset(op, output.row) : 0;
  __syncthreads();

  const int at = 4 * threadIdx.x;
  if (first + at >= op.vocabulary) return;
  uint32_t allowed = ~0U;
  if (sampling.masked) {
    const int mask = op.step.rows[output.row].slot % op.slot_rows;
    allowed = op.step.mask_of(sampling)[mask * mask_words(op.vocabulary) + (first + at) / 32] >> at % 32;
  }
  float logits[4];
  load_floats<4>(logits, op.logits + size_t(blockIdx.x) * op.stride + first + at);
  UNROLL
  for (int i = 0; i < 4; i++) {
    if (logits[i] - logits[i] != 0) continue;  // not finite, which the next kernel must see
    if (uses[at + i]) logits[i] = sampling_penalized(&sampling, logits[i], offset, uses[at + i] / 2);
    logits[i] = allowed >> i & 1 ? sampling_finite(logits[i] + biases[at + i]) : SAMPLING_BANNED;
  }
  *reinterpret_cast<float4 *>(op.adjusted + size_t(blockIdx.x) * op.stride + first + at) = {
      logits[0], logits[1], logits[2], logits[3]};
}

void adjust_logits(Stream &stream, const Sample &op) {
  launch(stream, adjust_kernel, {dim3(op.outputs, blocks_of(op.vocabulary, SLICE_TOKENS)), LOGITS_THREADS},
         op);
}
