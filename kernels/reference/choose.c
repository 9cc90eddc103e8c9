// Choosing a token the obvious way: by sorting.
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

void reference_penalize(double *out, const Reference *reference, const Stage *stage, const Batch *batch,
                        int output) {
  const double *logits = reference_row(reference, stage, BUFFER_LOGITS, output);
  const RowPlace place = reference_place(batch, batch->outputs[output].row);
  const double penalty = place.sequence->sampling.repetition_penalty;
  const double offset = penalty == 1 ? 0 : logit_offset(reference, stage, batch->outputs[output].row);
  for (int i = 0; i < reference->shape.choosable; i++) out[i] = logits[i] + offset;
  for (int i = 0; penalty != 1 && i <= place.position; i++) {
    const int token =
        reference->page_tokens[place.sequence->pages[i / PAGE_TOKENS] * PAGE_TOKENS + i % PAGE_TOKENS];
    const double logit = logits[token] + offset;
    if (token < reference->shape.choosable) out[token] = logit < 0 ? logit * penalty : logit / penalty;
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

int reference_choose(const double *logits, int count, double least, const Sampling *sampling, int position) {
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
