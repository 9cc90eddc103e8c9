// Commands and their flags. Most flags are rows of the library's option table; a command adds a few.
#pragma once

#include <limits.h>

#include "engine/include/mini_infer.h"
#include "tools/common/format.h"

#define DEFAULT_MODEL "openai-community/gpt2"

typedef enum { FLAG_SWITCH, FLAG_INTEGER, FLAG_NUMBER, FLAG_CHOICE, FLAG_STRING, FLAG_LIST } FlagType;

// A command's own flag is a row {name, one of the macros below, default, help}. If it has a library option's
// name, it stands for that option with another default or help.
typedef struct {
  const char *name;
  const char *scope;   // of a library option, which the library checks; NULL for a command's own flag
  double least, most;  // of a command's own integer or number
  FlagType type;
  const char *values, *fallback, *help;
} Flag;

#define SWITCH .type = FLAG_SWITCH, .values = ""
#define ONE_OF(words) .type = FLAG_CHOICE, .values = (words)
#define STRING(placeholder) .type = FLAG_STRING, .values = (placeholder)  // FILE and DIR are never swept
#define AT_LEAST(low) .least = (low), .most = INT_MAX, .type = FLAG_INTEGER, .values = #low " or more"
#define INTEGER_IN(low, high) \
  .least = (low), .most = (high), .type = FLAG_INTEGER, .values = #low " to " #high
#define NUMBER_IN(low, high) .least = (low), .most = (high), .type = FLAG_NUMBER, .values = #low " to " #high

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

// The program's commands, ending with NULL.
typedef const Command *const *Commands;

// "[MODEL] [FLAGS]": what follows the command's name.
void add_usage(TextBuffer *out, const Command *command);
const char *default_model(const Command *command);

// These fill `flag`, and return false past the last one.
bool library_flag(size_t index, Flag *flag);
bool command_flag(const Command *command, size_t index, Flag *flag);
bool is_library_option(const char *name);

// `word` is "--NAME" or "-N".
bool find_flag(const Command *command, const char *word, Flag *flag);

// Whether `list`, whose words spaces or commas separate, holds `word`.
bool has_word(const char *list, const char *word);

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
  char **words;           // as typed after the command's name, ending with NULL
  const char *model;      // given or default; NULL in a command with other operands
  const char **operands;  // the words that are no flags: at most as many as the command names
  size_t operand_count;
  Setting *settings;
  size_t count;
  bool wants_help;
};

// These end the program on wrong usage, suggesting what was meant. `words` start with the command's name.
const Command *find_command(Commands commands, const char *name);
Arguments arguments_parse(Commands commands, char **words);
void arguments_free(Arguments *arguments);

// The flag as given last, or NULL; and its first value.
const Setting *setting_of(const Arguments *arguments, const char *name);
const char *argument(const Arguments *arguments, const char *name);
bool argument_on(const Arguments *arguments, const char *name);
int argument_integer(const Arguments *arguments, const char *name, int fallback);
double argument_number(const Arguments *arguments, const char *name, double fallback);

// Help, written from the flags. `topic` is a command's name, "options" for docs/options.md, or NULL for the
// overview.
void add_help(TextBuffer *out, Commands commands, const char *topic);
