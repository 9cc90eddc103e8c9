#include "tools/common/arguments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/hints.h"
#include "tools/common/input.h"
#include "tools/common/session.h"
#include "tools/common/terminal.h"

void add_usage(TextBuffer *out, const Command *command) {
  const char *operands = command->operands ? command->operands : "[MODEL]";
  buffer_format(out, "%s%s%s", operands, *operands ? " " : "", command->usage);
}

const char *default_model(const Command *command) { return command->model ? command->model : DEFAULT_MODEL; }

bool library_flag(size_t index, Flag *flag) {
  static const char *const types[] = {
      [FLAG_SWITCH] = "flag",   [FLAG_INTEGER] = "integer", [FLAG_NUMBER] = "number",
      [FLAG_CHOICE] = "choice", [FLAG_STRING] = "string",   [FLAG_LIST] = "list"};
  *flag = (Flag){.name = minf_option_field(index, "name"),
                 .scope = minf_option_field(index, "scope"),
                 .values = minf_option_field(index, "values"),
                 .fallback = minf_option_field(index, "default"),
                 .help = minf_option_field(index, "help")};
  if (!flag->name) return false;
  while (flag->type < FLAG_LIST && strcmp(types[flag->type], minf_option_field(index, "type")) != 0)
    flag->type++;
  return true;
}

bool is_library_option(const char *name) {
  Flag flag;
  for (size_t i = 0; library_flag(i, &flag); i++) {
    if (!strcmp(flag.name, name)) return true;
  }
  return false;
}

bool has_word(const char *list, const char *word) {
  for (; *list; list += strspn(list, ", ")) {
    const size_t length = strcspn(list, ", ");
    if (length == strlen(word) && !strncmp(list, word, length)) return true;
    list += length;
  }
  return false;
}

static bool takes_from_library(const Command *command, const Flag *flag) {
  for (const Flag *own = command->flags; own->name; own++) {
    if (!strcmp(own->name, flag->name)) return false;
  }
  return (has_word(command->options, flag->scope) || has_word(command->options, flag->name)) &&
         !has_word(command->options, phrase("-%s", flag->name).text);
}

bool command_flag(const Command *command, size_t index, Flag *flag) {
  for (const Flag *own = command->flags; own->name; own++) {
    *flag = *own;
    if (index-- == 0) return true;
  }
  for (size_t row = 0; library_flag(row, flag); row++) {
    if (takes_from_library(command, flag) && index-- == 0) return true;
  }
  return false;
}

char short_name(const char *name) {
  if (!strcmp(name, "max-tokens")) return 'n';
  if (!strcmp(name, "prompt")) return 'p';
  if (!strcmp(name, "output")) return 'o';
  return !strcmp(name, "file") ? 'f' : '\0';
}

bool find_flag(const Command *command, const char *word, Flag *flag) {
  for (size_t i = 0; word[1] && command_flag(command, i, flag); i++) {
    if (word[1] == '-' ? !strcmp(word + 2, flag->name) : word[1] == short_name(flag->name) && !word[2]) {
      return true;
    }
  }
  return false;
}

const Command *find_command(Commands commands, const char *name) {
  for (Commands command = commands; *command; command++) {
    if (!strcmp((*command)->name, name)) return *command;
  }
  fail_unknown_command(commands, name);
}

static bool flag_takes(const Flag *flag, const char *value) {
  if (flag->type == FLAG_SWITCH) return has_word("on, off", value);
  if (flag->type == FLAG_CHOICE) return has_word(flag->values, value);
  if (flag->type == FLAG_STRING) return true;
  char *end = NULL;
  const double number = flag->type == FLAG_INTEGER ? (double)strtoll(value, &end, 10) : strtod(value, &end);
  return *value && !*end && number >= flag->least && number <= flag->most;
}

static void check_value(const Flag *flag, const char *value) {
  refuse_other_spelling(flag, value);
  if (is_library_option(flag->name)) {
    minf_options *options = copy_options(NULL);
    set_option(options, flag->name, value);
    minf_options_free(options);
  }
  if (!flag->scope && !flag_takes(flag, value))
    fail_usage("--%s cannot be '%s'; it takes %s", flag->name, value, *flag->values ? flag->values : "none");
}

static Setting make_setting(const Command *command, Flag flag, const char *value) {
  const bool is_path =
      has_word("lora tokenizer chat-template tuning", flag.name) || has_word("FILE DIR", flag.values);
  const char *separators = command->sweeps && !is_path ? "," : "";
  size_t count = 1;
  for (const char *at = value; *at; at++) count += *at == *separators;
  Setting setting = {flag, (char **)new_items(count, sizeof(char *)), count};
  for (size_t i = 0; i < count; i++) {
    const size_t length = strcspn(value, separators);
    setting.values[i] = memcpy(new_items(length + 1, 1), value, length);
    check_value(&flag, setting.values[i]);
    value += length + 1;
  }
  return setting;
}

// Returns how many words it used.
static int parse_flag(Commands commands, Arguments *arguments, char **words) {
  const char *equals = strchrnul(words[0], '=');
  TextBuffer word = {0};
  buffer_add(&word, words[0], (size_t)(equals - words[0]));
  Flag flag;
  if (!find_flag(arguments->command, word.bytes, &flag))
    fail_unknown_flag(commands, arguments->command, word.bytes);

  const bool may_stand_alone = flag.type == FLAG_CHOICE && has_word(flag.values, "on");
  const bool state_follows = words[1] && (!strcmp(words[1], "on") || !strcmp(words[1], "off"));
  const bool alone =
      flag.type == FLAG_SWITCH ? !state_follows : may_stand_alone && (!words[1] || words[1][0] == '-');
  const char *value = *equals ? equals + 1 : alone ? "on" : words[1];
  if (!value) fail_usage("%s needs a value", word.bytes);
  const bool takes_next = !*equals && !alone;
  if (may_stand_alone && takes_next && !arguments->operand_count && !arguments->command->operands &&
      !arguments->command->sweeps && !has_word(flag.values, value)) {
    refuse_other_spelling(&flag, value);
    fail_usage("%s cannot be '%s'; it takes %s. If that is the model, write %s=on", word.bytes, value,
               flag.values, word.bytes);
  }
  const bool names_schema_file = !strcmp(flag.name, "json-schema") && *value &&
                                 value[strspn(value, " \t\r\n")] != '{' && !has_word("true false", value);
  TextBuffer file = names_schema_file ? read_text(value, false) : (TextBuffer){0};
  if (names_schema_file) buffer_put(&file, "");
  arguments->settings[arguments->count++] =
      make_setting(arguments->command, flag, names_schema_file ? file.bytes : value);
  buffer_free(&file);
  buffer_free(&word);
  return takes_next ? 2 : 1;
}

static size_t most_operands(const Command *command) {
  const char *names = command->operands;
  if (!names) return 1;
  if (strstr(names, "...")) return SIZE_MAX;
  size_t count = *names != '\0';
  for (; *names; names++) count += *names == ' ';
  return count;
}

static void add_operand(Arguments *arguments, const char *word) {
  const Command *command = arguments->command;
  if (arguments->operand_count == most_operands(command)) {
    TextBuffer message = {0};
    buffer_format(&message, "unexpected argument '%s'", word);
    if (!command->operands) buffer_format(&message, " after the model '%s'", arguments->operands[0]);
    buffer_format(&message, "; usage: mini-infer %s ", command->name);
    add_usage(&message, command);
    fail_usage("%s", message.bytes);
  }
  arguments->operands[arguments->operand_count++] = word;
}

Arguments arguments_parse(Commands commands, char **words) {
  const Command *command = find_command(commands, *words++);
  size_t count = 0;
  while (words[count]) count++;
  Arguments arguments = {.command = command,
                         .words = words,
                         .operands = (const char **)new_items(count, sizeof(char *)),
                         .settings = new_items(count, sizeof(Setting))};
  bool flags_ended = false;
  while (*words) {
    const char *word = *words;
    if (flags_ended || word[0] != '-' || !word[1]) {
      add_operand(&arguments, *words++);
    } else if (!strcmp(word, "--")) {
      flags_ended = true;
      words++;
    } else if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
      arguments.wants_help = true;
      break;
    } else {
      words += parse_flag(commands, &arguments, words);
    }
  }
  if (!command->operands)
    arguments.model = arguments.operand_count ? arguments.operands[0] : default_model(command);
  return arguments;
}

void arguments_free(Arguments *arguments) {
  for (size_t i = 0; i < arguments->count; i++) {
    for (size_t j = 0; j < arguments->settings[i].count; j++) free(arguments->settings[i].values[j]);
    free((void *)arguments->settings[i].values);
  }
  free(arguments->settings);
  free((void *)arguments->operands);
}

const Setting *setting_of(const Arguments *arguments, const char *name) {
  for (size_t i = arguments->count; i-- > 0;) {
    if (!strcmp(arguments->settings[i].flag.name, name)) return &arguments->settings[i];
  }
  return NULL;
}

const char *argument(const Arguments *arguments, const char *name) {
  const Setting *setting = setting_of(arguments, name);
  return setting ? setting->values[0] : NULL;
}

bool argument_on(const Arguments *arguments, const char *name) {
  const char *value = argument(arguments, name);
  return value && !strcmp(value, "on");
}

int argument_integer(const Arguments *arguments, const char *name, int fallback) {
  const char *value = argument(arguments, name);
  return value ? (int)fmin(strtod(value, NULL), INT_MAX) : fallback;
}

double argument_number(const Arguments *arguments, const char *name, double fallback) {
  const char *value = argument(arguments, name);
  return value ? strtod(value, NULL) : fallback;
}
