// The draw among all tokens, spread over the GPU. It hashes every id, which would take one multiprocessor a
// sixth of a small model's step.
#include "kernels/cuda/sample/logits.cuh"

// Ordered by the score's first 44 bits, then with the lower token first.
__device__ inline unsigned long long drawn_key(double score, int token) {
  const unsigned long long bits = same_bits<unsigned long long>(score);
  const unsigned long long ordered = bits >> 63 ? ~bits : bits | 1ULL << 63;
  return (ordered | (DRAWN_TOKENS - 1)) - token;
}

// Block (output, share of the vocabulary). Scores are relative to the share's best logit until the end.
__global__ void __launch_bounds__(SHARE_THREADS) draw_kernel(const __grid_constant__ Sample op) {
  pdl_launch_dependents();
  const StepOutput output = op.step.outputs[op.first_output + blockIdx.x];
  const Sampling sampling = op.step.sampling[output.sequence];
  const uint64_t key = sampling_key(sampling.seed, op.step.rows[output.row].position);
  const float *row = logits_to_sample(op, output);
  pdl_wait();
  if (output.target != TARGET_SAMPLE || !draws_in_shares(op, sampling)) return;
  const Share share(row, blockIdx.y * SHARE_TOKENS + threadIdx.x * 4, op.vocabulary);
  Argmax argmax;
  share.inspect(argmax, op);
  if (!argmax.check.passed_in_block()) {
    if (threadIdx.x == 0) atomicMax(&op.best_keys[blockIdx.x], NOT_FINITE_KEY);
    return;
  }
  if (static_cast<int>(blockIdx.y) * SHARE_TOKENS >= op.sampleable) return;
  const Best best = argmax.best.of_block();
  Best winner;
  const Draw draw = {sampling, key, best.value, 1 / sampling.temperature};
  const float to_beat = draw.weight_to_beat(best.token);
  UNROLL
  for (int i = 0; i < SHARE_EACH; i++) {
    const int token = share.token(i);
    if (token < op.sampleable && draw.mass(share.logits[i]) > to_beat * sampling_uniform(key, token))
      winner.offer_next(draw.score(share.logits[i], token), token);
  }
  winner = winner.of_block();
  if (threadIdx.x == 0)
    atomicMax(&op.best_keys[blockIdx.x],
              drawn_key(static_cast<double>(best.value) * draw.per_logit + winner.value, winner.token));
}

void draw_uncut(Stream &stream, const Sample &op) {
  launch(stream, draw_kernel, {dim3(op.outputs, blocks_of(op.vocabulary, SHARE_TOKENS)), SHARE_THREADS}, op);
}
