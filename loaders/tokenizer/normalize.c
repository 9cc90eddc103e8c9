#include "loaders/tokenizer/normalize.h"

#include <stdlib.h>

static void copy_unchanged(Normalized *out, Text text, size_t end) {
  const size_t copied = out->edit_count ? out->edits[out->edit_count - 1].original.end : 0;
  buffer_append(&out->output, text_slice(text, copied, end));
}

static bool replace(Normalized *out, Text text, TokenSpan span, Text replacement, Error *error) {
  if (!grow_array(&out->edits, &out->edit_capacity, out->edit_count + 1, sizeof *out->edits, error))
    return false;
  copy_unchanged(out, text, span.start);
  out->edits[out->edit_count++] = (Edit){span, {out->output.length, out->output.length + replacement.length}};
  buffer_append(&out->output, replacement);
  return true;
}

static bool compose_clusters(Normalized *out, Text text, Error *error) {
  for (TokenSpan span = nfc_next_cluster(text, 0); span.start < span.end;
       span = nfc_next_cluster(text, span.end)) {
    const Text cluster = text_slice(text, span.start, span.end);
    Text composed;
    if (!nfc_compose(&out->nfc, cluster, &composed, error)) return false;
    if (!text_equal(cluster, composed) && !replace(out, text, span, composed, error)) return false;
  }
  return true;
}

static bool replace_marks(Normalized *out, Text text, Error *error) {
  for (size_t at = 0; at < text.length; at++) {
    if (has_space_mark(text, at) &&
        !replace(out, text, (TokenSpan){at, at + SPACE_MARK_BYTES}, text_of(" "), error)) {
      return false;
    }
  }
  return true;
}

bool normalize(Normalized *out, Normalizer normalizer, Text *text, Error *error) {
  out->output.length = out->edit_count = 0;
  if ((normalizer.composes && !compose_clusters(out, *text, error)) ||
      (normalizer.adds_space && text->length && !replace(out, *text, (TokenSpan){0}, text_of(" "), error)) ||
      (normalizer.merges_marks && !replace_marks(out, *text, error))) {
    return false;
  }
  if (out->edit_count == 0) return true;
  copy_unchanged(out, *text, text->length);
  *text = buffer_text(&out->output);
  return buffer_check(&out->output, error);
}

size_t normalized_origin(const Normalized *normalized, size_t position) {
  size_t low = 0, high = normalized->edit_count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (normalized->edits[middle].normalized.start < position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (low == 0) return position;
  const Edit *edit = &normalized->edits[low - 1];
  return edit->original.end + (position > edit->normalized.end ? position - edit->normalized.end : 0);
}

void normalized_free(Normalized *normalized) {
  free(normalized->output.bytes);
  free(normalized->edits);
  free(normalized->nfc.points);
}
