// STAGE_SAMPLE, as kernels/sampling.h defines it, without sorting: a cut is found by bisecting on the logit.
#pragma once

#include "kernels/cpu/ops/row_ops.h"

static bool all_finite(const float *values, int count) {
  Ints most = {0};
  for (int i = 0; i < count; i += LANES)
    most = ints_max(most, (Ints)vec_abs(vec_load_some(values + i, count - i, 0)));
  return vec_sum(vec_from_ints(most > (Ints)vec_all(FLT_MAX))) == 0;
}

// The total weight of the logits from `least` up. Without `weights`, each counts 1.
INLINE float weight_from(const float *logits, const float *weights, int count, float least) {
  Vec sums[4] = {0};
  for (int first = 0; first < count; first += 4 * LANES) {
    UNROLL
    for (int j = 0; j < 4; j++) {
      const int i = first + j * LANES;
      const Vec weight = weights ? vec_load_some(weights + i, count - i, 0) : vec_all(1);
      sums[j] += (Vec)((vec_load_some(logits + i, count - i, NAN) >= least) & (Ints)weight);
    }
  }
  return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Floats in the order of their keys.
static float float_of_key(uint32_t key) {
  const uint32_t bits = key >> 31 ? key & INT32_MAX : ~key;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The largest logit from which the weight reaches `goal`.
INLINE float cut_for(const float *logits, const float *weights, int count, float goal) {
  uint32_t key = 0;
  for (uint32_t bit = 1U << 31; bit; bit >>= 1) {
    const float least = float_of_key(key | bit);
    if ((isnan(least) && signbit(least)) || weight_from(logits, weights, count, least) >= goal) key |= bit;
  }
  return float_of_key(key);
}

static int first_equal(const float *logits, int count, float value) {
  int token = 0;
  while (token + GROUP < count && row_largest(logits + token, GROUP) < value) token += GROUP;
  while (token < count - 1 && logits[token] != value) token++;
  return token;
}

// Lists the logits from `least` up, and returns their number.
static int gather_from(float *list, const float *logits, int count, float least) {
  int listed = 0;
  for (int first = 0; first < count; first += GROUP) {
    const int size = min_int(GROUP, count - first);
    if (row_largest(logits + first, size) < least) continue;
    for (int token = first; token < first + size; token++) {
      list[listed] = logits[token];
      listed += logits[token] >= least;
    }
  }
  return listed;
}

// The k-th largest logit. It is no less than the k-th largest of the groups' largest, and few reach that.
static float cut_top_k(const float *logits, int count, int top_k, float *list) {
  const int groups = count / GROUP;
  for (int i = 0; i < groups; i++) list[i] = row_largest(logits + (size_t)i * GROUP, GROUP);
  const float bound = top_k <= groups ? cut_for(list, NULL, groups, (float)top_k) : -INFINITY;
  return cut_for(list, NULL, gather_from(list, logits, count, bound), (float)top_k);
}

// The least logit that survives the cuts. `scratch` is [count].
static float least_kept(const float *logits, int count, float largest, const Sampling *sampling,
                        float *scratch) {
  const float temperature = sampling->temperature, top_p = sampling->top_p;
  const bool cuts_k = sampling->top_k > 0 && sampling->top_k < count;
  float least = cuts_k ? cut_top_k(logits, count, sampling->top_k, scratch) : -INFINITY;
  if (top_p < 1) {
    float total = cuts_k ? 0 : row_exp(NULL, logits, count, largest, 1 / temperature);
    // All the tokens below this together weigh less than half of what top-p drops.
    if (!cuts_k) least = largest + temperature * logf((1 - top_p) * total / 2 / (float)count);
    const int listed = gather_from(scratch, logits, count, least);
    if (listed <= count / 2) {  // the list leaves room for its weights
      logits = scratch;
      count = listed;
      scratch += listed;
    }
    row_exp(scratch, logits, count, largest, 1 / temperature);
    if (cuts_k) total = weight_from(logits, scratch, count, least);
    least = fmaxf(least, cut_for(logits, scratch, count, fmaxf(top_p * total, FLT_MIN)));
  }
  return sampling->min_p > 0 ? fmaxf(least, largest + temperature * logf(sampling->min_p)) : least;
}

// `scratch` is [count].
static int sample(const float *logits, float *scratch, int count, const Sampling *sampling, int position) {
  const float largest = row_largest(logits, count), temperature = sampling->temperature;
  int winner = first_equal(logits, count, largest);
  if (temperature == 0) return winner;
  const float least = least_kept(logits, count, largest, sampling, scratch);

  // A token's noise is under -log(its uniform), so most are ruled out without taking a logarithm.
  const uint64_t key = sampling_key(sampling->seed, position);
  float best = sampling_noise(key, winner), reach = 1.01F * expf(-best), weights[GROUP];
  for (int first = 0; first < count; first += GROUP) {
    const int size = min_int(GROUP, count - first);
    if (row_largest(logits + first, size) < least) continue;
    row_exp(weights, logits + first, size, largest, 1 / temperature);
    for (int token = first; token < first + size; token++) {
      if (logits[token] < least || sampling_uniform(key, token) > weights[token - first] * reach) continue;
      const float draw = (logits[token] - largest) / temperature + sampling_noise(key, token);
      if (draw < best || (draw == best && token > winner)) continue;
      winner = token;
      best = draw;
      reach = 1.01F * expf(-best);
    }
  }
  return winner;
}

// What levelling took out of every logit of the row.
static float logit_offset(const Pass *pass, int index) {
  const Stage *stage = pass->stage;
  if (!stage->level.shift) return 0;
  const float *x = pass_row(pass, BUFFER_RESIDUAL, index);
  const int width = pass->shape.width;
  const RowMoments moments = norm_moments(x, width, &stage->norm);
  Vec sum = {0};
  for (int i = 0; i < width; i += LANES)
    sum = vec_fma(normed_at(x, i, width, &stage->norm, moments),
                  vec_load_some(stage->level.shift + i, width - i, 0), sum);
  return vec_sum(sum);
}

// `times` is scratch [vocabulary]. Each value comes from the untouched logit, so a repeated token is
// penalised once.
static void penalize(float *out, const float *logits, float *times, const Pass *pass, int index) {
  const Place place = pass_place(pass, index);
  const Sampling *sampling = &place.sequence->sampling;
  const float offset = logit_offset(pass, index);
  for (int i = 0; i <= place.position; i++) times[*cached_token(pass, place.sequence, i)] = 0;
  for (int i = sampling->first_generated; i <= place.position; i++)
    times[*cached_token(pass, place.sequence, i)]++;
  for (int i = 0; i <= place.position; i++) {
    const int32_t token = *cached_token(pass, place.sequence, i);
    out[token] = sampling_penalized(sampling, logits[token], offset, (int)times[token]);
  }
}

static void apply_mask(float *logits, const uint32_t *mask, int count) {
  for (int first = 0; first < count; first += 32) {
    const int size = min_int(32, count - first);
    const uint32_t word = mask[first / 32];
    for (int i = 0; word == 0 && i < size; i++) logits[first + i] = SAMPLING_BANNED;
    for (uint32_t rest = word ? ~word : 0; rest && __builtin_ctz(rest) < size; rest &= rest - 1)
      logits[first + __builtin_ctz(rest)] = SAMPLING_BANNED;
  }
}

static int sample_token(const Pass *pass, int index, const float *logits, float *scratch) {
  const Place place = pass_place(pass, index);
  const Sampling *sampling = &place.sequence->sampling;
  if (sampling_adjusts(sampling)) {
    float *adjusted = scratch + plan_logits_stride(&pass->shape);
    memcpy(adjusted, logits, pass->shape.vocabulary * sizeof *adjusted);
    if (sampling_penalizes(sampling)) penalize(adjusted, logits, scratch, pass, index);
    for (int i = 0; i < sampling->bias_count; i++) {
      const TokenBias listed = place.sequence->biases[i];
      adjusted[listed.token] = sampling_finite(adjusted[listed.token] + listed.bias);
    }
    if (sampling->masked)
      apply_mask(adjusted, batch_mask(place.sequence, place.position, pass->shape.vocabulary),
                 pass->shape.sampleable);
    logits = adjusted;
  }
  return sample(logits, scratch, pass->shape.sampleable, sampling, place.position);
}

// Leaves logits in place of log-probabilities.
static void list_tops(TopToken *tops, int top_count, const float *logits, int count) {
  for (int i = 0; i < top_count; i++) tops[i] = (TopToken){0, -INFINITY};
  for (int token = 0; top_count > 0 && token < count; token++) {
    if (logits[token] <= tops[top_count - 1].logprob) continue;
    int at = top_count - 1;
    for (; at > 0 && logits[token] > tops[at - 1].logprob; at--) tops[at] = tops[at - 1];
    tops[at] = (TopToken){token, logits[token]};
  }
}

static void score_output(const Pass *pass, size_t output, const float *logits) {
  const Batch *batch = pass->batch;
  const int count = pass->shape.vocabulary;
  const float largest = row_largest(logits, count),
              log_total = logf(row_exp(NULL, logits, count, largest, 1));
  TokenResult *result = &pass->results[output];
  result->logprob = logits[result->token] - largest - log_total;
  result->rank = 1 + (int)weight_from(logits, NULL, count, nextafterf(logits[result->token], INFINITY));
  TopToken *tops = pass->tops + output * batch->top_count;
  list_tops(tops, batch->top_count, logits, count);
  for (int i = 0; i < batch->top_count; i++) tops[i].logprob = tops[i].logprob - largest - log_total;
  for (int i = 0; batch->distributions && i < count; i += LANES)
    vec_store_some(batch->distributions + output * count + i, count - i,
                   vec_load_some(logits + i, count - i, 0) - largest - log_total);
}

static void sample_output(void *context, int index, int worker) {
  const Pass *pass = context;
  const size_t output = (size_t)pass->first_output + index;
  const float *logits = pass_row(pass, BUFFER_LOGITS, index);
  const int32_t target = pass->batch->outputs[output].target;
  int32_t token = all_finite(logits, pass->shape.vocabulary) ? target : TOKEN_NOT_FINITE;
  if (token == TARGET_SAMPLE)
    token = sample_token(pass, index, logits, pass->scratch + worker * pass->scratch_floats);
  const BatchSequence *sequence = pass_place(pass, index).sequence;
  if (target == TARGET_SAMPLE && !sequence->drafts) pass->sampled[sequence->slot] = token;
  pass->results[output] = (TokenResult){.token = token};
  if (token != TOKEN_NOT_FINITE && pass->batch->scored) score_output(pass, output, logits);
}
