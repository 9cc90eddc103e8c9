// Commands and their flags. Most flags are rows of the library's option table; a command adds a few.
#pragma once

#include "engine/include/mini_infer.h"
#include "tools/common/text.h"

#define DEFAULT_MODEL "openai-community/gpt2"

// The fields of minf_option_field. A command's own flag has no scope. If it has a library option's name, it
// stands for that option with another default or help. Its `values` are a placeholder for a "string" (FILE
// and DIR are never swept), start with the least value for an "integer", and list the words of a "choice". A
// "number" is any finite one.
typedef struct {
  const char *name, *type, *values, *fallback, *help, *scope;
} Flag;

typedef struct Arguments Arguments;

typedef struct {
  const char *name, *usage, *summary, *example;
  const char *model;     // the default MODEL, if that is not DEFAULT_MODEL
  const char *operands;  // in place of [MODEL], such as "[M N K]" or "[NAME...]"; "" for none
  const Flag *flags;     // ends with {0}
  const char *options;  // the library's scopes and options that it takes, and as -NAME those that it does not
  bool sweeps;          // whether values may be comma lists
  int (*run)(const Arguments *arguments);
} Command;

extern const Command run_command, chat_command, bench_command, perplexity_command, score_command,
    tokenize_command, inspect_command, serve_command, ops_command, tune_command, predict_command;

// NULL past the last.
const Command *command_at(size_t index);

// "[MODEL] [FLAGS]": what follows the command's name.
void add_usage(Text *out, const Command *command);
const char *default_model(const Command *command);

// These fill `flag`, and return false past the last one.
bool library_flag(size_t index, Flag *flag);
bool command_flag(const Command *command, size_t index, Flag *flag);

// Such as 'n' for "max-tokens", or 0.
char short_name(const char *name);

// One flag as given. In a command that sweeps, each item of a comma list is a value.
typedef struct {
  Flag flag;
  char **values;
  size_t count;
} Setting;

struct Arguments {
  const Command *command;
  const char *model;      // given or default; NULL in a command with other operands
  const char **operands;  // the words that are no flags: at most as many as the command names
  size_t operand_count;
  Setting *settings;
  size_t count;
  bool wants_help;
};

// Checks every value, and ends the program on wrong usage. `words` follow the command's name.
Arguments arguments_parse(const Command *command, char **words);
void arguments_free(Arguments *arguments);

// The value given last, or NULL.
const char *argument(const Arguments *arguments, const char *name);
bool argument_on(const Arguments *arguments, const char *name);
int argument_integer(const Arguments *arguments, const char *name, int fallback);
double argument_number(const Arguments *arguments, const char *name, double fallback);

// Ends the program, suggesting the nearest command.
_Noreturn void fail_unknown_command(const char *name);
