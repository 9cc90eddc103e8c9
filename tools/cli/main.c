// The mini-infer program: picks a command and runs it. It uses the library through its public header alone.
#include <stdlib.h>
#include <string.h>

#include "tools/common/output.h"
#include "tools/common/terminal.h"

extern const Command run_command, chat_command, batch_command, serve_command, bench_command,
    perplexity_command, score_command, embed_command, tokenize_command, inspect_command, ops_command,
    tune_command, predict_command;

static const Command *const commands[] = {&run_command,
                                          &chat_command,
                                          &batch_command,
                                          &serve_command,
                                          &bench_command,
                                          &perplexity_command,
                                          &score_command,
                                          &embed_command,
                                          &tokenize_command,
                                          &inspect_command,
#if MINF_LAB
                                          &ops_command,
                                          &tune_command,
                                          &predict_command,
#endif
                                          NULL};

static void refuse_absent_lab(const char *name) {
  if (!MINF_LAB && name && has_word("ops tune predict", name))
    fail("this build lacks the lab, which has the %s command; build with -DMINF_LAB=ON", name);
}

int main(int count, char **words) {
  if (count < 2)
    fail_usage("usage: mini-infer COMMAND [MODEL] [FLAGS]; mini-infer --help lists the commands");
  buffer_on_failure = fail_out_of_memory;  // so no command checks its buffers; a server takes this back
  TextBuffer out = {0};
  int status = EXIT_SUCCESS;
  if (!strcmp(words[1], "--version")) {
    buffer_format(&out, "mini-infer %s\n", minf_version());
  } else if (has_word("--help -h help", words[1])) {
    refuse_absent_lab(words[2]);
    add_help(&out, commands, words[2]);
  } else {
    refuse_absent_lab(words[1]);
    Arguments arguments = arguments_parse(commands, words + 1);
    if (arguments.wants_help) {
      add_help(&out, commands, words[1]);
    } else {
      check_output_files(&arguments);
      catch_interrupts();
      status = arguments.command->run(&arguments);
    }
    arguments_free(&arguments);
  }
  write_output(&out);
  buffer_free(&out);
  return status;
}
