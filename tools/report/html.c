#include "tools/report/html.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// The charts have no viewBox and place things by percentages, so their text keeps its size on a phone.
static const char STYLE[] =
    ":root{color-scheme:light dark;--page:#f4f5f7;--card:#fff;--ink:#1a1d24;--soft:#59616f;--line:#dde1e7}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#121419;--card:#1d2028;--ink:#e9ebef;--soft:#a3abb9;--"
    "line:#383e4b}}\n"
    "body{margin:0 auto;padding:1rem;max-width:76rem;background:var(--page);color:var(--ink);"
    "font:15px/1.4 system-ui,sans-serif;overflow-wrap:anywhere}\n"
    "h1{margin:.3rem 0;font-size:1.5rem}h2{margin:0;font-size:1.05rem}h3{margin:.8rem 0 "
    ".2rem;font-size:.9rem}\n"
    "p,footer{margin:.2rem 0 .7rem;color:var(--soft)}article p,footer{font-size:.85rem}\n"
    "summary{padding:.5rem 0;font-weight:600;cursor:pointer}\n"
    "section{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(100%,22rem),1fr));gap:1rem;"
    "margin:.5rem 0 1rem}\n"
    "details>section,section:has(.plot){grid-template-columns:repeat(auto-fit,minmax(min(100%,28rem),1fr))}"
    "\n"
    "article{padding:1rem;border:1px solid var(--line);border-radius:.6rem;background:var(--card)}\n"
    ".bar{display:flex;flex-wrap:wrap;justify-content:space-between;gap:.15rem .8rem;margin:.55rem "
    "0;font-size:.9rem}\n"
    ".bar b{margin-left:auto;font-weight:600;text-align:right}.bar "
    "svg{width:100%;height:12px;border-radius:3px}\n"
    ".legend span{margin-right:.8rem;display:inline-block}.legend svg{width:14px;height:10px}\n"
    ".plot{padding:.5rem 1.2rem 3rem 3.2rem}.plot svg{width:100%;height:19rem}.plot svg,.heat "
    "svg{display:block;overflow:visible}\n"
    ".heat{padding:0 0 0 2.6rem}.heat svg{width:100%}\n"
    "text{fill:var(--soft);font-size:12px;text-anchor:middle}text.end{text-anchor:end}.cell{fill:var(--ink);"
    "font-size:11px}\n"
    "line{stroke:var(--line)}line.rule{stroke:var(--ink);stroke-width:1.5}circle{fill-opacity:.75}\n"
    ".track{fill:var(--line);opacity:.5}rect.kept{fill:none;stroke:var(--ink);stroke-width:2}\n"
    ".s0{fill:#2f7de1}.s1{fill:#e8912d}.s2{fill:#1fa97a}.s3{fill:#a56de2}.s4{fill:#e0565b}.s5{fill:#8c96a5}"
    ".s6{fill:#22b8cf}.s7{fill:#c9b400}.s8{fill:#e667b5}.s9{fill:#9a6a44}.s10{fill:#74b816}.s11{fill:#5446c9}"
    "\n";

static Phrase phrase_from(const char *format, va_list arguments) {
  Phrase result;
  vsnprintf(result.text, sizeof result.text, format, arguments);
  return result;
}

Phrase phrase(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const Phrase result = phrase_from(format, arguments);
  va_end(arguments);
  return result;
}

void add_element(TextBuffer *out, const char *tag, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const Phrase content = phrase_from(format, arguments);
  va_end(arguments);
  TextBuffer visible = {0};
  add_visible(&visible, content.text, strlen(content.text));
  buffer_format(out, "<%s>", tag);
  for (const char *at = visible.bytes; *at; at++) {
    if (strchr("<>&\"'", *at)) {
      buffer_format(out, "&#%d;", *at);
    } else {
      buffer_add(out, at, 1);
    }
  }
  buffer_format(out, "</%.*s>", (int)strcspn(tag, " "), tag);
  buffer_free(&visible);
}

void open_section(TextBuffer *out, const char *title, bool unfolded) {
  if (title) {
    buffer_put(out, unfolded ? "<details open>" : "<details>");
    add_element(out, "summary", "%s", title);
  }
  buffer_put(out, "<section>\n");
}

void close_section(TextBuffer *out, bool titled) {
  buffer_put(out, titled ? "</section></details>\n" : "</section>\n");
}

void open_card(TextBuffer *out, const char *title, const char *remark) {
  buffer_put(out, "<article>");
  add_element(out, "h2", "%s", title);
  add_element(out, "p", "%s", remark);
}

void close_card(TextBuffer *out) { buffer_put(out, "</article>\n"); }

Figure field_figure(json_object *object, const char *key, double scale) {
  return figure_rate(scale * field_number(object, key));
}

double field_most(json_object *object, const char *list, const char *key) {
  double most = 0;
  for (size_t i = 0; i < field_count(object, list); i++)
    most = fmax(most, field_number(field_item(object, list, i), key));
  return most;
}

void add_page(TextBuffer *out, const char *command, const char *version, json_object *results) {
  static const struct {
    const char *command;
    void (*add)(TextBuffer *out, json_object *results);
  } pages[] = {{"bench", add_bench_page},
               {"ops", add_ops_page},
               {"tune", add_tune_page},
               {"predict", add_predict_page}};
  buffer_put(out,
             "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
             "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
             "'unsafe-inline'\">\n");
  add_element(out, "title", "mini-infer %s", command);
  buffer_format(out, "\n<style>\n%s</style>\n", STYLE);
  add_element(out, "h1", "mini-infer %s", command);
  for (size_t i = 0; i < COUNT_OF(pages); i++) {
    if (!strcmp(command, pages[i].command)) pages[i].add(out, results);
  }
  add_element(out, "footer", "mini-infer %s. The same command with --json gives these figures in full.",
              version);
  buffer_put(out, "\n</html>\n");
}
