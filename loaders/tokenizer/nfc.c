// Only clusters go through utf8proc: a run of unsettled characters with the one before it. So ordinary text
// is not copied, and characters that are newer than the tables of `tokenizers` stay untouched, as they do
// there.
#include "loaders/tokenizer/nfc.h"

#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "loaders/tokenizer/unicode.h"

enum { MAX_DECOMPOSITION = 4, COMBINING_CLASSES = 256, FEW_MARKS = 16 };

static int combining_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

static bool can_be_base(uint32_t point) {
  return combining_class((int32_t)point) == 0 && unicode_stand_in(point) == point;
}

TokenSpan nfc_next_cluster(Text text, size_t at) {
  uint32_t point = 0, base = 0;
  size_t base_start = at;
  while (at < text.length) {
    const size_t length = utf8_decode(text.bytes + at, &point);
    if (point >= 0x80 && unicode_is_unsettled(point)) break;
    base = point;
    base_start = at;
    at += length;
  }
  TokenSpan cluster = {at < text.length && can_be_base(base) ? base_start : at, at};
  while (cluster.end < text.length) {
    const size_t length = utf8_decode(text.bytes + cluster.end, &point);
    if (!unicode_is_unsettled(point)) break;
    cluster.end += length;
  }
  return cluster;
}

// A stable sort by combining class. utf8proc's own takes quadratic time on a long run of marks.
static void sort_marks(int32_t *marks, size_t count, int32_t *spare) {
  if (count > FEW_MARKS) {
    size_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++) starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++) starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++) spare[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof *marks);
    return;
  }
  for (size_t i = 1; i < count; i++) {
    const int32_t mark = marks[i];
    size_t j = i;
    for (; j > 0 && combining_class(marks[j - 1]) > combining_class(mark); j--) marks[j] = marks[j - 1];
    marks[j] = mark;
  }
}

// Leaves the composed cluster in nfc->points, as UTF-8.
bool nfc_compose(Nfc *nfc, Text cluster, Text *composed, Error *error) {
  const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
  size_t count = 0;
  for (size_t at = 0; at < cluster.length;) {
    const size_t with_spare = 2 * (count + MAX_DECOMPOSITION);
    if (!grow_array(&nfc->points, &nfc->point_capacity, with_spare, sizeof *nfc->points, error)) return false;
    uint32_t point = 0;
    at += utf8_decode(cluster.bytes + at, &point);
    count += (size_t)utf8proc_decompose_char((int32_t)point, nfc->points + count, MAX_DECOMPOSITION, options,
                                             NULL);
  }
  for (size_t start = 0, end = 0; start < count; start = ++end) {
    while (end < count && combining_class(nfc->points[end]) != 0) end++;
    sort_marks(nfc->points + start, end - start, nfc->points + count);
  }
  const size_t length = (size_t)utf8proc_reencode(nfc->points, (utf8proc_ssize_t)count, options);
  *composed = (Text){(const char *)nfc->points, length};
  return true;
}
