// Walks a plan for one shape of step and lists its launches, keeping track of what each leaves ready for
// later ones.
#include "kernels/cuda/select/select.cuh"

// Up to here, the tiles that share weights read them together. Those can then leave L2 first, which keeps the
// step's activations, constants and code there.
constexpr int MAX_EVICTING_ROWS = 1024;

namespace {

struct Walk {
  const Selector &selector;
  const StepShape &shape;
  void (*const take)(void *context, const Launch &launch);
  void *const context;
  const Plan &plan = *selector.plan;
  const StepTuning *const tuning = selector.tuning_at(shape.tuning);
  const PlanTail tail = plan_tail(&plan);
  const size_t first_gathered = find_first_gathered();
  const int buffers = selector.dequantized_buffers();

  const float *prescaled_gain = nullptr;  // if BUFFER_NORMED holds every row times this gain
  int prescaled_parts = 0;
  bool heads_wait = false;       // for attention to norm them
  bool has_argmax = false;       // from the latest GEMM
  WeightSlice dequantized = {};  // the latest

  void run() {
    if (shape.speculates) add_rowless(LaunchKind::SETTLE, 0);
    for (size_t i = 0; i < tail.first_on_outputs; i++) {
      const bool gathers = i >= first_gathered;
      if (!gathers || shape.outputs > 0) add_stage(i, gathers ? shape.outputs : shape.rows, 0, gathers);
    }
    const int tile = runner_logit_rows(&selector.config);
    for (int first = 0; first < shape.outputs; first += tile) {
      for (size_t i = tail.first_on_outputs; i < plan.count; i++)
        add_stage(i, min_int(tile, shape.outputs - first), first, true);
    }
    if (shape.speculates) add_rowless(LaunchKind::ACCEPT, plan.count - 1);
    if (shape.spans == 0) return;
    Launch spans = {};
    spans.stage = tail.first_on_outputs;
    spans.rows = shape.rows;
    add(spans, LaunchKind::SPANS);
  }

  GemmLaunch gathering_gemm(const Stage &stage) const {
    GemmProblem problem = selector.gemm_problem(stage, max_int(shape.outputs, 1));
    problem.gathers = true;
    return selector.untuned_gemm(problem);
  }

  // Pruned rows are left out after the last attention, if most are and every GEMM there can go through a list
  // of rows.
  size_t find_first_gathered() const {
    const size_t first = tail.first_pruned + 1, none = plan.count;
    if (first > tail.first_on_outputs || plan.stages[first - 1].kind != STAGE_ATTENTION ||
        shape.outputs * 2 > shape.rows || shape.spans > 0)
      return none;
    for (size_t i = first; i < tail.first_on_outputs; i++) {
      const Stage &stage = plan.stages[i];
      // A norm here needs the statistics that the GEMM before it leaves.
      const bool prescaled = !stage.norm.gain || selector.next_gain(i - 1) == stage.norm.gain;
      if (stage.kind != STAGE_LINEAR || !prescaled || !gathering_gemm(stage).gathers()) return none;
    }
    return first;
  }

  void add(Launch launch, LaunchKind kind) const {
    launch.kind = kind;
    take(context, launch);
  }

  // A profile counts its time toward the stage, but no bytes.
  void add_rowless(LaunchKind kind, size_t stage) const {
    Launch launch = {};
    launch.stage = stage;
    add(launch, kind);
  }

  int tuned_threads(TunedOp op) const { return tuning && op < TUNED_OPS ? tuning->shapes[op].threads : 0; }
  // A stage that runs on fewer rows than the step has was not tuned.
  GemmLaunch gemm_of(const Stage &stage, int m) const {
    return selector.gemm_launch(stage, m, m == shape.rows ? tuning : nullptr);
  }

  void add_stage(size_t index, int rows, int first_output, bool gathers) {
    const Stage &stage = plan.stages[index];
    Launch launch = {};
    launch.stage = index;
    launch.rows = rows;
    launch.first_output = first_output;
    launch.gathers = gathers;
    if (stage_has_gemm(&stage)) return add_gemm(launch);
    launch.threads = tuned_threads(tuned_op_of(&stage));
    // It shares a row's sums among a block's threads, whose number would follow that of the rows.
    if (selector.config.deterministic && stage.kind == STAGE_EMBED) launch.threads = 512;
    if (stage.kind == STAGE_ATTENTION) return add_attention(launch);
    if (stage.kind == STAGE_SAMPLE) return add_sample(launch);
    if (stage.kind == STAGE_EMBED) launch.next_parts = 1;
    if (stage.kind == STAGE_NORM_ADD) launch.next_parts = residual_parts(plan.shape.width);
    if (stage.kind == STAGE_NORM || stage.output == BUFFER_RESIDUAL) note_prescaled(launch);
    add(launch, LaunchKind::STAGE);
  }

  // As much as the step's shape tells of it.
  int longest() const { return shape.long_context ? LONG_CONTEXT + 1 : 1; }

  AttentionLaunch attention() const {
    AttentionLaunch chosen = selector.attention_launch(shape.rows, shape.sequences, longest(), tuning);
    chosen.splits = shape.splits;
    return chosen;
  }

  // Sequences that decode beside prompts get a launch of their own, since a tile would read their contexts
  // slowly.
  void add_attention(Launch launch) {
    launch.norms_heads = std::exchange(heads_wait, false);
    launch.attention = attention();
    add(launch, LaunchKind::STAGE);
    if (shape.tile_rows == 0 || shape.singles == 0) return;
    launch.attention = selector.singles_launch(shape.singles, longest());
    launch.attention.splits = shape.splits;
    add(launch, LaunchKind::STAGE);
  }

  void add_sample(Launch launch) const {
    const int rows = launch.rows, at_once = shape.adjusts ? ADJUSTED_ROWS : rows;
    launch.fuses_argmax = has_argmax;
    for (; launch.first_logit < rows; launch.first_logit += at_once, launch.first_output += at_once) {
      launch.rows = min_int(at_once, rows - launch.first_logit);
      add(launch, LaunchKind::STAGE);
    }
  }

  void note_prescaled(const Launch &launch) {
    prescaled_gain = launch.next_parts > 0 ? selector.next_gain(launch.stage) : nullptr;
    prescaled_parts = launch.next_parts;
  }

  // Gives a Tensor-Core GEMM its late norm, with a kernel of its own only if nothing left it ready.
  void prepare_norm(Launch &launch, const Stage &stage) {
    const bool every_row = stage.on_outputs && launch.rows == shape.rows;
    if (every_row) launch.gathers = false;
    if (prescaled_gain != stage.norm.gain || (launch.gathers && !launch.gemm.gathers())) {
      add(launch, LaunchKind::PRESCALE);
      prescaled_gain = nullptr;
      prescaled_parts = residual_parts(plan.shape.width);
      launch.gathers = false;
    }
    launch.norm_parts = prescaled_parts;
  }

  WeightSlice next_slice(size_t stage, int first, int n) {
    return dequantized = {stage, first, n, (dequantized.buffer + 1) % buffers};
  }

  // The Hopper GEMM's spare warps dequantize the next matrix, which then needs no kernel for it.
  WeightSlice side_job(const Launch &launch) {
    size_t index = launch.stage + 1;
    while (index < plan.count && !stage_has_gemm(&plan.stages[index])) index++;
    if (buffers == 1 || index >= tail.first_on_outputs || index >= first_gathered) return {};
    const Stage &next = plan.stages[index];
    return gemm_of(next, launch.rows).reads(next.weight.format) ? WeightSlice{}
                                                                : next_slice(index, 0, next.weight.rows);
  }

  // Storing many rows of logits and reading them again takes half as long as making them.
  bool fuses_argmax(const Launch &launch) const {
    const GemmLaunch &gemm = launch.gemm;
    const bool greedy = !shape.scored && !shape.draws && !shape.adjusts && launch.stage + 1 < plan.count &&
                        plan.stages[launch.stage + 1].kind == STAGE_SAMPLE;
    return greedy && launch.rows > 32 && gemm.reads(plan.stages[launch.stage].weight.format) &&
           (gemm.streams() || gemm.kernel == GemmAlgorithm::MMA || gemm.kernel == GemmAlgorithm::HOPPER);
  }

  void add_gemm(Launch launch) {
    const Stage &stage = plan.stages[launch.stage];
    const int n = stage.weight.rows;
    launch.gemm = launch.gathers && !stage.on_outputs ? gathering_gemm(stage) : gemm_of(stage, launch.rows);
    launch.norms_heads = norms_heads(launch.gemm, selector.gemm_problem(stage, launch.rows));
    launch.fuses_argmax = has_argmax = fuses_argmax(launch);
    const GemmAlgorithm kernel = launch.gemm.kernel;
    if (!stage.norm.gain) {
      launch.gathers &= !stage.on_outputs;  // STAGE_NORM has gathered them
    } else if (kernel != GemmAlgorithm::GEMV && kernel != GemmAlgorithm::TILED) {
      prepare_norm(launch, stage);
    }
    if (selector.next_gain(launch.stage)) launch.next_parts = gemm_parts(launch.gemm, n);

    const bool dequantizes = !launch.gemm.reads(stage.weight.format);
    launch.evicts_weights = !dequantizes && launch.rows <= MAX_EVICTING_ROWS;
    int slice = launch.gemm.columns ? launch.gemm.columns : n;
    if (dequantizes && stage.on_outputs)
      slice = static_cast<int>(selector.dequantized_elements() / stage.weight.columns / 64 * 64);
    for (int first = 0; first < n; first += slice) {
      launch.first_column = first;
      launch.columns = min_int(slice, n - first);
      if (first > 0 && launch.gemm.columns)
        launch.gemm = select_rest(selector.gpu, selector.gemm_problem(stage, launch.rows), launch.gemm);
      if (dequantizes) {
        const bool ready =
            dequantized.n > 0 && dequantized.stage == launch.stage && dequantized.first == first;
        launch.weights = ready ? dequantized : next_slice(launch.stage, first, launch.columns);
        if (!ready) add(launch, LaunchKind::DEQUANTIZE);
        if (kernel == GemmAlgorithm::HOPPER) launch.next_weights = side_job(launch);
      }
      add(launch, LaunchKind::GEMM);
      if (kernel == GemmAlgorithm::CUBLAS && (stage.kind == STAGE_LINEAR || dequantizes))
        add(launch, LaunchKind::EPILOGUE);
    }
    if (selector.needs_whole_heads(stage) && !launch.norms_heads) {
      heads_wait =
          launch.stage + 1 < plan.count && plan.stages[launch.stage + 1].kind == STAGE_ATTENTION &&
          shape.decodes() &&
          (attention().kernel == AttentionKernel::DECODE || attention().kernel == AttentionKernel::GROUPED);
      if (!heads_wait) add(launch, LaunchKind::HEADS);
    }
    if (stage.epilogue == EPILOGUE_ADD) note_prescaled(launch);
  }
};

}  // namespace

void Selector::list_launches(const StepShape &shape, void (*take)(void *context, const Launch &launch),
                             void *context) const {
  Walk{*this, shape, take, context}.run();
}
