#include "kernels/plan.h"

#include <stdlib.h>

#include "engine/base/memory.h"

void plan_append(Plan *plan, Stage stage) {
  Error error;
  if (grow_array(&plan->stages, &plan->capacity, plan->count + 1, sizeof stage, &error)) {
    plan->stages[plan->count++] = stage;
  } else {
    plan->out_of_memory = true;
  }
}

void plan_free(Plan *plan) {
  free(plan->stages);
  *plan = (Plan){0};
}

static void append_as(Plan *plan, Stage stage, StageKind kind, Buffer input, Buffer output) {
  stage.kind = kind;
  stage.input = input;
  stage.output = output;
  plan_append(plan, stage);
}

void plan_embed(Plan *plan, Matrix table, Level level, const float *positions) {
  const Stage stage = {.weight = table, .level = level, .positions = positions};
  append_as(plan, stage, STAGE_EMBED, BUFFER_RESIDUAL, BUFFER_RESIDUAL);
}

void plan_qkv(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Rotary rotary) {
  Stage stage = {.layer = layer, .norm = norm, .weight = weight, .bias = bias, .rotary = rotary};
  stage.epilogue = rotary.frequencies ? EPILOGUE_ROTATE : EPILOGUE_APPEND;
  if (rotary.query_gain) stage.epilogue = EPILOGUE_HEAD_NORM;
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_QUERY);
}

void plan_attention(Plan *plan, int layer, float score_scale, int window) {
  const Stage stage = {.layer = layer, .score_scale = score_scale, .window = window};
  append_as(plan, stage, STAGE_ATTENTION, BUFFER_QUERY, BUFFER_ATTENDED);
}

void plan_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Activation activation) {
  Stage stage = {.layer = layer, .norm = norm, .weight = weight, .bias = bias, .activation = activation};
  stage.epilogue = EPILOGUE_ACTIVATE;
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_HIDDEN);
}

void plan_gated_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias,
                   Activation activation) {
  Stage stage = {.layer = layer, .norm = norm, .weight = weight, .bias = bias, .activation = activation};
  stage.epilogue = EPILOGUE_GATE;
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_HIDDEN);
}

void plan_add(Plan *plan, int layer, Buffer input, Matrix weight, const float *bias) {
  const Stage stage = {.layer = layer, .weight = weight, .bias = bias, .epilogue = EPILOGUE_ADD};
  append_as(plan, stage, STAGE_LINEAR, input, BUFFER_RESIDUAL);
}

// A norm needs whole rows of sums, which no block of a GEMM has.
void plan_normed_add(Plan *plan, int layer, Buffer input, Matrix weight, const float *bias, Norm norm) {
  append_as(plan, (Stage){.layer = layer, .weight = weight, .bias = bias}, STAGE_LINEAR, input, BUFFER_GEMM);
  const Stage stage = {.layer = layer, .norm = norm, .weight.rows = weight.rows, .epilogue = EPILOGUE_ADD};
  append_as(plan, stage, STAGE_NORM_ADD, BUFFER_GEMM, BUFFER_RESIDUAL);
}

void plan_logits(Plan *plan, Norm norm, Matrix head, Level level) {
  const Stage stage = {.on_outputs = true, .norm = norm, .weight = head, .level = level};
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_LOGITS);
  append_as(plan, stage, STAGE_SAMPLE, BUFFER_LOGITS, BUFFER_LOGITS);
}

static void expand_linear(Plan *out, Stage fused) {
  Stage part = fused;
  part.epilogue = EPILOGUE_STORE;
  if (fused.norm.gain) append_as(out, part, STAGE_NORM, BUFFER_RESIDUAL, BUFFER_NORMED);
  const bool stores = fused.epilogue == EPILOGUE_STORE;
  const Stage matmul = {.layer = fused.layer, .on_outputs = fused.on_outputs, .weight = fused.weight};
  append_as(out, matmul, STAGE_MATMUL, fused.norm.gain ? BUFFER_NORMED : fused.input,
            stores ? fused.output : BUFFER_GEMM);
  if (fused.bias) append_as(out, part, STAGE_BIAS, BUFFER_GEMM, BUFFER_GEMM);
  if (stores) return;
  if (fused.rotary.query_gain) append_as(out, part, STAGE_HEAD_NORM, BUFFER_GEMM, BUFFER_GEMM);
  if (fused.rotary.frequencies) append_as(out, part, STAGE_ROTATE, BUFFER_GEMM, BUFFER_GEMM);
  static const StageKind last[] = {[EPILOGUE_ACTIVATE] = STAGE_ACTIVATION,
                                   [EPILOGUE_GATE] = STAGE_ACTIVATION,
                                   [EPILOGUE_ADD] = STAGE_ADD,
                                   [EPILOGUE_APPEND] = STAGE_APPEND};
  part.epilogue = stage_appends(&fused) ? EPILOGUE_APPEND : fused.epilogue;
  append_as(out, part, last[part.epilogue], BUFFER_GEMM, fused.output);
}

static void expand_norm_add(Plan *out, Stage fused) {
  Stage part = fused;
  part.epilogue = EPILOGUE_STORE;
  append_as(out, part, STAGE_NORM, BUFFER_GEMM, BUFFER_GEMM);
  append_as(out, fused, STAGE_ADD, BUFFER_GEMM, BUFFER_RESIDUAL);
}

static void expand_attention(Plan *out, Stage stage) {
  append_as(out, stage, STAGE_SCORES, BUFFER_QUERY, BUFFER_SCORES);
  append_as(out, stage, STAGE_SOFTMAX, BUFFER_SCORES, BUFFER_SCORES);
  append_as(out, stage, STAGE_WEIGHTED_SUM, BUFFER_SCORES, BUFFER_ATTENDED);
}

bool plan_expand(Plan *out, const Plan *plan, bool linear, bool attention, Error *error) {
  *out = *plan;
  out->stages = NULL;
  out->count = out->capacity = 0;
  for (size_t i = 0; i < plan->count; i++) {
    const Stage stage = plan->stages[i];
    if (linear && stage.kind == STAGE_LINEAR) {
      expand_linear(out, stage);
    } else if (linear && stage.kind == STAGE_NORM_ADD) {
      expand_norm_add(out, stage);
    } else if (attention && stage.kind == STAGE_ATTENTION) {
      expand_attention(out, stage);
    } else {
      plan_append(out, stage);
    }
  }
  if (!out->out_of_memory) return true;
  plan_free(out);
  return FAIL(error, ERROR_MEMORY, "out of memory while planning the forward pass");
}

PlanTail plan_tail(const Plan *plan) {
  size_t end = 0;
  while (end < plan->count && !plan->stages[end].on_outputs) end++;
  PlanTail tail = {end, end};
  for (size_t i = 0; end < plan->count && i < end; i++) {
    if (stage_appends(&plan->stages[i])) tail.first_pruned = i + 1;
  }
  return tail;
}

size_t stage_row_elements(const PlanShape *shape, const Stage *stage, Buffer buffer, int context) {
  switch (buffer) {
    case BUFFER_QUERY:
    case BUFFER_ATTENDED: return (size_t)shape->heads * shape->head_size;
    case BUFFER_HIDDEN: return buffer == stage->output ? stage_hidden_width(stage) : stage->weight.columns;
    case BUFFER_GEMM: return stage->weight.rows;
    case BUFFER_SCORES: return (size_t)shape->heads * context;
    case BUFFER_LOGITS: return plan_logits_stride(shape);
    default: return shape->width;
  }
}

bool plan_has_weights(const Plan *plan, DType type) {
  for (size_t i = 0; i < plan->count; i++) {
    if (stage_has_gemm(&plan->stages[i]) && plan->stages[i].weight.format.type == type) return true;
  }
  return false;
}

size_t plan_row_elements(const Plan *plan, Buffer buffer, int context) {
  size_t most = buffer == BUFFER_RESIDUAL ? plan->shape.width : 0;
  for (size_t i = 0; i < plan->count; i++) {
    const Stage *stage = &plan->stages[i];
    if (stage->input != buffer && stage->output != buffer) continue;
    const size_t elements = stage_row_elements(&plan->shape, stage, buffer, context);
    if (elements > most) most = elements;
  }
  return most;
}

const char *stage_name(const Stage *stage) {
  static const char *const names[] = {
      [STAGE_EMBED] = "embed",   [STAGE_ATTENTION] = "attention",   [STAGE_SAMPLE] = "choose",
      [STAGE_NORM] = "norm",     [STAGE_MATMUL] = "matmul",         [STAGE_BIAS] = "bias",
      [STAGE_ADD] = "add",       [STAGE_ACTIVATION] = "activation", [STAGE_APPEND] = "append",
      [STAGE_SCORES] = "scores", [STAGE_SOFTMAX] = "softmax",       [STAGE_WEIGHTED_SUM] = "weighted sum",
      [STAGE_ROTATE] = "rotate", [STAGE_HEAD_NORM] = "head norm",   [STAGE_NORM_ADD] = "norm+add",
  };
  static const char *const linear_names[] = {
      [EPILOGUE_STORE] = "norm+head",
      [EPILOGUE_ACTIVATE] = "norm+linear+activation",
      [EPILOGUE_GATE] = "norm+linear+gate",
      [EPILOGUE_ADD] = "linear+add",
      [EPILOGUE_APPEND] = "norm+linear+append",
      [EPILOGUE_ROTATE] = "norm+linear+rotate+append",
      [EPILOGUE_HEAD_NORM] = "norm+linear+rotate+append",
  };
  if (stage->kind == STAGE_LINEAR && stage->output == BUFFER_GEMM) return "linear";
  return stage->kind == STAGE_LINEAR ? linear_names[stage->epilogue] : names[stage->kind];
}
