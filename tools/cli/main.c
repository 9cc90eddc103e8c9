// The mini-infer program: picks a command and runs it. It uses the library through its public header alone.
#include <stdlib.h>
#include <string.h>

#include "tools/common/help.h"
#include "tools/common/output.h"
#include "tools/common/terminal.h"

static const Command *find_command(const char *name) {
  for (size_t i = 0; command_at(i); i++) {
    if (!strcmp(command_at(i)->name, name)) return command_at(i);
  }
  if (name[0] == '-') fail_usage("a command must come before %s; mini-infer --help lists them", name);
  fail_unknown_command(name);
}

static void add_help(Text *out, const char *topic) {
  if (!topic) {
    add_overview(out);
  } else if (!strcmp(topic, "options")) {
    add_reference(out);
  } else {
    add_command_help(out, find_command(topic));
  }
}

int main(int count, char **words) {
  if (count < 2)
    fail_usage("usage: mini-infer COMMAND [MODEL] [FLAGS]; mini-infer --help lists the commands");
  Text out = {0};
  int status = EXIT_SUCCESS;
  if (!strcmp(words[1], "--version")) {
    text_format(&out, "mini-infer %s\n", minf_version());
  } else if (!strcmp(words[1], "--help") || !strcmp(words[1], "-h") || !strcmp(words[1], "help")) {
    add_help(&out, words[2]);
  } else {
    Arguments arguments = arguments_parse(find_command(words[1]), words + 2);
    if (arguments.wants_help) {
      add_command_help(&out, arguments.command);
    } else {
      check_output_files(&arguments);
      catch_interrupts();
      status = arguments.command->run(&arguments);
    }
    arguments_free(&arguments);
  }
  write_output(&out);
  text_free(&out);
  return status;
}
