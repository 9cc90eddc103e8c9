#include "tools/report/report.h"

#include "tools/common/output.h"
#include "tools/common/terminal.h"
#include "tools/report/html.h"

void write_report(const Arguments *arguments, const TextBuffer *json) {
  const char *path = argument(arguments, "html");
  if (!path) return;
  json_object *results = json_tokener_parse(json->bytes);
  if (!results) fail_out_of_memory();
  TextBuffer page = {0};
  add_page(&page, arguments->command->name, minf_version(), results);
  write_output_file(path, &page);
  buffer_free(&page);
  json_object_put(results);
}
