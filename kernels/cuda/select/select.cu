#include "kernels/cuda/select/select.cuh"

#include <algorithm>
#include <cstdlib>

void Selector::set_plan(const Plan *chosen) {
  plan = chosen;
  has_int4 = plan_has_weights(plan, DTYPE_I4);
  has_small_int8_layers = std::all_of(plan->stages, plan->stages + plan->count, [](const Stage &stage) {
    return !stage_has_gemm(&stage) || stage.on_outputs ||
           (stage.weight.format.type == DTYPE_I8 &&
            1.0 * stage.weight.rows * stage.weight.columns <= SMALL_MATRIX);
  });
}

const float *Selector::next_gain(size_t stage) const {
  if (plan->stages[stage].output != BUFFER_RESIDUAL || config.dtype == DTYPE_F32) return nullptr;
  for (size_t i = stage + 1; i < plan->count; i++) {
    const Stage &later = plan->stages[i];
    if (later.kind == STAGE_LINEAR && later.norm.gain) return later.norm.gain;
    if (later.output == BUFFER_RESIDUAL || later.output == BUFFER_NORMED) break;
  }
  return nullptr;
}

// Of several, the one that was tuned at the nearest size.
int Selector::find_tuning(StepSize size) const {
  const auto distance = [&](const StepTuning *to) {
    return std::pair(to->max_rows, abs(to->tokens - size.longest));
  };
  int found = 0;
  for (int number = 1; number <= static_cast<int>(tuning_count); number++) {
    if (tuned_step_covers(tuning_at(number), size) &&
        (!found || distance(tuning_at(number)) < distance(tuning_at(found))))
      found = number;
  }
  return found;
}

AttentionProblem Selector::attention_problem(int rows, int sequences, int longest) const {
  return {config.dtype,
          rows,
          sequences,
          plan->shape.heads,
          plan->shape.kv_heads,
          plan->shape.head_size,
          longest,
          config.kv_type == DTYPE_I8};
}

bool Selector::has_stage(StageKind kind) const {
  return std::any_of(plan->stages, plan->stages + plan->count,
                     [&](const Stage &stage) { return stage.kind == kind; });
}

AttentionLaunch Selector::singles_launch(int rows, int longest) const {
  const AttentionProblem problem = attention_problem(rows, rows, longest);
  return config.deterministic ? select_deterministic_attention(gpu, problem, true)
                              : select_grouped(gpu, problem);
}

AttentionLaunch Selector::attention_launch(int rows, int sequences, int longest,
                                           const StepTuning *tuning) const {
  const AttentionProblem problem = attention_problem(rows, sequences, longest);
  if (config.deterministic) return select_deterministic_attention(gpu, problem, has_stage(STAGE_ATTENTION));
  const AttentionLaunch usual = select_attention(gpu, problem);
  if (!tuning || tuning->shapes[TUNED_ATTENTION].kernel == LAUNCH_DEFAULT ||
      (rows != sequences && sequences > 1))
    return usual;
  AttentionLaunch choice = tuning->attention;
  const int splits = tuning->shapes[TUNED_ATTENTION].splits;
  choice.splits = splits ? splits : usual.splits;
  return choice;
}

GemmProblem Selector::gemm_problem(const Stage &stage, int m) const {
  GemmProblem problem = {};
  problem.n = stage.weight.rows;
  problem.k = stage.weight.columns;
  problem.epilogue = needs_whole_heads(stage) ? EPILOGUE_STORE : stage.epilogue;
  if (stage.norm.gain) problem.norm = stage.norm.rms ? NormKind::RMS : NormKind::LAYER;
  if (appends(problem.epilogue)) {
    problem.kv_heads = plan->shape.kv_heads;
    problem.head_size = plan->shape.head_size;
  }
  problem.erf = stage.activation == ACTIVATION_GELU_ERF;
  problem.type = config.dtype;
  problem.format = stage.weight.format;
  problem.m = m;
  // The GEMMs keep the head's gains where a LayerNorm has its constants.
  if (stage.epilogue == EPILOGUE_HEAD_NORM && stage.norm.rms && !quantizes_heads(stage))
    problem.normed_head_size = plan->shape.head_size;
  problem.among_int4 = weight_is_quantized(problem.format) && has_int4;
  problem.among_small_int8 = has_small_int8_layers && !stage.on_outputs;
  problem.fused = stage.kind == STAGE_LINEAR;
  problem.aligned = stage.on_outputs || (stage_appends(&stage) ? plan->shape.head_size : problem.n) % 8 == 0;
  return problem;
}

GemmLaunch Selector::gemm_launch(const Stage &stage, int m, const StepTuning *tuning) const {
  const TunedOp op = tuned_op_of(&stage);
  if (tuning && tuning->shapes[op].kernel != LAUNCH_DEFAULT &&
      tuning->weight_types[op] == stage.weight.format.type)
    return tuning->gemms[op];
  return untuned_gemm(gemm_problem(stage, m));
}

GemmLaunch Selector::untuned_gemm(const GemmProblem &problem) const {
  return (config.deterministic ? select_deterministic_gemm : select_gemm)(gpu, config.gemm, problem);
}

size_t Selector::dequantized_elements() const {
  constexpr int HEAD_ROWS = 4096;
  size_t most = 0;
  for (const Stage *stage = plan->stages; stage < plan->stages + plan->count; stage++) {
    if (!stage_has_gemm(stage) || !weight_is_quantized(stage->weight.format)) continue;
    const int n = stage->on_outputs ? min_int(stage->weight.rows, HEAD_ROWS) : stage->weight.rows;
    most = std::max(most, size_t(round_up(n, 64)) * stage->weight.columns);
  }
  return most;
}

int Selector::dequantized_buffers() const { return gpu.hopper && !has_int4 ? 2 : 1; }

StepShape Selector::shape_of(const Batch &batch) const {
  int longest = 0, singles = 0, longest_single = 0;
  for (const BatchSequence *at = batch.sequences; at < batch.sequences + batch.sequence_count; at++) {
    longest = max_int(longest, at->position + at->rows);
    if (at->rows > 1) continue;
    singles++;
    longest_single = max_int(longest_single, at->position + 1);
  }
  const int tuning = find_tuning({batch.row_count, batch.sequence_count, longest});
  const AttentionLaunch attention =
      attention_launch(batch.row_count, batch.sequence_count, longest, tuning_at(tuning));
  const bool fused = has_stage(STAGE_ATTENTION);
  StepShape shape = fused ? step_shape(batch, attention.tile_rows, singles)
                          : step_shape(batch, min_int(attention.tile_rows, 64), 0);
  if (fused && attention.tile_rows == 0) {
    shape.splits = attention.splits;
  } else if (shape.singles > 0) {
    shape.splits = singles_launch(singles, longest_single).splits;
  }
  shape.long_context = fused && longest_single > LONG_CONTEXT;
  shape.tuning = tuning;
  shape.advances &= plan->stages[plan->count - 1].kind == STAGE_SAMPLE;
  return shape;
}

const char *Selector::kernel_name(const Stage &stage, int rows, int sequences) const {
  const StepTuning *tuning = tuning_at(find_tuning({rows, sequences, USUAL_TUNED_TOKENS}));
  if (stage_has_gemm(&stage)) {
    const GemmLaunch gemm = gemm_launch(stage, rows, tuning);
    return gemm.specialised ? "skinny mma, specialised" : gemm_kernel_name(gemm.kernel);
  }
  const AttentionLaunch attention = attention_launch(rows, sequences, 1, tuning);
  switch (stage.kind) {
    case STAGE_ATTENTION: return attention_kernel_name(attention.kernel);
    case STAGE_SCORES:
    case STAGE_WEIGHTED_SUM: return attention.tile_rows == 0 ? "materialised, by row" : "materialised, mma";
    default: return stage_name(&stage);
  }
}
