#include "models/load/join.h"

static bool is_vector(const Source *source) { return source->spec->rows == EXTENT_ONE; }
static int outputs_of(const Source *source) { return is_vector(source) ? source->columns : source->rows; }

Join join_at(const Source *sources, size_t available, int head_size) {
  Join join = {.parts = sources, .head_size = head_size};
  for (const Source *part = sources; part < sources + available; part++, join.count++) {
    if (part->layer != sources->layer || part->spec->offset != sources->spec->offset) break;
    join.outputs += outputs_of(part);
  }
  return join;
}

size_t join_elements(const Join *join) {
  return (size_t)join->outputs * (is_vector(join->parts) ? 1 : (size_t)join->parts->columns);
}

Origin join_origin(const Join *join, int output) {
  const Source *part = join->parts;
  if (part->spec->order == ORDER_ALTERNATING)
    return (Origin){part + output % join->count, output / join->count};
  for (; output >= outputs_of(part); part++) output -= outputs_of(part);
  if (part->spec->order == ORDER_PLAIN) return (Origin){part, output};
  const int within = output % join->head_size;
  return (Origin){part, output - within + within / 2 + within % 2 * (join->head_size / 2)};
}

void join_read_rows(const Join *join, int first, int count, float *out) {
  if (join->count == 1 && join->parts->spec->order != ORDER_PAIRS) {
    source_read(join->parts, first, count, out);
    return;
  }
  for (int i = 0; i < count; i++) {
    const Origin origin = join_origin(join, first + i);
    source_read(origin.part, origin.index, 1, out + (size_t)i * origin.part->columns);
  }
}

void join_read_all(const Join *join, float *out) {
  if (!is_vector(join->parts)) {
    join_read_rows(join, 0, join->outputs, out);
    return;
  }
  for (int i = 0; i < join->outputs; i++) {
    const Origin origin = join_origin(join, i);
    out[i] = source_element(origin.part, origin.index);
  }
}
