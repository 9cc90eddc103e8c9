// How a token is sampled from logits, the same on every back end. In order, over the sampleable ids:
//   1. repetition penalty, once for each distinct token of the sequence: a negative true logit is multiplied
//      by it, any other divided. Then a generated token loses the presence penalty, and the frequency penalty
//      for each time that it was generated. Then each listed token gains its bias. A token outside the
//      sequence's mask is banned;
//   2. with temperature 0, the largest logit wins, and the lowest id among equals;
//   3. otherwise logits are divided by the temperature and cut by top-k (ties survive), by top-p over the
//      survivors (the token that crosses p stays, with its ties), and by min-p;
//   4. the survivor with the largest (logit - largest logit) / temperature + sampling_noise wins, which draws
//      from their softmax without a cumulative sum.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SAMPLING_FUNCTION static inline __host__ __device__
#else
#define SAMPLING_FUNCTION static inline
#endif

// The engine turns a temperature below this into 0.
#define SAMPLING_MIN_TEMPERATURE 1e-6F

// It has no padding, and compares as bytes.
typedef struct {
  uint64_t seed;
  float temperature;                          // 0 is greedy
  float top_p;                                // 1 is off
  float min_p;                                // 0 is off
  float repetition_penalty;                   // 1 is off
  int32_t top_k;                              // 0, or the sampleable count and above, is off
  float presence_penalty, frequency_penalty;  // 0 is off
  int32_t first_generated;                    // the position from which those two count tokens
  int16_t bias_count;                         // in BatchSequence.biases
  int16_t masked;                             // 1 if BatchSequence.mask holds
  int32_t first_bias;                         // 0; a back end may use it in its own copy
} Sampling;

typedef struct {
  int32_t token;
  float bias;
} TokenBias;

// The lowest float. As a bias it makes any logit that, and such a token is never sampled.
#define SAMPLING_BANNED (-0x1.FFFFFEp127F)

SAMPLING_FUNCTION bool sampling_penalizes(const Sampling *sampling) {
  return sampling->repetition_penalty != 1 || sampling->presence_penalty != 0 ||
         sampling->frequency_penalty != 0;
}

// Whether step 1 has anything to do.
SAMPLING_FUNCTION bool sampling_adjusts(const Sampling *sampling) {
  return sampling_penalizes(sampling) || sampling->bias_count > 0 || sampling->masked;
}

// A mask has a bit for each id of the vocabulary, and fills whole TokenBiases.
SAMPLING_FUNCTION int mask_words(int vocabulary) { return (vocabulary + 63) / 64 * 2; }
SAMPLING_FUNCTION bool mask_allows(const uint32_t *mask, int token) {
  return mask[token / 32] >> token % 32 & 1;
}

SAMPLING_FUNCTION float sampling_finite(float logit) {
  return fminf(fmaxf(logit, SAMPLING_BANNED), -SAMPLING_BANNED);
}

// For a token of the sequence that was generated so many `times`. Its true logit is logit + offset.
SAMPLING_FUNCTION float sampling_penalized(const Sampling *sampling, float logit, float offset, int times) {
  const float whole = logit + offset, penalty = sampling->repetition_penalty;
  if (penalty != 1) logit = (whole < 0 ? whole * penalty : whole / penalty) - offset;
  if (times > 0) logit -= sampling->presence_penalty + (float)times * sampling->frequency_penalty;
  return sampling_finite(logit);
}

SAMPLING_FUNCTION uint64_t sampling_mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

// `position` is that of the row whose logits are sampled. No state is kept, so batching changes no draw.
SAMPLING_FUNCTION uint64_t sampling_key(uint64_t seed, int position) {
  return sampling_mix(sampling_mix(seed) + (uint64_t)position + 1);
}

// In (0, 1). The smaller it is, the larger the token's noise.
SAMPLING_FUNCTION float sampling_uniform(uint64_t key, int token) {
  const uint32_t bits = (uint32_t)(sampling_mix(key + 0x9E3779B97F4A7C15ULL * (uint64_t)token) >> 32);
  return fminf(((float)bits + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

// A standard Gumbel variate. Winners come from uniforms near 0, where a float is finest.
SAMPLING_FUNCTION float sampling_noise(uint64_t key, int token) {
  return -logf(-log1pf(-sampling_uniform(key, token)));
}
