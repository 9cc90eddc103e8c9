#include "tools/report/report.h"

#include <string.h>
#include <time.h>

#include "tools/common/output.h"
#include "tools/common/terminal.h"
#include "tools/report/html.h"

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

void add_page(TextBuffer *out, const char *command, const char *origin, json_object *results) {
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
  add_element(out, "footer", "%s", origin);
  buffer_put(out, "\n</html>\n");
}

// Quoted where a shell would otherwise act on it.
static void add_shell_word(TextBuffer *out, const char *word) {
  static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.,/:=+@%";
  const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
  buffer_format(out, " %s", quote);
  for (; *word; word++) buffer_put(out, *word == '\'' ? "'\\''" : (const char[]){*word, '\0'});
  buffer_put(out, quote);
}

static void add_origin(TextBuffer *out, const Arguments *arguments) {
  const time_t now = time(NULL);
  char date[32] = "";
  strftime(date, sizeof date, "%Y-%m-%d %H:%M UTC", gmtime_r(&now, &(struct tm){0}));
  buffer_format(
      out, "Made on %s by mini-infer %s. With --json, its command gives these figures in full: mini-infer %s",
      date, minf_version(), arguments->command->name);
  for (char **word = arguments->words; *word; word++) add_shell_word(out, *word);
}

void write_report(const Arguments *arguments, const TextBuffer *json) {
  const char *path = argument(arguments, "html");
  if (!path) return;
  json_object *results = json_tokener_parse(json->bytes);
  if (!results) fail_out_of_memory();
  TextBuffer origin = {0}, page = {0};
  add_origin(&origin, arguments);
  add_page(&page, arguments->command->name, origin.bytes, results);
  write_output_file(path, &page);
  buffer_free(&origin);
  buffer_free(&page);
  json_object_put(results);
}
