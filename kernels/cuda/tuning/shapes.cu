// The launch shapes that can run an op: listing them for a search, and checking one before it is used.
#include "kernels/cuda/tuning/shapes.cuh"

#include <algorithm>
#include <cmath>
#include <tuple>

constexpr int MAX_THREADS = 1024, MAX_SPLITS = 32;

static LaunchShape shape_of(LaunchKernel kernel, const SkinnyShape &shape) {
  return {kernel, shape.rows, shape.columns, 32 * shape.warps, shape.chunks, 0};
}

// Of the two tiles of 128 x 128, the one that both warpgroups share is told by its threads.
static LaunchShape shape_of(const HopperShape &shape) {
  const bool has_twin = shape.columns == 128 && !shape.ping_pong && shape.splits == 1;
  return {
      LAUNCH_WGMMA, shape.rows(), shape.columns, has_twin ? 256 : 0, 0, shape.splits > 1 ? shape.splits : 0};
}

LaunchShape launch_shape_of(const GemmLaunch &choice) {
  const int i = choice.shape;
  switch (choice.kernel) {
    case GemmAlgorithm::GEMV:
      return {LAUNCH_GEMV, 0, 0, choice.threads ? choice.threads : GEMV_THREADS, 0, 0};
    case GemmAlgorithm::TILED: return {LAUNCH_TILED, TILED_ROWS, TILED_COLUMNS, 0, 0, 0};
    case GemmAlgorithm::SKINNY:
      return shape_of(choice.specialised ? LAUNCH_FIXED : LAUNCH_SKINNY, choice.skinny_shape());
    case GemmAlgorithm::MMA: return {LAUNCH_MMA, MMA_SHAPES[i].rows(), MMA_SHAPES[i].columns(), 0, 0, 0};
    case GemmAlgorithm::HOPPER: return shape_of(HOPPER_SHAPES[i]);
    case GemmAlgorithm::STREAMING_MMA:
    case GemmAlgorithm::STREAMING_HOPPER:
      return {LAUNCH_STREAMING, STREAMING_SHAPES[i].rows, STREAMING_COLUMNS, 0, 0, choice.splits};
    default: return {};
  }
}

// Without splits, which means that they follow the context.
static LaunchShape shape_of(const AttentionLaunch &choice) {
  constexpr LaunchKernel KERNELS[] = {LAUNCH_ROWS, LAUNCH_DECODE, LAUNCH_MMA, LAUNCH_WGMMA, LAUNCH_GROUPED};
  return {KERNELS[static_cast<int>(choice.kernel)], choice.tile_rows, 0, choice.threads, 0, 0};
}

static int most_splits(const Workspace &space, const AttentionLaunch &choice, int rows) {
  if (choice.tile_rows > 0) return 0;
  return std::clamp(max_split_blocks(space.gpu) / rows / space.plan->shape.heads, 1, MAX_SPLITS);
}

static const char *why_specialised_unsupported(const Workspace &space, const Stage &stage,
                                               const SkinnyShape &shape, int rows) {
  const GemmProblem problem = space.gemm_problem(stage, rows);
  if (stage.kind != STAGE_LINEAR || !takes_skinny(space.gpu, space.config.gemm, problem))
    return "that kernel needs sm_80, a fused 16-bit product, at most 64 rows and a depth in multiples of 64";
  if (shape.rows != 4 && (shape.rows % 16 != 0 || shape.rows < 16 || shape.rows > 64))
    return "its rows must be 4, 16, 32, 48 or 64";
  if (shape.columns % 8 != 0 || shape.columns < 8 || shape.columns > 192)
    return "its columns must be a multiple of 8, up to 192";
  if (shape.warps < 2 || shape.chunks < 1 || shape.chunks > 16)
    return "it needs two warps, and 1 to 16 chunks";
  if ((shape.warps - 1) * shape.chunks * 64 >= problem.k) return "its last warp would have nothing to do";
  if (shape.threads(shape.rows, stage.norm.gain) > MAX_THREADS)
    return "with the warps that norm and finish its rows, a block would have over 1,024 threads";
  return why_skinny_unsupported(space.gpu, shape, problem);
}

struct ShapeList {
  LaunchShape *shapes;
  size_t count = 0;

  void add(const LaunchShape &shape) {
    const auto same = [&](const LaunchShape &other) { return launch_shapes_equal(&shape, &other); };
    if (count < MAX_LAUNCH_SHAPES && std::none_of(shapes, shapes + count, same)) shapes[count++] = shape;
  }
};

// How unpromising a shape looks, only to pick the few worth compiling. Each term is about one for a step that
// measures clearly worse: in blocks against multiprocessors, in warps, in idle chunks, and in rows.
static double cost(const Gpu &gpu, const SkinnyShape &shape, const GemmProblem &problem, bool normed) {
  const int groups = blocks_of(problem.m, shape.rows), depth_chunks = problem.k / 64;
  const double waves = 1.0 * groups * blocks_of(problem.n, shape.columns) / gpu.multiprocessors;
  const double shared =
      1.0 * shape.shared_bytes(weight_row_bytes(problem.format, problem.k)) / gpu.shared_bytes;
  // Past a few waves the blocks are a stream, which runs best when several share a multiprocessor.
  const double fill = std::min(fabs(log2(waves / 0.75)), waves > 2 ? 1 + fabs(log2(shared / 0.3)) : 1e9);
  const double registers =
      shape.rows * (std::min(shape.chunks, shape.rows == 4 ? 16 : 4) + shape.columns / 32.0) + 32;
  const bool spills = registers > std::min(255, 65536 / shape.threads(shape.rows, normed));
  return fill + 0.8 * fabs(log2(shape.warps / 9.0)) +
         12.0 * (shape.warps * shape.chunks - depth_chunks) / depth_chunks + 0.4 * log2(groups) +
         (shape.rows >= problem.m + 12 ? 3 : 0) + (spills ? 4 : 0);
}

static void list_specialised(ShapeList &list, const Workspace &space, const Stage &stage, int rows,
                             int most) {
  struct Rated {
    double cost;
    SkinnyShape shape;
  } best[MAX_SPECIALISED_SHAPES + 1];
  const GemmProblem problem = space.gemm_problem(stage, rows);
  int count = 0;
  for (const int block_rows : {4, 16, 32, 64}) {
    for (int columns = 8; columns <= 128; columns += columns < 64 ? 8 : 16) {
      for (int chunks = 1; chunks <= 16; chunks++) {
        const SkinnyShape shape = {block_rows, columns, blocks_of(problem.k / 64, chunks), chunks};
        if (why_specialised_unsupported(space, stage, shape, rows)) continue;
        int at = count;
        best[at] = {cost(space.gpu, shape, problem, stage.norm.gain), shape};
        for (; at > 0 && best[at].cost < best[at - 1].cost; at--) std::swap(best[at], best[at - 1]);
        count = std::min({count + 1, most, int{MAX_SPECIALISED_SHAPES}});
      }
    }
  }
  for (int i = 0; i < count; i++) list.add(shape_of(LAUNCH_SPECIALISED, best[i].shape));
}

// Calls `visit` with each built-in shape of a stage, after putting its choice in `tuning`, until it says
// true.
template <typename Visit>
static bool find_built_in(StepTuning &tuning, const Workspace &space, const Stage &stage, StepSize size,
                          Visit visit) {
  const TunedOp op = tuned_op_of(&stage);
  if (stage_has_gemm(&stage)) {
    GemmLaunch choices[1 + MAX_CANDIDATES] = {space.gemm_launch(stage, size.rows)};
    const int count =
        1 + gemm_candidates(space.gpu, space.config.gemm, space.gemm_problem(stage, size.rows), choices + 1);
    return std::any_of(choices, choices + count, [&](const GemmLaunch &choice) {
      return visit(launch_shape_of(tuning.gemms[op] = choice));
    });
  }
  if (op == TUNED_ATTENTION) {
    AttentionLaunch choices[MAX_CANDIDATES];
    const int count = attention_candidates(
        space.gpu, space.attention_problem(size.rows, size.sequences, size.longest), choices);
    return std::any_of(choices, choices + count, [&](const AttentionLaunch &choice) {
      LaunchShape shape = shape_of(tuning.attention = choice);
      while (!visit(shape)) {
        if (++shape.splits > most_splits(space, choice, size.rows)) return false;
      }
      return true;
    });
  }
  for (int threads = 32; threads <= MAX_THREADS; threads += 32) {
    if (visit(LaunchShape{LAUNCH_ROWS, 0, 0, threads, 0, 0})) return true;
  }
  return false;
}

static LaunchShape default_shape(const Workspace &space, const Stage &stage, StepSize size) {
  const Gpu &gpu = space.gpu;
  if (stage_has_gemm(&stage)) return launch_shape_of(space.gemm_launch(stage, size.rows));
  if (stage.kind == STAGE_ATTENTION)
    return shape_of(select_attention(gpu, space.attention_problem(size.rows, size.sequences, size.longest)));
  const int threads = stage.kind == STAGE_EMBED  ? embed_threads(stage.weight.columns, size.rows)
                      : stage.kind == STAGE_NORM ? NORM_THREADS
                                                 : ELEMENTWISE_THREADS;
  return {LAUNCH_ROWS, 0, 0, threads, 0, 0};
}

// In a prompt the head runs on few rows, however many the step has.
static const Stage *tunable_stage(const Workspace &space, TunedOp op, bool decodes) {
  return op == TUNED_HEAD && !decodes ? nullptr : tuned_stage(space.plan, op);
}

extern "C" size_t cuda_list_shapes(const Runner *runner, TunedOp op, StepSize size, int specialised,
                                   LaunchShape out[MAX_LAUNCH_SHAPES]) {
  const Workspace &space = cuda_runner_workspace(const_cast<Runner *>(runner));
  const Stage *stage = tunable_stage(space, op, size.rows == size.sequences);
  if (!stage || default_shape(space, *stage, size).kernel == LAUNCH_DEFAULT) return 0;
  ShapeList list = {out};
  list.add(default_shape(space, *stage, size));
  StepTuning unused = {};
  const auto doubles = [](int value) { return (value & (value - 1)) == 0; };
  find_built_in(unused, space, *stage, size, [&](const LaunchShape &shape) {
    const bool splits_help = op != TUNED_ATTENTION || shape.splits == 0 ||
                             (doubles(shape.splits) && shape.splits * 32 < size.longest &&
                              most_splits(space, unused.attention, size.rows) > 1);
    const bool idle = shape.kernel == LAUNCH_SKINNY && shape.rows * 4 < size.rows;  // reads its weights often
    if (splits_help && !idle && (shape.kernel != LAUNCH_ROWS || doubles(shape.threads))) list.add(shape);
    return false;
  });
  if (stage_has_gemm(stage) && specialised > 0) list_specialised(list, space, *stage, size.rows, specialised);
  return list.count;
}

static const char *why_unsupported(StepTuning &tuning, const Workspace &space, const Stage &stage, int rows) {
  const TunedOp op = tuned_op_of(&stage);
  const LaunchShape &wanted = tuning.shapes[op];
  if (wanted.threads % 32 != 0 || wanted.threads > MAX_THREADS)
    return "threads must be a multiple of 32, from 32 to 1,024";
  if (stage_has_gemm(&stage)) tuning.weight_types[op] = stage.weight.format.type;
  if (wanted.kernel == LAUNCH_SPECIALISED && stage_has_gemm(&stage)) {
    const SkinnyShape shape = {wanted.rows, wanted.columns, wanted.threads / 32, wanted.chunks};
    tuning.gemms[op] = {GemmAlgorithm::SKINNY, 0, 0, nullptr, shape};
    return wanted.splits ? "a product has no splits" : why_specialised_unsupported(space, stage, shape, rows);
  }
  const bool found =
      find_built_in(tuning, space, stage, {rows, tuning.decodes ? rows : 1, 1},
                    [&](const LaunchShape &shape) { return launch_shapes_equal(&shape, &wanted); });
  return found ? nullptr : "no built-in kernel has that shape at this size; tune's --all lists those that do";
}

bool resolve_shape(StepTuning &tuning, const Workspace &space, TunedOp op, Error *error) {
  const LaunchText text = launch_shape_text(&tuning.shapes[op]);
  if (!tunable_stage(space, op, tuning.decodes))
    return FAIL(error, ERROR_USAGE, "%s cannot run %s: this step has no such op", text.text,
                tuned_op_name(op));
  // What fits at both ends of a range fits between them.
  for (const int rows : {tuning.min_rows, tuning.max_rows}) {
    for (const Stage *stage = space.plan->stages; stage < space.plan->stages + space.plan->count; stage++) {
      const char *reason = tuned_op_of(stage) == op ? why_unsupported(tuning, space, *stage, rows) : nullptr;
      if (reason) {
        return FAIL(error, ERROR_USAGE, "%s cannot run %s on %d row%s: %s", text.text, tuned_op_name(op),
                    rows, rows == 1 ? "" : "s", reason);
      }
    }
  }
  return true;
}
