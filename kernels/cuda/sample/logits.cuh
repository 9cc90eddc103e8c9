// Reading a row of logits, with one block or in shares, for the kernels that sample and score tokens.
#pragma once

#include "kernels/cuda/launchers.cuh"
#include "kernels/cuda/sample/best.cuh"

constexpr int LOGITS_THREADS = 1024;

// Fills op.adjusted, for the outputs that sample with a penalty, a bias or a mask.
void adjust_logits(Stream &stream, const Sample &op);

// Leaves in op.best_keys the winner before any cut, for the outputs that draws_in_shares. Its id is
// ~key % DRAWN_TOKENS.
void draw_uncut(Stream &stream, const Sample &op);
constexpr int DRAWN_TOKENS = 1 << 20;

// Top-k has a shorter way, and at lower temperatures a key has too few bits left for the noise.
__device__ inline bool draws_in_shares(const Sample &op, const Sampling &sampling) {
  return sampling.top_k == 0 && sampling.temperature >= 0.01F && op.vocabulary <= DRAWN_TOKENS;
}

// The row of the output that blockIdx.x takes.
__device__ inline const float *logits_to_sample(const Sample &op, const StepOutput &output) {
  const bool adjusted = op.step.shape.adjusts && sampling_adjusts(&op.step.sampling[output.sequence]);
  return (adjusted ? op.adjusted : op.logits) + size_t(blockIdx.x) * op.stride;
}

// Calls visit(logit, token) for tokens below `count`, with several loads in flight. A thread sees rising ids.
template <typename Visit>
__device__ inline void sweep_logits(const float *logits, int count, Visit visit) {
  constexpr int IN_FLIGHT = 7, APART = 4 * LOGITS_THREADS;
  for (int first = threadIdx.x * 4; first < count; first += IN_FLIGHT * APART) {
    float fours[IN_FLIGHT][4];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++)
      load_floats<4>(fours[i], logits + (first + i * APART < count ? first + i * APART : 0));
    UNROLL
    for (int i = 0; i < IN_FLIGHT * 4; i++) {
      const int token = first + i / 4 * APART + i % 4;
      if (token < count) visit(fours[i / 4][i % 4], token);
    }
  }
}

constexpr int SHARE_THREADS = 256, SHARE_EACH = 16, SHARE_TOKENS = SHARE_EACH * SHARE_THREADS;

// A thread's part of SHARE_TOKENS logits, in rising order from token `first`.
struct Share {
  int first;
  float logits[SHARE_EACH];

  __device__ Share(const float *row, int first_token, int vocabulary) : first(first_token) {
    UNROLL
    for (int i = 0; i < SHARE_EACH; i += 4)
      load_floats<4>(logits + i, row + (token(i) < vocabulary ? token(i) : 0));
  }
  __device__ int token(int i) const { return first + i / 4 * 4 * SHARE_THREADS + i % 4; }
  __device__ void inspect(Argmax &argmax, const Sample &op) const {
    UNROLL
    for (int i = 0; i < SHARE_EACH; i++) argmax.see(logits[i], token(i), op.sampleable, op.vocabulary);
  }
};

// What a draw needs of a row besides its logits.
struct Draw {
  Sampling sampling;
  uint64_t key;
  float best, per_logit;

  // Relative to the best token's.
  __device__ float mass(float logit) const { return fast_exp2((logit - best) * (per_logit * LOG2_E)); }
  __device__ float score(float logit, int token) const {
    return (logit - best) * per_logit + sampling_noise(key, token);
  }
  // A token's noise is at most -log(uniform), so one whose mass is no more than this times its uniform loses
  // to the best token. That shows for nearly all of them, without a logarithm.
  __device__ float weight_to_beat(int best_token) const { return 0.99F * expf(score(best, best_token)); }
};
