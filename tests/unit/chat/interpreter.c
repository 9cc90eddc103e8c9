// Runs the interpreter with any variables, such as tools and their calls, for the comparisons with Jinja.
//
// Usage: chat_interpreter CASES
// CASES is JSON: {"templates": [SOURCE], "variables": [{NAME: VALUE}]}. The output has a line for each
// template with each set of variables: {"text"}, or {"error"}.
#include <stdio.h>

#include "loaders/chat/messages.h"
#include "loaders/chat/syntax.h"

// With the fixed part of the library's budgets.
static Machine new_machine(Error *error) {
  return (Machine){.bytes_left = 32 << 20, .steps_left = 4 << 20, .error = error};
}

static void run_template(json_object *source, const Json *variables) {
  Error error = {0};
  Machine tree = new_machine(&error);
  const Node *root =
      syntax_parse(&tree, (Text){json_object_get_string(source), (size_t)json_object_get_string_len(source)});
  for (size_t i = 0; i < json_count(variables); i++) {
    Machine machine = new_machine(&error);
    const Value given = value_from_json(&machine, json_item(variables, i).value);
    const String text = root ? syntax_render(&machine, root, given, 1 << 20) : string_of("");
    const bool failed = !root || machine.failed;
    const String shown = failed ? string_of(error.message) : text;
    json_object *result = json_object_new_object();
    json_object_object_add(result, failed ? "error" : "text",
                           json_object_new_string_len(shown.bytes, (int)shown.length));
    puts(json_object_to_json_string(result));
    json_object_put(result);
    machine_free(&machine);
  }
  machine_free(&tree);
}

int main(int count, char **arguments) {
  Json cases;
  Error error = {.message = "usage: chat_interpreter CASES"};
  if (count != 2 || !json_read_file(&cases, arguments[1], INT32_MAX, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 2;
  }
  const Json templates = json_field(&cases, "templates"), variables = json_field(&cases, "variables");
  for (size_t i = 0; i < json_count(&templates); i++)
    run_template(json_item(&templates, i).value, &variables);
  json_close(&cases);
  return 0;
}
