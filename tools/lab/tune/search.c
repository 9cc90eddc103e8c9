#include "tools/lab/tune/search.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "kernels/batch.h"

enum { FINALISTS = 4, QUICK_ROUNDS = 3, ROUNDS = 5, LAST_ROUNDS = 9 };

// Attention's winners seldom hold at other lengths, and then narrow the range of all the others.
static const double LEAST_GAIN = 0.003, LEAST_ATTENTION_GAIN = 0.02;

static const Candidate *sweep_extreme(const OpSweep *sweep, double sign) {
  const Candidate *found = sweep->candidates;
  for (const Candidate *other = found; other < sweep->candidates + sweep->count; other++) {
    if (other->result == RESULT_RIGHT && sign * other->seconds < sign * found->seconds) found = other;
  }
  return found;
}

const Candidate *sweep_best(const OpSweep *sweep) { return sweep_extreme(sweep, 1); }
const Candidate *sweep_worst(const OpSweep *sweep) { return sweep_extreme(sweep, -1); }

bool has_winners(const TunedStep *step) {
  for (TunedOp op = 0; op < TUNED_OPS; op++) {
    if (step->shapes[op].kernel != LAUNCH_DEFAULT) return true;
  }
  return false;
}

typedef struct {
  double holder, challenger;  // medians
  bool won;                   // by the challenger, beyond the noise
} Contest;

// Samples alternate, so that drifting clocks favour neither. To win, the challenger's samples must all lie
// below the holder's, but for one outlier on each side, and its median by LEAST_GAIN.
static bool contest(Contest *out, const Judge *judge, const TunedStep *holder, const TunedStep *challenger,
                    StepSize size, int rounds, Error *error) {
  double seconds[2][LAST_ROUNDS];
  for (int turn = 0; turn < 2 * rounds; turn++) {
    const int side = (turn + turn / 2) % 2;
    if (!judge->time(judge->context, side ? challenger : holder, size, &seconds[side][turn / 2], error))
      return false;
  }
  for (int side = 0; side < 2; side++) sort_numbers(seconds[side], rounds);
  *out = (Contest){seconds[0][rounds / 2], seconds[1][rounds / 2], false};
  out->won = seconds[1][rounds - 2] < seconds[0][1] && out->challenger < out->holder * (1 - LEAST_GAIN);
  return true;
}

// The default stays unnamed, so that it goes on following the size of the step.
static TunedStep with_candidate(const Search *search, const OpSweep *sweep, size_t index) {
  TunedStep step = search->winners;
  step.shapes[sweep->op] = index ? sweep->candidates[index].shape : (LaunchShape){0};
  return step;
}

static bool sweep_all(Search *search, OpSweep *sweep, const Judge *judge, Error *error) {
  for (size_t i = 0; i < sweep->count; i++) {
    if (search->proceed && !search->proceed(search->proceed_context, sweep, i))
      return FAIL(error, ERROR_CANCELLED, "tuning was cancelled");
    Candidate *candidate = &sweep->candidates[i];
    const TunedStep step = with_candidate(search, sweep, i);
    candidate->result =
        judge->check(judge->context, &step, sweep->op, search->size, &candidate->difference, error);
    if (candidate->result == RESULT_FAILED) return false;
    if (i == 0 && candidate->result != RESULT_RIGHT) {
      return FAIL(error, ERROR_NUMERIC, "the default for %s does not repeat its own finite results",
                  tuned_op_name(sweep->op));
    }
    if (candidate->result == RESULT_UNUSABLE) search->unusable = *error;
    if (candidate->result == RESULT_RIGHT &&
        !judge->time(judge->context, &step, search->size, &candidate->seconds, error))
      return false;
  }
  return true;
}

static bool is_finalist(const OpSweep *sweep, size_t index) {
  int faster = 0;
  for (const Candidate *other = sweep->candidates; other < sweep->candidates + sweep->count; other++)
    faster += other->result == RESULT_RIGHT && other->seconds < sweep->candidates[index].seconds;
  return index == 0 || (sweep->candidates[index].result == RESULT_RIGHT && faster < FINALISTS);
}

// Times the finalists beside today's other winners, and lets the fastest challenge the holder.
static bool challenge(Search *search, const OpSweep *sweep, const Judge *judge, Error *error) {
  TunedStep fastest = search->winners;
  double least = INFINITY;
  for (size_t i = 0; i < sweep->count; i++) {
    if (!is_finalist(sweep, i)) continue;
    const TunedStep step = with_candidate(search, sweep, i);
    double seconds = 0;
    if (!judge->time(judge->context, &step, search->size, &seconds, error)) return false;
    if (seconds < least) fastest = step;
    least = fmin(least, seconds);
  }
  if (launch_shapes_equal(&fastest.shapes[sweep->op], &search->winners.shapes[sweep->op])) return true;
  Contest result;
  if (!contest(&result, judge, &search->winners, &fastest, search->size, ROUNDS, error)) return false;
  const bool narrows = sweep->op == TUNED_ATTENTION && fastest.shapes[sweep->op].kernel != LAUNCH_DEFAULT;
  if (result.won && (!narrows || result.challenger < result.holder * (1 - LEAST_ATTENTION_GAIN)))
    search->winners = fastest;
  return true;
}

// Whether the winners are right together. Between them, these two ops' checks see every kernel's work.
static bool are_right(bool *right, const TunedStep *winners, const Judge *judge, StepSize size,
                      Error *error) {
  static const TunedOp ops[] = {TUNED_HEAD, TUNED_ATTENTION};
  *right = true;
  for (size_t i = 0; i < COUNT_OF(ops) && *right; i++) {
    double difference = 0;
    const Result result = judge->check(judge->context, winners, ops[i], size, &difference, error);
    if (result == RESULT_FAILED) return false;
    *right = result == RESULT_RIGHT;
  }
  return true;
}

// Whether they are right, and no slower than the defaults, in a step that they were not tuned for.
static bool hold_up(bool *hold, const TunedStep *winners, const Judge *judge, StepSize size, Error *error) {
  Contest result = {0};
  if (!are_right(hold, winners, judge, size, error) ||
      (*hold && !contest(&result, judge, NULL, winners, size, QUICK_ROUNDS, error)))
    return false;
  *hold = *hold && result.challenger <= result.holder;
  return true;
}

static bool confirm(Search *search, const Judge *judge, Error *error) {
  TunedStep *winners = &search->winners;
  Contest result;
  bool hold = false;
  if (!are_right(&hold, winners, judge, search->size, error) ||
      !contest(&result, judge, NULL, hold ? winners : NULL, search->size, LAST_ROUNDS, error))
    return false;
  hold = hold && result.won && has_winners(winners);
  for (TunedOp op = 0; op < TUNED_OPS && !hold; op++) winners->shapes[op] = (LaunchShape){0};
  search->default_seconds = result.holder;
  search->tuned_seconds = hold ? result.challenger : result.holder;
  return true;
}

// Halves the length down to a page, and doubles it up to the most. Holding at the last length lifts the
// limit.
static bool widen_tokens(Search *search, const Judge *judge, Error *error) {
  const TunedStep anywhere = search->winners;
  StepSize size = search->size;
  int least = size.longest, most = size.longest;
  for (bool hold = has_winners(&anywhere); hold && least > PAGE_TOKENS;) {
    size.longest = max_int(least / 2, PAGE_TOKENS);
    if (!hold_up(&hold, &anywhere, judge, size, error)) return false;
    if (hold) least = size.longest;
  }
  for (bool hold = has_winners(&anywhere); hold && most < search->most_tokens;) {
    size.longest = min_int(2 * most, search->most_tokens);
    if (!hold_up(&hold, &anywhere, judge, size, error)) return false;
    if (hold) most = size.longest;
  }
  search->winners.min_tokens =
      least > PAGE_TOKENS ? least - PAGE_TOKENS + 1 : 0;  // a timing moves through a page
  search->winners.max_tokens = most < search->most_tokens ? most : 0;
  return true;
}

// Steps down by eighths, which meets the sizes at which tiles are full and the defaults at their best.
static bool widen_rows(Search *search, const Judge *judge, Error *error) {
  const int stride = max_int(search->size.rows / 8, 1);
  for (bool hold = has_winners(&search->winners); hold && search->winners.min_rows > search->least_rows;) {
    TunedStep wider = search->winners;
    const int rows = wider.min_rows = max_int(wider.min_rows - stride, search->least_rows);
    const StepSize size =
        wider.decodes ? (StepSize){rows, rows, search->size.longest} : (StepSize){rows, 1, rows};
    if (!hold_up(&hold, &wider, judge, size, error)) return false;
    if (hold) search->winners = wider;
  }
  return true;
}

bool search_run(Search *search, const Judge *judge, Error *error) {
  search->winners.decodes = search->size.rows == search->size.sequences;
  search->winners.min_rows = search->winners.max_rows = search->size.rows;
  search->winners.tokens = search->size.longest;
  search->winners.min_tokens = search->winners.max_tokens = 0;
  for (OpSweep *sweep = search->sweeps; sweep < search->sweeps + search->sweep_count; sweep++) {
    if (!sweep_all(search, sweep, judge, error) || !challenge(search, sweep, judge, error)) return false;
  }
  // Later winners may have changed what suits an earlier op.
  for (size_t i = 0; i + 1 < search->sweep_count; i++) {
    if (!challenge(search, &search->sweeps[i], judge, error)) return false;
  }
  if (!confirm(search, judge, error) || !widen_rows(search, judge, error)) return false;
  if (search->winners.decodes) return widen_tokens(search, judge, error);
  // A prompt's GEMMs do not depend on what is cached before it, but its attention does.
  if (search->winners.shapes[TUNED_ATTENTION].kernel != LAUNCH_DEFAULT)
    search->winners.max_tokens = search->size.rows;
  return true;
}
