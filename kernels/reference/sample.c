// Sampling a token the obvious way: by sorting.
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/reference.h"

double reference_log_sum_exp(const double *logits, int count) {
  double largest = -INFINITY, sum = 0;
  for (int i = 0; i < count; i++) largest = fmax(largest, logits[i]);
  for (int i = 0; i < count; i++) sum += exp(logits[i] - largest);
  return largest + log(sum);
}

// What levelling took out of every logit of this row.
static double logit_offset(const Reference *reference, const Stage *stage, int row) {
  if (!stage->level.shift) return 0;
  const double *x = reference_row(reference, stage, BUFFER_RESIDUAL, row);
  const Moments moments = reference_norm_moments(&stage->norm, x, reference->shape.width);
  double sum = 0;
  for (int i = 0; i < reference->shape.width; i++)
    sum += reference_normed(&stage->norm, moments, x, i) * stage->level.shift[i];
  return sum;
}

static int token_at(const Reference *reference, const BatchSequence *sequence, int position) {
  return reference
      ->page_tokens[sequence->pages[position / PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS];
}

void reference_penalize(double *out, const Reference *reference, const Stage *stage, const Batch *batch,
                        int output) {
  const double *logits = reference_row(reference, stage, BUFFER_LOGITS, output);
  const RowPlace place = reference_place(batch, batch->outputs[output].row);
  const Sampling *sampling = &place.sequence->sampling;
  const int count = reference->shape.sampleable;
  const double penalty = sampling->repetition_penalty;
  const double offset = penalty == 1 ? 0 : logit_offset(reference, stage, batch->outputs[output].row);
  for (int i = 0; i < count; i++) out[i] = logits[i] + offset;
  for (int i = 0; sampling_penalizes(sampling) && i <= place.position; i++) {
    const int token = token_at(reference, place.sequence, i);
    if (token >= count) continue;
    int times = 0;
    for (int j = sampling->first_generated; j <= place.position; j++)
      times += token_at(reference, place.sequence, j) == token;
    const double logit = logits[token] + offset;
    out[token] = logit < 0 ? logit * penalty : logit / penalty;
    if (times > 0) out[token] -= sampling->presence_penalty + (double)times * sampling->frequency_penalty;
  }
  for (int i = 0; i < sampling->bias_count; i++) {
    const TokenBias listed = place.sequence->biases[i];
    if (listed.token < count) out[listed.token] += listed.bias;
  }
  if (!sampling->masked) return;
  const uint32_t *mask = batch_mask(place.sequence, place.position, reference->shape.vocabulary);
  for (int i = 0; i < count; i++) {
    if (!mask_allows(mask, i)) out[i] = SAMPLING_BANNED;
  }
}

static int descending(const void *a, const void *b) {
  const double x = *(const double *)a, y = *(const double *)b;
  return (x < y) - (x > y);
}

double reference_cut(const double *logits, int count, const Sampling *sampling, double *scratch) {
  if (sampling->temperature == 0 || (sampling->top_k == 0 && sampling->top_p >= 1 && sampling->min_p == 0))
    return -INFINITY;
  double *sorted = memcpy(scratch, logits, count * sizeof *logits);
  qsort(sorted, count, sizeof *sorted, descending);
  int kept = sampling->top_k > 0 && sampling->top_k < count ? sampling->top_k : count;
  while (kept < count && sorted[kept] == sorted[kept - 1]) kept++;

  double total = 0, mass = 0;
  for (int i = 0; i < kept; i++) total += exp((sorted[i] - sorted[0]) / sampling->temperature);
  for (int i = 0; sampling->top_p < 1 && i < kept; i++) {
    mass += exp((sorted[i] - sorted[0]) / sampling->temperature);
    if (mass >= sampling->top_p * total) kept = i + 1;
  }
  return fmax(sorted[kept - 1], sorted[0] + sampling->temperature * log((double)sampling->min_p));
}

double reference_draw(const double *logits, int token, const Sampling *sampling, int position) {
  if (sampling->temperature == 0) return logits[token];
  return logits[token] / sampling->temperature +
         sampling_noise(sampling_key(sampling->seed, position), token);
}

int reference_sample(const double *logits, int count, double least, const Sampling *sampling, int position) {
  int winner = -1;
  double best = -INFINITY;
  for (int token = 0; token < count; token++) {
    if (logits[token] < least) continue;
    const double draw = reference_draw(logits, token, sampling, position);
    if (draw > best) {
      best = draw;
      winner = token;
    }
  }
  return winner;
}
