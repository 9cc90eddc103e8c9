// Turns each stage of a plan into launches.

#include "kernels/cuda/timer.cuh"
#include "kernels/cuda/workspace.cuh"

// A stage's shapes and its way of finishing, without its norm.
static GemmOp stage_linear(const Workspace &space, const Stage &stage) {
  const Plan &plan = *space.plan;
  GemmOp op = {};
  op.type = space.config.dtype;
  op.weight_type = stage.weight.format.type;
  op.n = op.stride = stage.weight.rows;
  op.k = stage.weight.columns;
  op.input = space.buffers[stage.input];
  op.weight = stage.weight.data;
  op.epsilon = stage.norm.epsilon;
  op.rms = stage.norm.rms;
  op.out = space.buffers[stage.output];
  op.sink = space.sink;
  if (stage.output == BUFFER_LOGITS) op.stride = plan_logits_stride(&plan.shape);
  if (stage.output == BUFFER_RESIDUAL) op.epilogue = EPILOGUE_ADD;
  if (stage.output == BUFFER_HIDDEN) {
    op.epilogue = stage.epilogue == EPILOGUE_GATE ? EPILOGUE_GATE : EPILOGUE_ACTIVATE;
    op.stride = stage_hidden_width(&stage);
    op.activation = activation_form(stage.activation);
  }
  if (stage.output == BUFFER_QUERY) {
    op.epilogue = stage.kind == STAGE_LINEAR && stage.rotary.frequencies ? EPILOGUE_ROTATE : EPILOGUE_APPEND;
    op.cache = space.layer_cache(stage.layer);
    op.stride = plan.shape.heads * plan.shape.head_size;
    op.inverse_head_size = UINT32_MAX / plan.shape.head_size + 1;
  }
  return op;
}

GemmOp stage_gemm(const Workspace &space, const Stage &stage) {
  GemmOp op = stage_linear(space, stage);
  if (stage.rotary.query_gain) {  // run_heads finishes it
    op.epilogue = EPILOGUE_STORE;
    op.out = space.buffers[BUFFER_GEMM];
    op.stride = op.n;
  }
  return op;
}

// One step on its way through the plan, with what its stages have left ready for later ones.
class StepLauncher {
 public:
  StepLauncher(Workspace &workspace, const Step &description, float *host_distributions)
      : space(workspace),
        stream(workspace.stream),
        plan(*workspace.plan),
        step(description),
        tuning(workspace.tuning_at(description.shape.tuning)),
        distributions(host_distributions) {}

  void run() {
    size_t head = 0;
    tail = narrowed_from();
    for (; head < plan.count && !plan.stages[head].on_outputs; head++) {
      narrowed = head >= tail;
      if (!narrowed || step.shape.outputs > 0) run_stage(head);
    }
    narrowed = false;
    const int tile = runner_logit_rows(&space.config);
    for (; first_output < step.shape.outputs; first_output += tile) {
      outputs = min_int(tile, step.shape.outputs - first_output);
      for (size_t i = head; i < plan.count; i++) run_stage(i);
    }
  }

 private:
  Workspace &space;
  Stream &stream;
  const Plan &plan;
  const Step &step;
  const StepTuning *const tuning;
  float *const distributions;
  int first_output = 0, outputs = 0;      // the tile of outputs in hand
  const float *prescaled_gain = nullptr;  // if BUFFER_NORMED holds every row times this gain
  int prescaled_parts = 0;
  const void *widened_source = nullptr;  // the matrix in space.dequantized[widened_turn]
  int widened_turn = 0;
  size_t tail = 0;        // the first stage that is narrowed, if any is
  bool narrowed = false;  // the stage in hand runs on the outputs' rows alone, in their places

  float *floats(Buffer buffer) const { return static_cast<float *>(space.buffers[buffer]); }
  int rows_of(const Stage &stage) const {
    return narrowed ? step.shape.outputs : stage.on_outputs ? outputs : step.shape.rows;
  }
  const StepOutput *gather_of(const Stage &stage) const {
    return stage.on_outputs ? step.outputs + first_output : nullptr;
  }
  // A stage that runs on fewer rows than the step has was not tuned.
  GemmLaunch choice_of(const Stage &stage, int rows) const {
    return space.linear_choice(stage, rows, rows == step.shape.rows ? tuning : nullptr);
  }
  int threads_of(TunedOp op) const { return tuning ? tuning->shapes[op].threads : 0; }
  Prescaled prescaled(int parts) const { return {space.buffers[BUFFER_NORMED], space.row_sums, parts}; }

  // After the last attention only the rows that produce logits matter. Returns the first stage that can leave
  // the others out: the skinny GEMM reads and writes rows through a list.
  size_t narrowed_from() const {
    if (plan.stages[plan.count - 1].kind != STAGE_SAMPLE || step.shape.outputs * 2 > step.shape.rows)
      return plan.count;
    size_t first = plan.count;
    for (; first > 0; first--) {
      const Stage &stage = plan.stages[first - 1];
      if (stage.kind == STAGE_ATTENTION) return first;
      if (stage.on_outputs) continue;
      // A norm here needs the statistics that a narrowed GEMM before it leaves.
      const bool prescaled = !stage.norm.gain || (first > 1 && space.next_gain(first - 2) == stage.norm.gain);
      if (stage.kind != STAGE_LINEAR || stage.output == BUFFER_QUERY || !prescaled ||
          space.linear_choice(stage, max_int(step.shape.outputs, 1)).kernel != GemmAlgorithm::SKINNY)
        break;
    }
    return plan.count;
  }

  void run_attention(const Attention &op) {
    AttentionLaunch choice = space.attention_choice(step.shape.rows, step.shape.sequences, 1, tuning);
    choice.splits = step.shape.splits;
    switch (choice.kernel) {
      case AttentionKernel::ROWS: return attend_rows(stream, op, choice);
      case AttentionKernel::DECODE: return attend_decode(stream, op, choice);
      case AttentionKernel::MMA: return attend_flash(stream, op);
      case AttentionKernel::HOPPER: return attend_hopper(stream, op);
    }
  }

  void run_stage(size_t index) {
    const Stage &stage = plan.stages[index];
    const StageRange range(stream, plan, index, rows_of(stage));
    switch (stage.kind) {
      case STAGE_EMBED: return run_embed(index);
      case STAGE_LINEAR:
      case STAGE_MATMUL: return run_linear(index);
      case STAGE_ATTENTION: return run_attention(attention(stage));
      case STAGE_SAMPLE: return run_choose(stage);
      case STAGE_NORM: return run_norm(stage, nullptr);
      case STAGE_SCORES: return attention_scores(stream, attention(stage));
      case STAGE_SOFTMAX: return attention_softmax(stream, attention(stage));
      case STAGE_WEIGHTED_SUM: return attention_weighted_sum(stream, attention(stage));
      case STAGE_HEAD_NORM:
      case STAGE_ROTATE: return run_heads(stage);
      case STAGE_BIAS:
      case STAGE_ACTIVATION:
      case STAGE_ADD:
      case STAGE_APPEND:
        if (stage.kind == STAGE_ADD) prescaled_gain = nullptr;
        return run_epilogue(stream, linear(stage), floats(BUFFER_GEMM), stage.weight.rows,
                            stage.kind == STAGE_BIAS ? stage.bias : nullptr, threads_of(TUNED_FINISH));
    }
  }

  void run_embed(size_t index) {
    const Stage &stage = plan.stages[index];
    prescaled_gain = space.next_gain(index);
    prescaled_parts = 1;
    embed(stream,
          {space.config.dtype, stage.weight, stage.level, stage.positions, step, space.sampled,
           space.page_tokens, floats(BUFFER_RESIDUAL), prescaled_gain, prescaled(1)},
          threads_of(TUNED_EMBED));
  }

  void run_norm(const Stage &stage, float2 *sums) {
    prescaled_gain = nullptr;
    normalize(stream,
              {space.config.dtype, rows_of(stage), plan.shape.width, floats(BUFFER_RESIDUAL),
               gather_of(stage), stage.norm, space.buffers[BUFFER_NORMED], sums},
              threads_of(TUNED_NORM));
  }

  void run_heads(const Stage &stage) {
    Rotary rotary = stage.rotary;
    if (stage.kind == STAGE_HEAD_NORM) rotary.frequencies = nullptr;
    if (stage.kind == STAGE_ROTATE) rotary.query_gain = rotary.key_gain = nullptr;
    norm_and_rotate_heads(stream, linear(stage), floats(BUFFER_GEMM), plan.shape, rotary);
  }

  Attention attention(const Stage &stage) const {
    return {space.config.dtype,
            plan.shape.heads,
            stage.score_scale,
            space.buffers[BUFFER_QUERY],
            space.buffers[BUFFER_ATTENDED],
            space.layer_cache(stage.layer),
            step,
            floats(BUFFER_SCORES),
            space.config.context,
            space.config.pages,
            space.attention_partials,
            space.attention_arrivals,
            space.sink};
  }

  GemmOp in_step(GemmOp op, const Stage &stage) const {
    op.m = rows_of(stage);
    op.step = step;
    return op;
  }
  GemmOp linear(const Stage &stage) const { return in_step(stage_linear(space, stage), stage); }

  // Gives `op` its norm in the form that `kernel` takes, with a kernel of its own only if nothing left it
  // ready.
  void attach_norm(GemmOp &op, const Stage &stage, GemmAlgorithm kernel) {
    if (kernel == GemmAlgorithm::GEMV || kernel == GemmAlgorithm::TILED) {
      op.gain = stage.norm.gain;
      op.gather = gather_of(stage);
      return;
    }
    const bool in_place = !stage.on_outputs || (first_output == 0 && outputs == step.shape.rows);
    if (prescaled_gain == stage.norm.gain && (in_place || kernel == GemmAlgorithm::SKINNY)) {
      op.gather = in_place ? nullptr : gather_of(stage);
    } else {
      run_norm(stage, space.row_sums);
      prescaled_parts = 1;
    }
    op.normed = prescaled(prescaled_parts);
    op.input = op.normed.values;
  }

  static bool needs_widening(const Stage &stage, GemmAlgorithm kernel) {
    return stage.weight.format.type == DTYPE_I8 &&
           (kernel == GemmAlgorithm::MMA || kernel == GemmAlgorithm::HOPPER ||
            kernel == GemmAlgorithm::CUBLAS);
  }

  // The Hopper GEMM's spare warps dequantize the next matrix, which then needs no kernel for it.
  void plan_widening(GemmOp &op, size_t index) {
    while (++index < plan.count && !stage_has_gemm(&plan.stages[index])) {
    }
    if (index == plan.count || plan.stages[index].on_outputs) return;
    const Stage &next = plan.stages[index];
    if (index >= tail || !needs_widening(next, choice_of(next, op.m).kernel)) return;
    op.dequantizes = to_widen(next.weight.data, next.weight.rows, next.weight.columns);
  }

  Dequantization to_widen(const void *weights, int rows, int depth) {
    widened_source = weights;
    widened_turn ^= 1;
    return {static_cast<const char *>(weights), size_t(round_up(rows, WEIGHT_ROW_PADDING)) * depth,
            space.dequantized[widened_turn]};
  }

  void run_linear(size_t index) {
    const Stage &stage = plan.stages[index];
    GemmOp op = in_step(stage_gemm(space, stage), stage);
    const GemmLaunch choice = choice_of(stage, op.m);
    op.constants = space.constants[index];

    if (stage.norm.gain) attach_norm(op, stage, choice.kernel);
    if (narrowed) op.gather = step.outputs;
    const float *next_gain = space.next_gain(index);
    if (next_gain) op.next = prescaled(0);

    int parts = 0;
    if (needs_widening(stage, choice.kernel)) {
      const int rows_at_once = static_cast<int>(space.dequantized_elements / op.k / 64 * 64);
      const int step_columns = stage.output == BUFFER_LOGITS ? rows_at_once : op.n;
      for (int first = 0; first < op.n; first += step_columns) {
        GemmOp part = op;
        part.n = min_int(step_columns, op.n - first);
        const void *bytes = static_cast<const int8_t *>(op.weight) + size_t(first) * op.k;
        if (bytes != widened_source) dequantize_weights(stream, op.type, to_widen(bytes, part.n, op.k));
        part.weight = space.dequantized[widened_turn];
        part.weight_type = op.type;
        part.constants += first;
        part.out = static_cast<float *>(op.out) + first;
        if (choice.kernel == GemmAlgorithm::HOPPER) plan_widening(part, index);
        parts = multiply(part, choice, stage.kind == STAGE_LINEAR || stage.weight.scales);
      }
    } else {
      parts = multiply(op, choice, stage.kind == STAGE_LINEAR);
    }
    if (stage.rotary.query_gain) run_heads(stage);
    if (op.epilogue != EPILOGUE_ADD) return;
    prescaled_gain = parts > 0 ? next_gain : nullptr;
    prescaled_parts = parts;
  }

  // Returns how many parts of op.next it full.
  int multiply(const GemmOp &op, const GemmLaunch &choice, bool needs_constants) {
    switch (choice.kernel) {
      case GemmAlgorithm::SKINNY: return gemm_skinny(stream, op, choice);
      case GemmAlgorithm::MMA: return gemm_mma(stream, op, choice);
      case GemmAlgorithm::HOPPER: return gemm_hopper(stream, op, choice);
      case GemmAlgorithm::GEMV: gemm_gemv(stream, op, choice.threads); break;
      case GemmAlgorithm::TILED: gemm_tiled(stream, op); break;
      case GemmAlgorithm::CUBLAS: {
        const bool in_place = op.epilogue == EPILOGUE_STORE;
        float *products = in_place ? static_cast<float *>(op.out) : floats(BUFFER_GEMM);
        const int stride = in_place ? op.stride : op.n;
        if (stream.timer) timer_start(stream, nullptr);
        gemm_cublas(stream, space.cublas, op, products, stride);
        if (stream.timer) timer_stop(stream);
        if (needs_constants) run_epilogue(stream, op, products, stride, nullptr);
      }
    }
    return 0;
  }

  void run_choose(const Stage &stage) {
    const PlanShape &shape = plan.shape;
    const Sample op = {floats(BUFFER_LOGITS),
                       space.adjusted_logits,
                       plan_logits_stride(&shape),
                       shape.vocabulary,
                       shape.sampleable,
                       first_output,
                       outputs,
                       step,
                       space.sampled,
                       space.page_tokens,
                       floats(BUFFER_RESIDUAL),
                       shape.width,
                       stage.norm,
                       stage.level.shift,
                       space.results,
                       space.tops,
                       space.config.max_rows,
                       distributions != nullptr,
                       space.best_keys,
                       space.sample_arrivals,
                       space.sink};
    if (step.shape.samples) sample_tokens(stream, op);
    if (step.shape.scored) score_tokens(stream, op);
    if (!distributions) return;
    const size_t row_bytes = shape.vocabulary * sizeof(float);
    stream.note(cudaMemcpy2DAsync(distributions + size_t(first_output) * shape.vocabulary, row_bytes,
                                  op.logits, op.stride * sizeof(float), row_bytes, outputs,
                                  cudaMemcpyDeviceToHost, stream.handle));
    stream.follows_kernel = false;
  }
};

void launch_step(Workspace &space, const Step &step, float *distributions) {
  StepLauncher(space, step, distributions).run();
}

const char *stage_kernel_name(const Workspace &space, const Stage &stage, int rows, int sequences) {
  const StepTuning *tuning = space.tuning_at(space.find_tuning({rows, sequences, USUAL_TUNED_TOKENS}));
  if (stage_has_gemm(&stage)) {
    const GemmLaunch choice = space.linear_choice(stage, rows, tuning);
    return choice.specialised ? "skinny mma, specialised" : gemm_kernel_name(choice.kernel);
  }
  const AttentionLaunch attention = space.attention_choice(rows, sequences, 1, tuning);
  const bool single_rows = attention.tile_rows == 0;
  switch (stage.kind) {
    case STAGE_ATTENTION: return attention_kernel_name(attention.kernel);
    case STAGE_SCORES:
    case STAGE_WEIGHTED_SUM: return single_rows ? "materialised, by row" : "materialised, mma";
    default: return stage_name(&stage);
  }
}
