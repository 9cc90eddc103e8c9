// Choosing the next token on the device, as kernels/sampling.h defines. One block an output. Nothing is
// sorted: each cut is a threshold found by radix selection, in integers, so no result depends on the order of
// threads.
#include "kernels/cuda/logits.cuh"

__device__ inline void report_choice(const Choose &op, StepOutput &output, StepRow &row, int token) {
  op.chosen[row.slot] = max(token, 0);
  op.outcomes[output.result].token = token;
  if (!op.step.shape.advances) return;
  advance(row, output, op.max_rows);
  op.step.rows[output.row] = row;
  op.step.outputs[op.first_output + blockIdx.x] = output;
}

__global__ void __launch_bounds__(LOGITS_THREADS) greedy_kernel(const Choose op) {
  start_next_kernel();
  StepOutput output = op.step.outputs[op.first_output + blockIdx.x];
  StepRow row = op.step.rows[output.row];
  wait_for_inputs();
  if (output.target != TARGET_CHOOSE) return;
  const float *logits = op.logits + size_t(blockIdx.x) * op.stride;
  Best best;
  FiniteCheck check;
  sweep_logits(logits, op.choosable,
               [&](float logit, int token) { best.offer_next(logit, token), check.see(logit); });
  for (int token = op.choosable + threadIdx.x; token < op.vocabulary; token += LOGITS_THREADS)
    check.see(logits[token]);
  const int token = best.of_block().token;
  const bool finite = check.passed_in_block();
  if (threadIdx.x == 0) report_choice(op, output, row, finite ? token : TOKEN_NOT_FINITE);
}

// What the levelled head leaves out of every logit of this row.
__device__ inline float logit_offset(const Choose &op, int row) {
  if (!op.shift) return 0;
  const float *x = op.residual + size_t(row) * op.width;
  const auto sum_of = [&](auto term) {
    float sum = 0;
    for (int i = threadIdx.x; i < op.width; i += LOGITS_THREADS) sum += term(i);
    return reduce_block(sum);
  };
  const float mean = sum_of([&](int i) { return x[i]; }) / op.width;
  const float variance = sum_of([&](int i) { return (x[i] - mean) * (x[i] - mean); }) / op.width;
  const float inverse_deviation = rsqrtf(variance + op.norm.epsilon);
  return sum_of([&](int i) {
    return ((x[i] - mean) * inverse_deviation * op.norm.gain[i] + (op.norm.bias ? op.norm.bias[i] : 0)) *
           op.shift[i];
  });
}

constexpr int RADIX_BINS = 2 * LOGITS_THREADS, MAX_CANDIDATES = 2048;

// A logit's distance below the best as an integer. Unlike a float's bits it spreads evenly over the bins.
struct Distance {
  float best, per_unit;

  __device__ Distance(float best_logit, float range)
      : best(best_logit), per_unit(fminf(0x1p32F / range, 1e30F)) {}
  __device__ uint32_t operator()(float logit) const {
    return static_cast<uint32_t>(fminf((best - logit) * per_unit, 0x1.FFFFFEp31F));
  }
};

// The least distance within which the weights reach `wanted`, or their whole sum if that is less.
// each(add) calls add(distance, weight) for this thread's items.
template <typename Each>
__device__ inline uint32_t select_distance(uint32_t wanted, Each each) {
  __shared__ uint32_t bins[RADIX_BINS], warp_totals[32], found[2];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint32_t prefix = 0, known = 0;  // the answer's leading bits, and their mask
#pragma unroll 1
  for (int shift = 21; shift > -11; shift -= 11) {
    const int low = max(shift, 0);
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    each([&](uint32_t distance, uint32_t weight) {
      if (weight > 0 && (distance & known) == prefix) atomicAdd(&bins[(distance & ~known) >> low], weight);
    });
    __syncthreads();
    const uint32_t first = bins[2 * threadIdx.x], both = first + bins[2 * threadIdx.x + 1];
    uint32_t through = both;
    UNROLL
    for (int gap = 1; gap < 32; gap *= 2) {
      const uint32_t earlier = __shfl_up_sync(ALL_LANES, through, gap);
      if (lane >= gap) through += earlier;
    }
    if (lane == 31) warp_totals[warp] = through;
    __syncthreads();
    through += reduce_lanes(lane < warp ? warp_totals[lane] : 0);
    wanted = min(wanted, reduce_lanes(warp_totals[lane]));
    const uint32_t before = through - both;
    if (before < wanted && wanted <= through) {
      const bool second = before + first < wanted;
      found[0] = 2 * threadIdx.x + second;
      found[1] = before + (second ? first : 0);
    }
    __syncthreads();
    prefix |= found[0] << low;
    wanted -= found[1];
    known = ~0U << low;
  }
  return prefix;
}

// A row's penalised logits. After a top-k cut the few that are left are read from shared memory.
struct Candidates {
  const float *logits;
  int count;
  const uint32_t *seen;  // a bit a token; NULL without a penalty
  float penalty, offset;
  const Best *list = nullptr;
  int listed = 0;

  template <typename Visit>
  __device__ void each(Visit visit) const {
    if (list) {
      for (int i = threadIdx.x; i < listed; i += LOGITS_THREADS) visit(list[i].value, list[i].token);
      return;
    }
    for (int first = threadIdx.x * 4; first < count; first += 2 * 4 * LOGITS_THREADS) {
      float eight[8];
      const int second = first + 4 * LOGITS_THREADS;
      load_floats<4>(eight, logits + first);
      load_floats<4>(eight + 4, logits + (second < count ? second : 0));
      UNROLL
      for (int i = 0; i < 8; i++) {
        const int token = (i < 4 ? first : second) + i % 4;
        if (token < count) visit(penalised(eight[i], token), token);
      }
    }
  }

  __device__ float penalised(float logit, int token) const {
    if (!seen || !(seen[token / 32] >> token % 32 & 1)) return logit;
    const float whole = logit + offset;
    return (whole < 0 ? whole * penalty : whole / penalty) - offset;
  }
};

// The logit of the k-th best candidate. At least k are as good as the k-th best of the threads' own bests,
// and seldom many more, so only those need a closer look.
__device__ inline float cut_top_k(Candidates &candidates, int k, float best, float thread_best,
                                  float thread_worst) {
  __shared__ float2 list_memory[MAX_CANDIDATES];
  __shared__ int listed;
  const Distance distance(best, best + reduce_block(-thread_worst, -INFINITY, Max{}));
  if (k <= LOGITS_THREADS) {
    if (threadIdx.x == 0) listed = 0;
    const uint32_t bound = select_distance(k, [&](auto add) { add(distance(thread_best), 1); });
    Best *list = reinterpret_cast<Best *>(list_memory);
    if (distance(thread_best) <= bound) {
      candidates.each([&](float logit, int token) {
        const int at = distance(logit) <= bound ? atomicAdd(&listed, 1) : MAX_CANDIDATES;
        if (at < MAX_CANDIDATES) list[at] = {logit, token};
      });
    }
    __syncthreads();
    if (listed <= MAX_CANDIDATES) candidates.list = list, candidates.listed = listed;
  }
  const uint32_t limit = select_distance(
      k, [&](auto add) { candidates.each([&](float logit, int) { add(distance(logit), 1); }); });
  float lowest = best;
  candidates.each(
      [&](float logit, int) { lowest = distance(logit) <= limit ? fminf(lowest, logit) : lowest; });
  return -reduce_block(-lowest, -INFINITY, Max{});
}

__device__ inline int draw(Candidates &candidates, const Sampling &sampling, uint64_t key, float best,
                           float floor) {
  const float per_logit = 1 / sampling.temperature;
  const auto mass = [&](float logit) {
    return logit < floor ? 0 : fast_exp2((logit - best) * (per_logit * LOG2_E));
  };
  const Distance distance(best, 32 * sampling.temperature);  // e^-32 is no mass at all
  uint32_t limit = UINT32_MAX;
  if (sampling.top_p < 1) {
    unsigned long long total = 0;
    candidates.each([&](float logit, int) { total += static_cast<uint32_t>(mass(logit) * 0x1p31F); });
    const float share = 0x1p62F / static_cast<float>(reduce_block(total));  // the masses then add up to 2^31
    limit = select_distance(max(static_cast<uint32_t>(sampling.top_p * 0x1p31F), 1U), [&](auto add) {
      candidates.each(
          [&](float logit, int) { add(distance(logit), static_cast<uint32_t>(mass(logit) * share + 0.5F)); });
    });
  }
  Best winner;
  candidates.each([&](float logit, int token) {
    if (logit < floor || distance(logit) > limit || mass(logit) < sampling.min_p) return;
    const float score = (logit - best) * per_logit + sampling_noise(key, token);
    if (score > winner.value || (score == winner.value && token < winner.token)) winner = {score, token};
  });
  return winner.of_block().token;
}

__global__ void __launch_bounds__(LOGITS_THREADS) sample_kernel(const Choose op) {
  start_next_kernel();
  StepOutput output = op.step.outputs[op.first_output + blockIdx.x];
  StepRow row = op.step.rows[output.row];
  const Sampling sampling = op.step.sampling[output.sequence];
  wait_for_inputs();
  if (output.target != TARGET_CHOOSE) return;
  Candidates candidates = {op.logits + size_t(blockIdx.x) * op.stride, op.choosable, nullptr,
                           sampling.repetition_penalty, 0};
  if (sampling.repetition_penalty != 1) {
    uint32_t *seen = reinterpret_cast<uint32_t *>(dynamic_shared());
    for (int i = threadIdx.x; i < blocks_of(op.vocabulary, 32); i += LOGITS_THREADS) seen[i] = 0;
    __syncthreads();
    const int *pages = op.step.pages_of(output.sequence);
    for (int i = threadIdx.x; i <= row.position; i += LOGITS_THREADS) {
      const int token = op.page_tokens[size_t(pages[i / PAGE_TOKENS]) * PAGE_TOKENS + i % PAGE_TOKENS];
      atomicOr(&seen[token / 32], 1U << token % 32);
    }
    __syncthreads();
    candidates.seen = seen;
    candidates.offset = logit_offset(op, output.row);
  }

  Best mine;
  FiniteCheck check;
  float worst = INFINITY;
  sweep_logits(candidates.logits, op.choosable, [&](float logit, int token) {
    logit = candidates.penalised(logit, token);
    mine.offer_next(logit, token), check.see(logit);
    worst = fminf(worst, logit);
  });
  for (int token = op.choosable + threadIdx.x; token < op.vocabulary; token += LOGITS_THREADS)
    check.see(candidates.logits[token]);
  const Best best = mine.of_block();
  int token = check.passed_in_block() ? best.token : TOKEN_NOT_FINITE;
  if (token != TOKEN_NOT_FINITE && sampling.temperature > 0) {
    const bool cuts = sampling.top_k > 0 && sampling.top_k < op.choosable;
    const float floor =
        cuts ? cut_top_k(candidates, sampling.top_k, best.value, mine.value, worst) : -INFINITY;
    token = draw(candidates, sampling, sampling_key(sampling.seed, row.position), best.value, floor);
  }
  if (threadIdx.x == 0) report_choice(op, output, row, token);
}

void choose_tokens(Queue &queue, const Choose &op) {
  const bool samples = op.step.shape.samples;
  const size_t seen_bytes = samples ? blocks_of(op.vocabulary, 32) * sizeof(uint32_t) : 0;
  launch(queue, samples ? sample_kernel : greedy_kernel, {dim3(op.outputs), LOGITS_THREADS, seen_bytes}, op);
}
