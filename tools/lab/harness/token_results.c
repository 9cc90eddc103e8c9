// Judges STAGE_SAMPLE. Where the logits are exact, so are tokens, ranks and the order of ties. Where they are
// not, an answer passes if some logits within the tolerance would give it.
#include <stdlib.h>

#include "tools/lab/harness/oracle.h"

typedef struct {
  const Oracle *oracle;
  const Stage *stage;
  const ScriptStep *step;
  int index;
  const double *logits;  // [vocabulary]
  double slack;          // the most that any of them may be off
  double *scratch;       // [2, vocabulary]
  Verdict verdict;
  bool passed;
} OutputCheck;

// The cut with top-p and min-p moved by f32's error: `direction` 1 keeps fewer tokens, and -1 more.
static double nudged_cut(const OutputCheck *output, const double *logits, Sampling sampling,
                         float direction) {
  const PlanShape *shape = &output->oracle->plan.shape;
  if (sampling.top_p < 1) sampling.top_p *= 1 - direction * 1e-4F;
  if (sampling.min_p < 1) sampling.min_p *= 1 + direction * 1e-4F;
  return reference_cut(logits, shape->sampleable, &sampling, output->scratch + shape->vocabulary);
}

static bool check_sampled(OutputCheck *output, int token) {
  const Batch *batch = &output->step->batch;
  const int count = output->oracle->plan.shape.sampleable, row = batch->outputs[output->index].row;
  const RowPlace place = reference_place(batch, row);
  const Sampling *sampling = &place.sequence->sampling;
  if (token < 0 || token >= count) return WRONG(&output->verdict, "token %d is not choosable", token);
  if (sampling->masked && !mask_allows(place.sequence->mask, token))
    return WRONG(&output->verdict, "token %d is outside the mask", token);
  double *logits = output->scratch, slack = 2 * output->slack;
  reference_penalize(logits, &output->oracle->values, output->stage, batch, output->index);
  if (sampling->repetition_penalty != 1) {
    slack += tolerance_of(oracle_offset_noise(output->oracle, output->stage, row)) +
             0x1p-21 * (1 + fabs(logits[token]));
    slack *= fmaxf(sampling->repetition_penalty, 1 / sampling->repetition_penalty);
  }
  // Each term is rounded to f32 as it is added.
  if (sampling->presence_penalty != 0 || sampling->frequency_penalty != 0 || sampling->bias_count)
    slack += 0x1p-21 * (128 + fmin(fabs(logits[token]), 1e6));
  const double least = nudged_cut(output, logits, *sampling, -1) - slack;
  if (logits[token] < least)
    return WRONG(&output->verdict, "token %d has logit %.9g, below the cut at %.9g", token, logits[token],
                 least);

  const int wanted = reference_sample(logits, count, nudged_cut(output, logits, *sampling, 1) + slack,
                                      sampling, place.position);
  if (wanted < 0 || token == wanted) return true;
  const double margin = sampling->temperature == 0 ? slack : slack / sampling->temperature + 1e-4;
  const double lead = reference_draw(logits, wanted, sampling, place.position) -
                      reference_draw(logits, token, sampling, place.position);
  return lead < margin ||
         WRONG(&output->verdict,
               "chose %d, but %d leads it by %.3g (temperature %g, top-k %d, top-p %g, min-p %g, penalty %g)",
               token, wanted, lead, sampling->temperature, sampling->top_k, sampling->top_p, sampling->min_p,
               sampling->repetition_penalty);
}

// Whether `token` can have `ahead` tokens before it. Lower ids among its equals count if `ordered`.
static bool can_follow(const OutputCheck *output, int token, int ahead, bool ordered) {
  int surely = 0, possibly = 0;
  for (int i = 0; i < output->oracle->plan.shape.vocabulary; i++) {
    const double lead = output->logits[i] - output->logits[token];
    const bool tied_ahead = ordered && output->slack == 0 && lead == 0 && i < token;
    surely += lead > 2 * output->slack || tied_ahead;
    possibly += (i != token && lead > -2 * output->slack) || tied_ahead;
  }
  return surely <= ahead && ahead <= possibly;
}

static bool check_logprob(OutputCheck *output, const char *what, int token, float got, double total) {
  const double wanted = output->logits[token] - total;
  // The CPU sums 32 terms at a time in f32.
  const double summing = output->oracle->is_gpu ? 4 * sqrt(output->oracle->plan.shape.vocabulary) : 32;
  const double tolerance = 2 * output->slack + 0x1p-24 * (4 * fabs(total) + 4 * fabs(wanted) + summing);
  return is_close(&output->verdict, got, wanted, tolerance) ||
         WRONG(&output->verdict, "%s of token %d is %.9g, not %.9g +- %.2g", what, token, got, wanted,
               tolerance);
}

static bool check_scores(OutputCheck *output, TokenResult result) {
  const Batch *batch = &output->step->batch;
  const int count = output->oracle->plan.shape.vocabulary;
  const double total = reference_log_sum_exp(output->logits, count);
  if (!check_logprob(output, "logprob", result.token, result.logprob, total)) return false;
  if (!can_follow(output, result.token, result.rank - 1, false))
    return WRONG(&output->verdict, "token %d cannot have rank %d", result.token, result.rank);
  const TopToken *tops = output->step->tops + (size_t)output->index * batch->top_count;
  for (int i = 0; i < batch->top_count; i++) {
    const int token = tops[i].token;
    bool fits = token >= 0 && token < count && can_follow(output, token, i, true);
    for (int j = 0; j < i; j++) fits = fits && tops[j].token != token && tops[j].logprob >= tops[i].logprob;
    if (!fits) return WRONG(&output->verdict, "top %d cannot be token %d", i, token);
    if (!check_logprob(output, "top logprob", token, tops[i].logprob, total)) return false;
  }
  for (int i = 0; batch->distributions && i < count; i++)
    if (!check_logprob(output, "distribution", i, batch->distributions[(size_t)output->index * count + i],
                       total))
      return false;
  return true;
}

static bool check_output(OutputCheck *output) {
  const TokenResult result = output->step->results[output->index];
  const int target = output->step->outputs[output->index].target;
  const double *noise = reference_row(&output->oracle->noise, output->stage, BUFFER_LOGITS, output->index);
  double most = 0;
  for (int i = 0; i < output->oracle->plan.shape.vocabulary; i++) {
    if (!isfinite(output->logits[i]))
      return result.token == TOKEN_NOT_FINITE ||
             WRONG(&output->verdict, "token %d, though logit %d is %g", result.token, i, output->logits[i]);
    if (noise[i] > most) most = noise[i];
  }
  output->slack = tolerance_of(most);
  if (target != TARGET_SAMPLE && result.token != target)
    return WRONG(&output->verdict, "token %d, not the target %d", result.token, target);
  if (target == TARGET_SAMPLE && !check_sampled(output, result.token)) return false;
  return !output->step->batch.scored || check_scores(output, result);
}

static void judge(void *context, int index, int worker) {
  (void)worker;
  OutputCheck *output = (OutputCheck *)context + index;
  output->scratch = must_allocate(output->oracle->plan.shape.vocabulary, 2 * sizeof(double));
  output->passed = check_output(output);
  free(output->scratch);
}

bool check_token_results(Verdict *verdict, const Oracle *oracle, const ScriptStep *step) {
  const Stage *stage = &oracle->plan.stages[oracle->plan.count - 1];
  const int count = step->batch.output_count;
  OutputCheck *outputs = must_allocate(count, sizeof *outputs);
  for (int i = 0; i < count; i++)
    outputs[i] = (OutputCheck){oracle, stage, step, i,
                               .logits = reference_row(&oracle->values, stage, BUFFER_LOGITS, i)};
  pool_run(oracle->values.pool, count, judge, outputs);
  bool passed = true;
  for (int i = 0; passed && i < count; i++) {
    passed = outputs[i].passed || WRONG(verdict, "output %d: %.200s", i, outputs[i].verdict.message);
    verdict->worst = fmax(verdict->worst, outputs[i].verdict.worst);
    if (step->outputs[i].target == TARGET_SAMPLE)
      oracle->values.sampled[step->sequences[step->outputs[i].sequence].slot] = step->results[i].token;
  }
  free(outputs);
  return passed;
}
