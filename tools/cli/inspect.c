// `mini-infer inspect`: a model's config, tensors, plan and memory, and the devices at hand.
#include <stdlib.h>
#include <string.h>

#include "tools/common/session.h"
#include "tools/common/table.h"
#include "tools/common/terminal.h"

static Phrase bytes(json_object *object, const char *key) {
  return figure_bytes((double)field_integer(object, key));
}

static void add_devices(Table *table, json_object *devices) {
  for (size_t i = 0; i < field_count(devices, "cuda"); i++) {
    json_object *gpu = field_item(devices, "cuda", i);
    table_cell(table, "%s", field(gpu, "device"));
    table_cell(table, "%s%s", field(gpu, "name"), field(gpu, "error"));
  }
  if (!field_object(devices, "cuda_error")) return;
  table_cell(table, "cuda");
  table_cell(table, "none: %s", field(devices, "cuda_error"));
}

static void add_summary(TextBuffer *out, json_object *model, json_object *engine, json_object *devices) {
  Table table = {.layout = "ll"};
  TextBuffer line = {0};
  add_model_line(&line, model);
  TABLE_ADD(&table, "model", line.bytes);
  buffer_free(&line);
  if (*field(model, "path")) TABLE_ADD(&table, "path", field(model, "path"));
  table_cell(&table, "config");
  table_cell(&table,
             "%s: %s layers, width %s, %s heads of %s (%s for keys and values), context %s, vocabulary %s",
             field(model, "family"), field(model, "layers"), field(model, "width"), field(model, "heads"),
             field(model, "head_size"), field(model, "kv_heads"), field(model, "context"),
             field(model, "vocabulary"));
  if (field_integer(model, "window")) {
    table_cell(&table, "window");
    table_cell(&table, "%s tokens, in %s of the layers", field(model, "window"),
               field(model, "window_layers"));
  }
  table_cell(&table, "weights");
  const Phrase head = phrase("the head is %s and %s", field_integer(model, "tied") ? "tied" : "untied",
                             field_integer(model, "levelled") ? "levelled" : "not levelled");
  table_cell(&table, "%s parameters; %s", figure_count(field_integer(model, "parameters")).text,
             field_integer(model, "head") ? head.text : "there is no head, so it gives only embeddings");
  table_cell(&table, "kernels");
  table_cell(&table, "%s: attention %s, gemm %s, graphs %s, overlap %s, deterministic %s",
             field(engine, "kernels"), field(engine, "attention"), field(engine, "gemm"),
             field(engine, "graphs"), field(engine, "overlap"), field(engine, "deterministic"));
  if (*field(engine, "tuning")) TABLE_ADD(&table, "tuning", field(engine, "tuning"));
  table_cell(&table, "memory");
  table_cell(&table, "weights %s, KV cache %s for %s tokens in %s, scratch %s; measured peak %s",
             bytes(engine, "weight_bytes").text, bytes(engine, "kv_bytes").text,
             figure_count(field_integer(engine, "cache_tokens")).text, field(engine, "kv_dtype"),
             bytes(engine, "scratch_bytes").text, bytes(engine, "peak_bytes").text);
  add_devices(&table, devices);
  table_finish(&table, out);
}

// The first number that stands between dots, or -1.
static long layer_of(const char *name) {
  for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
    char *end = NULL;
    const long layer = strtol(dot + 1, &end, 10);
    if (end > dot + 1 && *end == '.') return layer;
  }
  return -1;
}

static void add_tensors(TextBuffer *out, json_object *model, bool all) {
  Table table = {.layout = "lll", .heading_rows = 1};
  table_cells(&table, "tensor|shape|format");
  for (size_t i = 0; i < field_count(model, "tensors"); i++) {
    json_object *tensor = field_item(model, "tensors", i);
    if (!all && layer_of(field(tensor, "name")) > 0) continue;
    TextBuffer shape = {0};
    buffer_put(&shape, "");
    for (size_t axis = 0; axis < field_count(tensor, "shape"); axis++) {
      buffer_format(&shape, "%s%s", axis ? " x " : "",
                    json_object_get_string(field_item(tensor, "shape", axis)));
    }
    TABLE_ADD(&table, field(tensor, "name"), shape.bytes, field(tensor, "dtype"));
    buffer_free(&shape);
  }
  table_finish(&table, out);
}

static void add_plan(TextBuffer *out, json_object *engine, bool all) {
  Table table = {.layout = "rlll", .heading_rows = 1};
  table_cells(&table, "layer|stage|decode kernel|prefill kernel");
  for (size_t i = 0; i < field_count(engine, "plan"); i++) {
    json_object *stage = field_item(engine, "plan", i);
    if (!all && field_integer(stage, "layer") > 0) continue;
    TABLE_ADD(&table, field_integer(stage, "layer") < 0 ? "" : field(stage, "layer"), field(stage, "stage"),
              field(stage, "decode_kernel"), field(stage, "prefill_kernel"));
  }
  table_finish(&table, out);
}

static void add_text(TextBuffer *out, json_object *model, json_object *engine, json_object *devices,
                     bool all) {
  add_summary(out, model, engine, devices);
  buffer_put(out, "\n");
  add_tensors(out, model, all);
  buffer_put(out, "\n");
  add_plan(out, engine, all);
  buffer_format(out, "\n%zu tensors and %zu stages%s\n", field_count(model, "tensors"),
                field_count(engine, "plan"), all ? "." : " in all; --all-layers lists those past layer 0.");
}

static int command_inspect(const Arguments *arguments) {
  minf_options *options = options_from(arguments);
  minf_model *opened = open_model(arguments->model, options, true);
  minf_engine *running = open_engine(opened, options);
  json_object *model = describe_model(opened);
  json_object *engine = describe_engine(running);
  minf_engine_close(running);
  minf_model_close(opened);
  minf_options_free(options);
  json_object *devices = describe_devices();

  TextBuffer out = {0};
  if (argument_on(arguments, "json")) {
    json_begin(&out, NULL, '{');
    emit_copy(&out, "model", model);
    emit_copy(&out, "engine", engine);
    emit_copy(&out, "devices", devices);
    buffer_put(&out, "}\n");
  } else {
    add_text(&out, model, engine, devices, argument_on(arguments, "all-layers"));
  }
  write_output(&out);
  buffer_free(&out);
  json_object_put(model);
  json_object_put(engine);
  json_object_put(devices);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"all-layers", SWITCH, "", "List the tensors and stages of every layer, not only the first."},
    JSON_FLAG,
    {0},
};

const Command inspect_command = {
    .name = "inspect",
    .usage = "[FLAGS]",
    .summary = "Show a model's config, tensors, plan and memory, and the devices.",
    .example = "mini-infer inspect --kernels unfused --quantize int8",
    .flags = flags,
    .options = "model engine -chat-template -prefix-reuse -speculate -profile",
    .run = command_inspect,
};
