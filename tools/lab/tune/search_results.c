// What a search found, for people and as JSON.
#include "tools/lab/tune/tuner.h"

#include <stdio.h>

#include "tools/common/table.h"

static const char *const result_names[] = {"right", "wrong", "unusable"};

StepName step_name(StepSize size) {
  StepName name;
  if (size.rows == size.sequences) {
    snprintf(name.text, sizeof name.text, "decode, %d sequence%s of %d tokens", size.rows, plural(size.rows),
             size.longest);
  } else {
    snprintf(name.text, sizeof name.text, "prompt of %d tokens", size.rows);
  }
  return name;
}

static const Candidate *kept(const Search *search, const OpSweep *sweep) {
  for (size_t i = 1; i < sweep->count; i++) {
    if (launch_shapes_equal(&sweep->candidates[i].shape, &search->winners.shapes[sweep->op]))
      return &sweep->candidates[i];
  }
  return sweep->candidates;
}

static void add_candidate(Table *table, const Search *search, const OpSweep *sweep, const char *role,
                          const Candidate *candidate) {
  table_cell(table, "%s", role);
  table_cell(table, "%s", launch_shape_text(&candidate->shape).text);
  if (candidate->result == RESULT_RIGHT) {
    table_cell(table, "%.1f", 1e6 * candidate->seconds);
    table_cell(table, "%+.1f%%", 100 * (candidate->seconds / sweep->candidates->seconds - 1));
  } else {
    table_cell(table, "%s", result_names[candidate->result]);
    table_cell(table, "%s", "");
  }
  table_cell(table, "%s", candidate == kept(search, sweep) ? "kept" : "");
}

static void add_sweep(Table *table, const Search *search, const OpSweep *sweep, const Plan *plan, bool all) {
  const Matrix *weight = &tuned_stage(plan, sweep->op)->weight;
  const Candidate *best = sweep_best(sweep), *worst = sweep_worst(sweep);
  for (const Candidate *candidate = sweep->candidates; candidate < sweep->candidates + sweep->count;
       candidate++) {
    const bool first = candidate == sweep->candidates;
    static const char *const roles[2][3] = {{"", "best", "worst"},
                                            {"default", "default, best", "default, worst"}};
    const char *role = roles[first][candidate == best ? 1 : 2 * (candidate == worst)];
    if (!all && !*role && candidate != kept(search, sweep) && candidate->result != RESULT_WRONG) continue;
    if (!first) {
      table_cells(table, "|");
    } else if (sweep->op <= TUNED_HEAD) {
      table_cell(table, "%s, %d to %d", tuned_op_name(sweep->op), weight->columns, weight->rows);
    } else {
      table_cell(table, "%s", tuned_op_name(sweep->op));
    }
    if (first) table_cell(table, "%zu", sweep->count);
    add_candidate(table, search, sweep, role, candidate);
  }
}

void add_search(TextBuffer *out, const Search *search, const Plan *plan, bool all) {
  const TunedStep *winners = &search->winners;
  buffer_format(out, "\n%s\n", step_name(search->size).text);
  Table table = {.layout = "lrllrrl", .heading_rows = 1};
  table_cells(&table, "op|tried||launch shape|step, us|to default|");
  for (size_t i = 0; i < search->sweep_count; i++) add_sweep(&table, search, &search->sweeps[i], plan, all);
  table_finish(&table, out);
  if (!has_winners(winners)) {
    buffer_format(out, "The defaults stay, at %.1f us: nothing was faster beyond the noise.\n",
                  1e6 * search->default_seconds);
    return;
  }
  buffer_format(out, "Together: %.1f us against the defaults' %.1f, %.3fx as fast. For steps of ",
                1e6 * search->tuned_seconds, 1e6 * search->default_seconds,
                search->default_seconds / search->tuned_seconds);
  if (winners->min_rows < winners->max_rows) buffer_format(out, "%d to ", winners->min_rows);
  buffer_format(out, "%d row%s", winners->max_rows, plural(winners->max_rows));
  if (winners->min_tokens) buffer_format(out, ", from %d tokens", winners->min_tokens);
  if (winners->max_tokens) buffer_format(out, ", up to %d tokens", winners->max_tokens);
  buffer_put(out, ".\n");
}

static void emit_candidate(TextBuffer *json, const Candidate *candidate) {
  const LaunchShape *shape = &candidate->shape;
  json_begin(json, NULL, '{');
  json_put_string(json, "shape", launch_shape_text(shape).text);
  json_put_string(json, "kernel", launch_kernel_name(shape->kernel));
  json_put_integer(json, "rows", shape->rows);
  json_put_integer(json, "columns", shape->columns);
  json_put_integer(json, "threads", shape->threads);
  json_put_integer(json, "chunks", shape->chunks);
  json_put_integer(json, "splits", shape->splits);
  json_put_string(json, "result", result_names[candidate->result]);
  if (candidate->result != RESULT_UNUSABLE) json_put_number(json, "difference", candidate->difference);
  if (candidate->result == RESULT_RIGHT) json_put_number(json, "step_us", 1e6 * candidate->seconds);
  json_end(json, '}');
}

static void emit_sweep(TextBuffer *json, const Search *search, const OpSweep *sweep, const Plan *plan) {
  json_begin(json, NULL, '{');
  json_put_string(json, "op", tuned_op_name(sweep->op));
  if (sweep->op <= TUNED_HEAD) {
    json_put_integer(json, "columns", tuned_stage(plan, sweep->op)->weight.rows);
    json_put_integer(json, "depth", tuned_stage(plan, sweep->op)->weight.columns);
  }
  json_put_integer(json, "default", 0);
  json_put_integer(json, "best", sweep_best(sweep) - sweep->candidates);
  json_put_integer(json, "worst", sweep_worst(sweep) - sweep->candidates);
  json_put_integer(json, "kept", kept(search, sweep) - sweep->candidates);
  json_begin(json, "candidates", '[');
  for (size_t i = 0; i < sweep->count; i++) emit_candidate(json, &sweep->candidates[i]);
  json_end(json, ']');
  json_end(json, '}');
}

void emit_search(TextBuffer *json, const Search *search, const Plan *plan) {
  json_begin(json, NULL, '{');
  json_put_string(json, "name", step_name(search->size).text);
  json_put_string(json, "phase", search->winners.decodes ? "decode" : "prompt");
  json_put_integer(json, "rows", search->size.rows);
  json_put_integer(json, "min_rows", search->winners.min_rows);
  json_put_integer(json, "tokens", search->size.longest);
  json_put_integer(json, "min_tokens", search->winners.min_tokens);
  json_put_integer(json, "max_tokens", search->winners.max_tokens);
  json_put_bool(json, "tuned", has_winners(&search->winners));
  json_put_number(json, "default_us", 1e6 * search->default_seconds);
  json_put_number(json, "tuned_us", 1e6 * search->tuned_seconds);
  json_begin(json, "ops", '[');
  for (size_t i = 0; i < search->sweep_count; i++) emit_sweep(json, search, &search->sweeps[i], plan);
  json_end(json, ']');
  json_end(json, '}');
}
