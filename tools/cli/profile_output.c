#include "tools/cli/profile_output.h"

#include <math.h>
#include <stdlib.h>

#include "tools/common/output.h"
#include "tools/common/table.h"
#include "tools/common/terminal.h"

typedef struct {
  json_object *json;
  double total, mean, least, most;  // seconds
  double share, bytes_per_second;   // the last is NaN where the bytes are unknown
} KernelTime;

static int slower_first(const void *left, const void *right) {
  return compare_numbers(&((const KernelTime *)right)->total, &((const KernelTime *)left)->total);
}

// New [count].
static KernelTime *kernel_times(json_object *profile, size_t *count) {
  *count = field_count(profile, "kernels");
  KernelTime *times = new_items(*count, sizeof *times);
  double sum = 0;
  for (size_t i = 0; i < *count; i++) {
    json_object *kernel = field_item(profile, "kernels", i);
    const double total = 1e-9 * field_number(kernel, "total_ns"), calls = field_number(kernel, "calls");
    const double bytes = field_number(kernel, "bytes");
    times[i] = (KernelTime){.json = kernel,
                            .total = total,
                            .mean = total / calls,
                            .least = 1e-9 * field_number(kernel, "min_ns"),
                            .most = 1e-9 * field_number(kernel, "max_ns"),
                            .bytes_per_second = bytes > 0 ? bytes / total : NAN};
    sum += total;
  }
  for (size_t i = 0; i < *count; i++) times[i].share = times[i].total / sum;
  qsort(times, *count, sizeof *times, slower_first);
  return times;
}

void add_profile_table(TextBuffer *out, json_object *profile, bool bold) {
  size_t count = 0;
  KernelTime *times = kernel_times(profile, &count);
  Table table = {.layout = "llrrrrrrr", .heading_rows = bold};
  table_cells(&table, "stage|kernel|calls|total ms|mean µs|min µs|max µs|share|GB/s");
  for (const KernelTime *time = times; time < times + count; time++) {
    TABLE_ADD(&table, field(time->json, "stage"), field(time->json, "kernel"),
              figure_count(field_integer(time->json, "calls")).text);
    const double figures[] = {1e3 * time->total, 1e6 * time->mean, 1e6 * time->least, 1e6 * time->most};
    for (size_t i = 0; i < COUNT_OF(figures); i++) table_cell(&table, "%s", figure_rate(figures[i]).text);
    table_cell(&table, "%.1f%%", 100 * time->share);
    table_cell(&table, "%s", figure_rate(time->bytes_per_second / 1e9).text);
  }
  table_finish(&table, out);
  free(times);
}

void emit_profile(TextBuffer *json, const char *key, json_object *profile) {
  size_t count = 0;
  KernelTime *times = kernel_times(profile, &count);
  json_begin(json, key, '{');
  emit_copy(json, "steps", field_object(profile, "steps"));
  json_begin(json, "kernels", '[');
  for (const KernelTime *time = times; time < times + count; time++) {
    json_begin(json, NULL, '{');
    json_put_string(json, "stage", field(time->json, "stage"));
    json_put_string(json, "kernel", field(time->json, "kernel"));
    json_put_integer(json, "calls", field_integer(time->json, "calls"));
    json_put_number(json, "total_seconds", time->total);
    json_put_number(json, "mean_seconds", time->mean);
    json_put_number(json, "min_seconds", time->least);
    json_put_number(json, "max_seconds", time->most);
    json_put_number(json, "share", time->share);
    json_put_number(json, "bytes_per_s", time->bytes_per_second);
    json_end(json, '}');
  }
  buffer_put(json, "]}");
  free(times);
}

static void open_event(Trace *trace, const char *name, const char *phase) {
  buffer_put(&trace->events, trace->events.length ? ",\n{" : "{");
  json_put_string(&trace->events, "name", name);
  json_put_string(&trace->events, "ph", phase);
  json_put_integer(&trace->events, "pid", trace->tracks);
  json_put_integer(&trace->events, "tid", trace->tracks);
}

void trace_add(Trace *trace, const char *title, json_object *profile) {
  static const char *const details[] = {"step", "layer", "rows", "bytes"};
  TextBuffer *json = &trace->events;
  trace->tracks++;
  open_event(trace, "process_name", "M");
  json_begin(json, "args", '{');
  json_put_string(json, "name", title);
  buffer_put(json, "}}");
  const size_t count = field_count(profile, "calls");
  for (size_t i = 0; i < count; i++) {
    json_object *call = field_item(profile, "calls", i);
    json_object *kernel = field_item(profile, "kernels", (size_t)field_number(call, "kernel"));
    open_event(trace, field(kernel, "stage"), "X");
    buffer_format(json, ", \"ts\": %.3f, \"dur\": %.3f", field_number(call, "start_ns") / 1e3,
                  field_number(call, "duration_ns") / 1e3);
    json_begin(json, "args", '{');
    json_put_string(json, "kernel", field(kernel, "kernel"));
    for (size_t j = 0; j < COUNT_OF(details); j++)
      json_put_integer(json, details[j], field_integer(call, details[j]));
    buffer_put(json, "}}");
  }
  if (field_number(profile, "dropped_calls") > 0) {
    note("the trace of %s holds its first %s calls, and leaves out %s", title,
         figure_count((int64_t)count).text, figure_count(field_integer(profile, "dropped_calls")).text);
  }
}

void trace_finish(Trace *trace, const Arguments *arguments) {
  const char *path = argument(arguments, "trace");
  if (path) {
    TextBuffer file = {0};
    buffer_format(
        &file,
        "{\"displayTimeUnit\": \"ns\", \"otherData\": {\"version\": \"mini-infer %s\"}, \"traceEvents\": [\n",
        minf_version());
    buffer_add(&file, trace->events.bytes, trace->events.length);
    buffer_put(&file, "\n]}\n");
    write_output_file(path, &file);
    buffer_free(&file);
  }
  buffer_free(&trace->events);
}
