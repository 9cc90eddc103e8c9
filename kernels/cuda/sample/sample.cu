// Sampling the next token on the device, as kernels/sampling.h defines. Nothing is sorted, and no result
// depends on the order in which threads run.
#include "kernels/cuda/sample/logits.cuh"

// A block's output, read before the logits exist.
struct SampledRow {
  const Sample &op;
  const StepOutput output;
  const StepRow row;
  const NextRow next;
  const float *logits;

  __device__ explicit SampledRow(const Sample &sample)
      : op(sample),
        output(op.step.outputs[op.first_output + blockIdx.x]),
        row(op.step.rows[output.row]),
        next(op.step, op.step.shape.advances ? output.row : 0, op.max_rows),
        logits(logits_to_sample(op, output)) {
    EarlyLoads early;
    early.hold(row);
    early.hold(next.place);
    early.hold(output.result + next.output.result + output.target);
    early.finish(op.sink);
  }

  __device__ void report(int token) const {
    if (threadIdx.x != 0) return;
    op.results[output.result].token = token;
    op.sampled[row.slot] = max(token, 0);
    if (op.step.shape.advances) next.write(op.step, output.row);
  }
};

// Block (output, share of the vocabulary). One multiprocessor would take three times as long to read a row.
__global__ void __launch_bounds__(SHARE_THREADS) greedy_kernel(const __grid_constant__ Sample op) {
  pdl_launch_dependents();
  const SampledRow choice(op);
  pdl_wait();
  if (choice.output.target != TARGET_SAMPLE) return;
  if (!op.has_argmax) {
    Argmax argmax;
    for (int first = blockIdx.y * SHARE_TOKENS + threadIdx.x * 4; first < op.vocabulary;
         first += gridDim.y * SHARE_TOKENS)
      Share(choice.logits, first, op.vocabulary).inspect(argmax, op);
    const unsigned long long key = reduce_block(argmax.key(), 0ULL, Max{});
    if (threadIdx.x != 0) return;
    atomicMax(&op.best_keys[blockIdx.x], key);
    if (!arrives_last(&op.arrivals[blockIdx.x], gridDim.y)) return;
  }
  const unsigned long long key = atomicExch(&op.best_keys[blockIdx.x], 0ULL);
  choice.report(key == NOT_FINITE_KEY ? TOKEN_NOT_FINITE : Best::from_key(key).token);
}

constexpr int RADIX_BINS = 2 * LOGITS_THREADS, MAX_LISTED = LOGITS_THREADS;

// A logit's distance below the best as an integer. Unlike a float's bits it spreads evenly over the bins.
struct Distance {
  float best, per_unit;

  __device__ Distance(float best_logit, float range)
      : best(best_logit), per_unit(fminf(0x1p32F / range, 1e30F)) {}
  __device__ uint32_t operator()(float logit) const {
    return static_cast<uint32_t>(fminf((best - logit) * per_unit, 0x1.FFFFFEp31F));
  }
};

struct RadixMemory {
  uint32_t bins[RADIX_BINS], warp_totals[32], found[2];
};

// Outside the template below, so that its instances share it.
__device__ inline RadixMemory &radix_memory() {
  __shared__ RadixMemory memory;
  return memory;
}

// The least distance within which `wanted` items lie; with fewer than three `passes`, rounded up. There are
// that many items, and each(add) calls add(distance) for this thread's.
template <typename Each>
__device__ inline uint32_t select_distance(uint32_t wanted, int passes, Each each) {
  uint32_t *bins = radix_memory().bins, *warp_totals = radix_memory().warp_totals,
           *found = radix_memory().found;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint32_t prefix = 0, known = 0;  // the answer's leading bits, and their mask
#pragma unroll 1
  for (int shift = 21; shift > 21 - 11 * passes; shift -= 11) {
    const int low = max(shift, 0);
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    each([&](uint32_t distance) {
      if ((distance & known) == prefix) atomicAdd(&bins[(distance & ~known) >> low], 1U);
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
  return prefix | ~known;
}

struct Row {
  const float *logits;
  int count;

  // Four loads are in flight, and `visit`, which may be long, is compiled four times.
  template <typename Visit>
  __device__ void each(Visit visit) const {
    constexpr int APART = 4 * LOGITS_THREADS;
    const auto load = [&](int at) {
      return *reinterpret_cast<const float4 *>(logits + (at < count ? at : 0));
    };
    const int start = threadIdx.x * 4;
    float4 queue[4] = {load(start), load(start + APART), load(start + 2 * APART), load(start + 3 * APART)};
#pragma unroll 1
    for (int first = start; first < count; first += APART) {
      const float four[4] = {queue[0].x, queue[0].y, queue[0].z, queue[0].w};
      UNROLL
      for (int i = 0; i < 3; i++) queue[i] = queue[i + 1];
      queue[3] = load(first + 4 * APART);
      UNROLL
      for (int i = 0; i < 4; i++) {
        if (first + i < count) visit(four[i], first + i);
      }
    }
  }
};

// The usual case: a small top-k. At least k logits are as good as the k-th best of the threads' own bests,
// and seldom many more. Those are listed, and a thread for each counts and weighs the ones above its own.
// Returns -1 if too many were.
__device__ inline int draw_from_few(const Row &row, const Draw &draw, const Distance &distance,
                                    float thread_best) {
  __shared__ float list[MAX_LISTED];
  __shared__ int tokens[MAX_LISTED], listed;
  if (threadIdx.x == 0) listed = 0;
  const uint32_t bound =
      select_distance(draw.sampling.top_k, 1, [&](auto add) { add(distance(thread_best)); });
  if (distance(thread_best) <= bound) {
    sweep_logits(row.logits, row.count, [&](float logit, int token) {
      const int at = distance(logit) <= bound ? atomicAdd(&listed, 1) : MAX_LISTED;
      if (at < MAX_LISTED) {
        list[at] = logit;
        tokens[at] = token;
      }
    });
  }
  __syncthreads();
  if (listed > MAX_LISTED) return -1;
  const auto weight = [&](float logit) { return static_cast<uint32_t>(draw.mass(logit) * 0x1p31F); };
  const int count = static_cast<int>(threadIdx.x) < listed ? listed : 0;
  const float mine = count ? list[threadIdx.x] : 0;
  int above = 0;
  unsigned long long mass_above = 0;
#pragma unroll 4
  for (int i = 0; i < count; i++) above += list[i] > mine, mass_above += list[i] > mine ? weight(list[i]) : 0;
  const bool in_top_k = count && above < draw.sampling.top_k;
  const float total = static_cast<float>(reduce_block<unsigned long long>(in_top_k ? weight(mine) : 0));
  const bool in_top_p =
      draw.sampling.top_p >= 1 || above == 0 || static_cast<float>(mass_above) < draw.sampling.top_p * total;
  Best winner;
  if (in_top_k && in_top_p && draw.mass(mine) >= draw.sampling.min_p)
    winner = {draw.score(mine, tokens[threadIdx.x]), tokens[threadIdx.x]};
  return winner.of_block().token;
}

// Any cuts, by passes over the whole row. Top-p needs no threshold: the winner among all tokens is the winner
// among those it keeps, if it keeps that token. If not, which happens with probability 1 - p, it keeps only
// better ones, and the draw is repeated among those. `drawn` is the first winner, or -1 if it is not known.
__device__ inline int draw_from_all(const Row &row, const Draw &draw, const Distance &distance,
                                    int best_token, int drawn) {
  const Sampling &sampling = draw.sampling;
  uint32_t limit = UINT32_MAX;
  if (sampling.top_k > 0) {
    limit = select_distance(sampling.top_k, 3,
                            [&](auto add) { row.each([&](float logit, int) { add(distance(logit)); }); });
  }
  const auto mass = [&](float logit) {
    return limit != UINT32_MAX && distance(logit) > limit ? 0 : draw.mass(logit);
  };
  const float to_beat = draw.weight_to_beat(best_token);
  const auto draw_above = [&](float floor) {
    Best winner;
    row.each([&](float logit, int token) {
      const float weight = mass(logit);
      if (weight <= to_beat * sampling_uniform(draw.key, token) || logit <= floor || weight < sampling.min_p)
        return;
      winner.offer_next(draw.score(logit, token), token);
    });
    return winner.of_block().token;
  };
  if (drawn >= 0 && draw.mass(row.logits[drawn]) < sampling.min_p) drawn = -1;
  for (float floor = -INFINITY;; drawn = -1) {
    const int token = drawn >= 0 ? drawn : draw_above(floor);
    if (sampling.top_p >= 1) return token;
    floor = row.logits[token];
    float above = 0, total = 0;
    sweep_logits(row.logits, row.count, [&](float logit, int) {
      total += mass(logit);
      above += logit > floor ? mass(logit) : 0;
    });
    above = reduce_block(above);
    if (above == 0 || above < sampling.top_p * reduce_block(total)) return token;
  }
}

__global__ void __launch_bounds__(LOGITS_THREADS) sample_kernel(const __grid_constant__ Sample op) {
  pdl_launch_dependents();
  const SampledRow choice(op);
  const StepOutput &output = choice.output;
  const StepRow &row = choice.row;
  const Sampling sampling = op.step.sampling[output.sequence];
  pdl_wait();
  if (output.target != TARGET_SAMPLE) return;
  int drawn = -1;
  if (draws_in_shares(op, sampling)) {
    const unsigned long long key = op.best_keys[blockIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) op.best_keys[blockIdx.x] = 0;
    if (key == NOT_FINITE_KEY) return choice.report(TOKEN_NOT_FINITE);
    drawn = ~key % DRAWN_TOKENS;
    if (sampling.top_p >= 1 && sampling.min_p == 0) return choice.report(drawn);
  }

  const Row logits = {choice.logits, op.sampleable};
  Best mine;
  FiniteCheck check;
  float worst = INFINITY;
  sweep_logits(logits.logits, op.sampleable, [&](float logit, int token) {
    mine.offer_next(logit, token);
    check.see(logit);
    if (logit > SAMPLING_BANNED) worst = fminf(worst, logit);
  });
  for (int token = op.sampleable + threadIdx.x; token < op.vocabulary; token += LOGITS_THREADS)
    check.see(logits.logits[token]);
  const Best best = mine.of_block();
  int token = check.passed_in_block() ? best.token : TOKEN_NOT_FINITE;
  if (token != TOKEN_NOT_FINITE && sampling.temperature > 0) {
    Draw draw = {sampling, sampling_key(sampling.seed, row.position), best.value, 1 / sampling.temperature};
    if (sampling.top_k >= op.sampleable) draw.sampling.top_k = 0;
    const Distance distance(best.value, best.value + reduce_block(-worst, -INFINITY, Max{}));
    const bool few = draw.sampling.top_k > 0 && draw.sampling.top_k <= MAX_LISTED / 2;
    token = few ? draw_from_few(logits, draw, distance, mine.value) : -1;
    if (token < 0) token = draw_from_all(logits, draw, distance, best.token, drawn);
  }
  choice.report(token);
}

void sample_tokens(Stream &stream, const Sample &op) {
  if (op.step.shape.adjusts) adjust_logits(stream, op);
  if (op.step.shape.draws) {
    draw_uncut(stream, op);
    launch(stream, sample_kernel, {dim3(op.outputs), LOGITS_THREADS}, op);
  } else if (op.has_argmax) {
    launch(stream, greedy_kernel, {dim3(op.outputs), 1}, op);
  } else {
    const int shares = min_int(blocks_of(op.vocabulary, SHARE_TOKENS),
                               blocks_of(3 * stream.gpu.multiprocessors, op.outputs));
    launch(stream, greedy_kernel, {dim3(op.outputs, shares), SHARE_THREADS}, op);
  }
}
