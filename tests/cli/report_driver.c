// Draws saved results, such as those that only a GPU gives: report_driver COMMAND RESULTS.json > PAGE.html
#include "tools/common/terminal.h"
#include "tools/report/report.h"

int main(int count, char **words) {
  json_object *results = count == 3 ? json_object_from_file(words[2]) : NULL;
  if (!results) fail_usage("usage: report_driver COMMAND RESULTS.json");
  TextBuffer page = {0};
  add_page(&page, words[1], field(results, "version"), results);
  write_output(&page);
  buffer_free(&page);
  json_object_put(results);
  return 0;
}
