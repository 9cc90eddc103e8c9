// Log-probabilities, ranks and the likeliest tokens. One block an output, and one pass unless more is asked
// for.
#include "kernels/cuda/sample/logits.cuh"

__global__ void __launch_bounds__(LOGITS_THREADS) score_kernel(const Sample op) {
  pdl_launch_dependents();
  pdl_wait();
  const StepOutput output = op.step.outputs[op.first_output + blockIdx.x];
  const int scored =
      output.target == TARGET_SAMPLE ? op.sampled[op.step.rows[output.row].slot] : output.target;
  float *logits = op.logits + size_t(blockIdx.x) * op.stride;
  const float scored_logit = logits[scored];

  // `total` is relative to `base`, which moves up only when a logit is far above it, to keep the sum finite.
  float base = scored_logit, total = 0;
  int above = 0;
  FiniteCheck check;
  sweep_logits(logits, op.vocabulary, [&](float logit, int) {
    if (logit - base > 32) total *= fast_exp2((base - logit) * LOG2_E), base = logit;
    total += fast_exp2((logit - base) * LOG2_E);
    above += logit > scored_logit;
    check.see(logit);
  });
  const float top = reduce_block(base, -INFINITY, Max{});
  const float log_total = logf(reduce_block(total * fast_exp2((base - top) * LOG2_E)));
  const auto logprob = [&](float logit) { return fminf(logit - top - log_total, 0); };
  const int rank = 1 + reduce_block(above);
  const bool finite = check.passed_in_block();
  if (threadIdx.x == 0)
    op.results[output.result] = {finite ? scored : TOKEN_NOT_FINITE, logprob(scored_logit), rank};

  Best previous = {INFINITY, -1};
  for (int place = 0; finite && place < op.step.shape.top_count; place++) {
    Best best;
    sweep_logits(logits, op.vocabulary, [&](float logit, int token) {
      if (logit < previous.value || (logit == previous.value && token > previous.token))
        best.offer_next(logit, token);
    });
    previous = best.of_block();
    if (threadIdx.x == 0)
      op.tops[size_t(output.result) * MAX_TOP_TOKENS + place] = {previous.token, logprob(previous.value)};
  }
  for (int token = threadIdx.x; op.normalizes && token < op.vocabulary; token += LOGITS_THREADS)
    logits[token] = logprob(logits[token]);
}

void score_tokens(Stream &stream, const Sample &op) {
  launch(stream, score_kernel, {dim3(op.outputs), LOGITS_THREADS}, op);
}
