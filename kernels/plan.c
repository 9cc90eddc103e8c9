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
  const Stage stage = {.layer = layer, .norm = norm, .weight = weight, .bias = bias, .rotary = rotary};
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_QUERY);
}

void plan_attention(Plan *plan, int layer, float score_scale) {
  const Stage stage = {.layer = layer, .score_scale = score_scale};
  append_as(plan, stage, STAGE_ATTENTION, BUFFER_QUERY, BUFFER_ATTENDED);
}

void plan_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias, Activation activation) {
  const Stage stage = {
      .layer = layer, .norm = norm, .weight = weight, .bias = bias, .activation = activation};
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_HIDDEN);
}

void plan_gated_up(Plan *plan, int layer, Norm norm, Matrix weight, const float *bias,
                   Activation activation) {
  const Stage stage = {
      .layer = layer, .norm = norm, .weight = weight, .bias = bias, .activation = activation, .gated = true};
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_HIDDEN);
}

void plan_add(Plan *plan, int layer, Buffer input, Matrix weight, const float *bias) {
  const Stage stage = {.layer = layer, .weight = weight, .bias = bias};
  append_as(plan, stage, STAGE_LINEAR, input, BUFFER_RESIDUAL);
}

void plan_logits(Plan *plan, Norm norm, Matrix head, Level level) {
  const Stage stage = {.on_outputs = true, .norm = norm, .weight = head, .level = level};
  append_as(plan, stage, STAGE_LINEAR, BUFFER_RESIDUAL, BUFFER_LOGITS);
  append_as(plan, stage, STAGE_SAMPLE, BUFFER_LOGITS, BUFFER_LOGITS);
}

static void expand_linear(Plan *out, Stage stage) {
  if (stage.norm.gain) append_as(out, stage, STAGE_NORM, BUFFER_RESIDUAL, BUFFER_NORMED);
  const bool head = stage.output == BUFFER_LOGITS;
  const Stage product = {.layer = stage.layer, .on_outputs = stage.on_outputs, .weight = stage.weight};
  append_as(out, product, STAGE_MATMUL, stage.norm.gain ? BUFFER_NORMED : stage.input,
            head ? BUFFER_LOGITS : BUFFER_GEMM);
  if (head) return;
  if (stage.bias) append_as(out, stage, STAGE_BIAS, BUFFER_GEMM, BUFFER_GEMM);
  if (stage.rotary.query_gain) append_as(out, stage, STAGE_HEAD_NORM, BUFFER_GEMM, BUFFER_GEMM);
  if (stage.rotary.frequencies) append_as(out, stage, STAGE_ROTATE, BUFFER_GEMM, BUFFER_GEMM);
  const StageKind last = stage.output == BUFFER_QUERY    ? STAGE_APPEND
                         : stage.output == BUFFER_HIDDEN ? STAGE_ACTIVATION
                                                         : STAGE_ADD;
  append_as(out, stage, last, BUFFER_GEMM, stage.output);
}

static void expand_attention(Plan *out, Stage stage) {
  append_as(out, stage, STAGE_SCORES, BUFFER_QUERY, BUFFER_SCORES);
  append_as(out, stage, STAGE_SOFTMAX, BUFFER_SCORES, BUFFER_SCORES);
  append_as(out, stage, STAGE_WEIGHTED_SUM, BUFFER_SCORES, BUFFER_ATTENDED);
}

bool plan_expand(Plan *out, const Plan *plan, bool linear, bool attention, Error *error) {
  *out = (Plan){.shape = plan->shape, .out_of_memory = plan->out_of_memory};
  for (size_t i = 0; i < plan->count; i++) {
    const Stage stage = plan->stages[i];
    if (linear && stage.kind == STAGE_LINEAR) {
      expand_linear(out, stage);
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

static size_t row_elements(const PlanShape *shape, const Stage *stage, Buffer buffer, int context) {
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

size_t plan_row_elements(const Plan *plan, Buffer buffer, int context) {
  size_t most = buffer == BUFFER_RESIDUAL ? plan->shape.width : 0;
  for (size_t i = 0; i < plan->count; i++) {
    const Stage *stage = &plan->stages[i];
    if (stage->input != buffer && stage->output != buffer) continue;
    const size_t elements = row_elements(&plan->shape, stage, buffer, context);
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
      [STAGE_ROTATE] = "rotate", [STAGE_HEAD_NORM] = "head norm",
  };
  if (stage->kind != STAGE_LINEAR) return names[stage->kind];
  switch (stage->output) {
    case BUFFER_QUERY: return stage->rotary.frequencies ? "norm+linear+rotate+append" : "norm+linear+append";
    case BUFFER_HIDDEN: return stage->gated ? "norm+linear+gate" : "norm+linear+activation";
    case BUFFER_LOGITS: return "norm+head";
    default: return "linear+add";
  }
}
