// The frame of a report: headings and cards. All text is escaped here, so callers pass it as it is.
#pragma once

#include "tools/common/fields.h"
#include "tools/common/format.h"

// The whole page, for "bench", "ops", "tune" or "predict".
void add_page(TextBuffer *out, const char *command, const char *version, json_object *results);

void add_bench_page(TextBuffer *out, json_object *bench);
void add_ops_page(TextBuffer *out, json_object *ops);
void add_tune_page(TextBuffer *out, json_object *tune);
void add_predict_page(TextBuffer *out, json_object *predict);

// <TAG>text</TAG>. The tag may have attributes.
__attribute__((format(printf, 3, 4))) void add_element(TextBuffer *out, const char *tag, const char *format,
                                                       ...);

// Cards lie side by side in a section, as far as they fit. A section with a title can be folded.
void open_section(TextBuffer *out, const char *title, bool unfolded);
void close_section(TextBuffer *out, bool titled);
void open_card(TextBuffer *out, const char *title, const char *remark);
void close_card(TextBuffer *out);

typedef struct {
  char text[512];
} Phrase;
__attribute__((format(printf, 1, 2))) Phrase phrase(const char *format, ...);

// A numeric field for people, times `scale`; "-" if it is absent.
Figure field_figure(json_object *object, const char *key, double scale);
// The largest `key` among the objects in a list, or 0.
double field_most(json_object *object, const char *list, const char *key);
