// Runs the launches that the selector lists: gives each kernel its pointers, and decides nothing.
#include "kernels/cuda/gemm/int4.cuh"
#include "kernels/cuda/timer.cuh"
#include "kernels/cuda/workspace.cuh"

void launch_gemm(Stream &stream, const GemmOp &op, const GemmLaunch &gemm) {
  switch (gemm.kernel) {
    case GemmAlgorithm::SKINNY: return gemm_skinny(stream, op, gemm);
    case GemmAlgorithm::MMA: return gemm_mma(stream, op, gemm);
    case GemmAlgorithm::HOPPER: return gemm_hopper(stream, op, gemm);
    case GemmAlgorithm::STREAMING_MMA: return gemm_streaming_mma(stream, op, gemm);
    case GemmAlgorithm::STREAMING_HOPPER: return gemm_streaming_hopper(stream, op, gemm);
    case GemmAlgorithm::GEMV: return gemm_gemv(stream, op, gemm.threads);
    case GemmAlgorithm::TILED: return gemm_tiled(stream, op);
    case GemmAlgorithm::CUBLAS: return stream.note(cudaErrorInvalidValue);
  }
}

namespace {

struct Launcher {
  Workspace &space;
  const Step &step;
  float *const distributions;
  const Launch &job;
  Stream &stream = space.stream;
  const Plan &plan = *space.plan;
  const Stage &stage = plan.stages[job.stage];

  void run() const {
    const StageRange range(stream, plan, job.stage, job.rows);
    switch (job.kind) {
      case LaunchKind::STAGE: return run_stage();
      case LaunchKind::PRESCALE: return run_prescale();
      case LaunchKind::DEQUANTIZE: return run_dequantize();
      case LaunchKind::GEMM:
        return job.gemm.kernel == GemmAlgorithm::CUBLAS ? run_cublas()
                                                        : launch_gemm(stream, gemm(), job.gemm);
      case LaunchKind::EPILOGUE: return run_cublas();
      case LaunchKind::HEADS: return run_heads();
      case LaunchKind::SPANS: return run_spans();
      case LaunchKind::SETTLE: return settle_drafts(stream, drafting());
      case LaunchKind::ACCEPT: return accept_drafts(stream, drafting());
    }
  }

  void run_stage() const {
    switch (stage.kind) {
      case STAGE_EMBED: return run_embed();
      case STAGE_ATTENTION: return run_attention();
      case STAGE_SAMPLE: return run_sample();
      case STAGE_NORM: return run_norm();
      case STAGE_NORM_ADD: return run_norm_add();
      case STAGE_SCORES: return attention_scores(stream, attention());
      case STAGE_SOFTMAX: return attention_softmax(stream, attention());
      case STAGE_WEIGHTED_SUM: return attention_weighted_sum(stream, attention());
      case STAGE_HEAD_NORM:
      case STAGE_ROTATE: return run_heads();
      default:
        if (space.quantizes_heads(stage)) return run_heads();
        return run_epilogue(stream, epilogue(), floats(BUFFER_GEMM), stage.weight.rows,
                            stage.kind == STAGE_BIAS ? stage.bias : nullptr, job.threads);
    }
  }

  float *floats(Buffer buffer) const { return static_cast<float *>(space.buffers[buffer]); }
  const StepOutput *gather() const { return job.gathers ? step.outputs + job.first_output : nullptr; }
  Prescaled prescaled(int parts) const { return {space.buffers[BUFFER_NORMED], space.row_sums, parts}; }

  // The stage's sizes, and all that its epilogue needs but constants.
  GemmOp epilogue() const {
    GemmOp op = {};
    op.type = space.config.dtype;
    op.m = job.rows;
    op.n = op.stride = stage.weight.rows;
    op.k = stage.weight.columns;
    op.epilogue = stage.epilogue;
    op.out = space.buffers[stage.output];
    op.step = step;
    op.sink = space.sink;
    if (stage.on_outputs) op.stride = plan_logits_stride(&plan.shape);
    if (stage.epilogue == EPILOGUE_ACTIVATE || stage.epilogue == EPILOGUE_GATE) {
      op.stride = stage_hidden_width(&stage);
      op.activation = activation_form(stage.activation);
    }
    if (stage_appends(&stage)) {
      op.cache = space.layer_cache(stage.layer);
      op.stride = plan.shape.heads * plan.shape.head_size;
      op.inverse_head_size = UINT32_MAX / plan.shape.head_size + 1;
    }
    return op;
  }

  GemmOp gemm() const {
    GemmOp op = epilogue();
    op.input = space.buffers[job.norm_parts ? BUFFER_NORMED : stage.input];
    op.readable_rows = space.config.max_rows;
    op.weight = stage.weight.data;
    op.weight_type = stage.weight.format.type;
    op.evicts_weights = job.evicts_weights;
    op.constants = space.constants[job.stage];
    op.gather = gather();
    op.epsilon = stage.norm.epsilon;
    op.rms = stage.norm.rms;
    if (job.norm_parts) {
      op.normed = prescaled(job.norm_parts);
    } else {
      op.gain = stage.norm.gain;
    }
    if (job.next_parts) op.next = prescaled(job.next_parts);
    if (job.fuses_argmax) op.best_keys = space.best_keys;
    op.sampleable = plan.shape.sampleable;
    op.head_epsilon = stage.rotary.epsilon;
    op.partials = space.gemm_partials;
    op.arrivals = space.gemm_arrivals;
    if (space.needs_whole_heads(stage) && !job.norms_heads) {
      op.epilogue = EPILOGUE_STORE;
      op.out = floats(BUFFER_GEMM);
      op.stride = op.n;
    }
    take_columns(op);
    if (job.weights.n) {
      op.weight = space.dequantized[job.weights.buffer];
      op.weight_type = op.type;
      op.weight_is_copy = true;
    }
    if (job.next_weights.n) op.dequantizes = dequantization(job.next_weights);
    return op;
  }

  // Only logits and hidden layers come in slices.
  void take_columns(GemmOp &op) const {
    const size_t first = job.first_column;
    const size_t weights = op.weight_type == DTYPE_I4 ? int4_strip_index(op.k, first, 0) * sizeof(Int4Strip)
                                                      : first * weight_row_bytes(stage.weight.format, op.k);
    const size_t results = op.epilogue == EPILOGUE_GATE ? first / 2 : first;
    op.n = job.columns;
    op.constants += first;
    op.weight = static_cast<const char *>(op.weight) + weights;
    op.out = static_cast<char *>(op.out) + results * dtype_bytes(space.buffer_type(stage.output));
  }

  Dequantization dequantization(const WeightSlice &slice) const {
    const Matrix &weight = plan.stages[slice.stage].weight;
    const size_t row_bytes = weight_row_bytes(weight.format, weight.columns);
    return {static_cast<const char *>(weight.data) + slice.first * row_bytes,
            round_up(slice.n, WEIGHT_ROW_PADDING) * row_bytes, space.dequantized[slice.buffer]};
  }

  void run_dequantize() const {
    const Dequantization weights = dequantization(job.weights);
    stage.weight.format.type == DTYPE_I4
        ? dequantize_int4_weights(stream, space.config.dtype, stage.weight, weights.dequantized)
        : dequantize_int8_weights(stream, space.config.dtype, weights);
  }

  // cuBLAS gives bare sums, so its epilogue is a launch of its own.
  void run_cublas() const {
    const GemmOp op = gemm();
    const bool in_place = op.epilogue == EPILOGUE_STORE;
    float *sums = in_place ? static_cast<float *>(op.out) : floats(BUFFER_GEMM);
    const int stride = in_place ? op.stride : op.n;
    if (job.kind == LaunchKind::EPILOGUE) return run_epilogue(stream, op, sums, stride, nullptr);
    if (stream.timer) timer_start(stream, nullptr);
    gemm_cublas(stream, space.cublas, op, sums, stride);
    if (stream.timer) timer_stop(stream);
  }

  void run_embed() const {
    embed(stream,
          {space.config.dtype, stage.weight, stage.level, stage.positions, step, space.sampled,
           space.page_tokens, floats(BUFFER_RESIDUAL), space.next_gain(job.stage), prescaled(job.next_parts)},
          job.threads);
  }

  void run_norm() const {
    normalize(stream,
              {space.buffer_type(stage.output), job.rows, plan.shape.width, floats(stage.input), gather(),
               stage.norm, space.buffers[stage.output]},
              job.threads);
  }

  void run_prescale() const {
    finish_residual(stream, {space.buffer_type(BUFFER_NORMED),
                             job.rows,
                             plan.shape.width,
                             floats(stage.input),
                             gather(),
                             nullptr,
                             {},
                             stage.norm.gain,
                             prescaled(residual_parts(plan.shape.width)),
                             space.sink});
  }

  void run_norm_add() const {
    finish_residual(stream, {space.config.dtype, job.rows, plan.shape.width, floats(BUFFER_RESIDUAL), nullptr,
                             floats(BUFFER_GEMM), stage.norm, space.next_gain(job.stage),
                             prescaled(job.next_parts), space.sink});
  }

  // The head has read the residual by now, so the final norm may overwrite it. A profile lists the plan's
  // stages, which these two are not.
  void run_spans() const {
    KernelTimer *timer = std::exchange(stream.timer, nullptr);
    float *states = floats(BUFFER_RESIDUAL);
    normalize(stream, {DTYPE_F32, job.rows, plan.shape.width, states, nullptr, plan.final_norm, states});
    sum_spans(stream, space.span_sums, states, plan.shape.width, step);
    stream.timer = timer;
  }

  void run_heads() const {
    Attention op = attention();
    op.qkv_sums = floats(BUFFER_GEMM);
    op.rotary = stage.kind == STAGE_APPEND ? Rotary{} : stage.rotary;
    if (stage.kind == STAGE_HEAD_NORM) op.rotary.frequencies = nullptr;
    if (stage.kind == STAGE_ROTATE) op.rotary.query_gain = op.rotary.key_gain = nullptr;
    if (!stage_appends(&stage)) op.query = op.scales.data = nullptr;
    finish_heads(stream, op);
  }

  Attention attention() const {
    return {space.config.dtype,
            plan.shape.heads,
            stage.score_scale,
            stage.window && stage.window < space.config.context ? stage.window : NO_WINDOW,
            space.buffers[BUFFER_QUERY],
            space.buffers[BUFFER_ATTENDED],
            space.layer_cache(stage.layer),
            step,
            floats(BUFFER_SCORES),
            space.config.context,
            space.config.pages,
            space.attention_partials,
            space.attention_arrivals,
            space.sink,
            job.norms_heads ? floats(BUFFER_GEMM) : nullptr,
            job.norms_heads ? plan.stages[job.stage - 1].rotary : Rotary{},
            space.layer_scales(stage.layer)};
  }

  void run_attention() const {
    switch (job.attention.kernel) {
      case AttentionKernel::ROWS: return attend_rows(stream, attention(), job.attention);
      case AttentionKernel::DECODE: return attend_decode(stream, attention(), job.attention);
      case AttentionKernel::GROUPED: return attend_grouped(stream, attention(), job.attention);
      case AttentionKernel::MMA: return attend_flash(stream, attention());
      case AttentionKernel::MMA_SINGLES: return attend_flash_singles(stream, attention());
      case AttentionKernel::HOPPER: return attend_hopper(stream, attention());
    }
  }

  Drafting drafting() const {
    return {step, space.sampled, space.next_positions, space.page_tokens, space.results};
  }

  void run_sample() const {
    const PlanShape &shape = plan.shape;
    const Sample op = {floats(BUFFER_LOGITS) + size_t(job.first_logit) * plan_logits_stride(&shape),
                       space.adjusted_logits,
                       plan_logits_stride(&shape),
                       shape.vocabulary,
                       shape.sampleable,
                       job.first_output,
                       job.rows,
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
                       space.sink,
                       slot_rows(space.config),
                       job.fuses_argmax};
    if (step.shape.samples) sample_tokens(stream, op);
    if (step.shape.scored) score_tokens(stream, op);
    if (!distributions) return;
    const size_t row_bytes = shape.vocabulary * sizeof(float);
    stream.note(cudaMemcpy2DAsync(distributions + size_t(job.first_output) * shape.vocabulary, row_bytes,
                                  op.logits, op.stride * sizeof(float), row_bytes, job.rows,
                                  cudaMemcpyDeviceToHost, stream.handle));
    stream.follows_kernel = false;
  }
};

}  // namespace

void launch_step(Workspace &space, const Step &step, float *distributions) {
  auto run = [&](const Launch &job) { Launcher{space, step, distributions, job}.run(); };
  space.list_launches(
      step.shape, [](void *context, const Launch &job) { (*static_cast<decltype(run) *>(context))(job); },
      &run);
}
