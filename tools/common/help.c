// Help and the reference page, written from the commands' flags and the library's option table.
#include <string.h>

#include "tools/common/arguments.h"
#include "tools/common/table.h"

enum { HELP_COLUMN = 28, LINE_WIDTH = 100 };

static void add_model_help(TextBuffer *out, const char *fallback) {
  buffer_format(
      out,
      "MODEL is a folder, a .safetensors file, a Hugging Face name, or a preset with seeded random\n"
      "weights for timing, such as random:gpt2-xl or random:llama-3.2-1b. random:FOLDER gives such\n"
      "weights to any config.json.\n"
      "Default: %s.\n",
      fallback);
}

static const struct {
  const char *scope, *heading;
} sections[] = {{"model", "Model"},     {"engine", "Engine"}, {"text", "Text"},          {"chat", "Chat"},
                {"request", "Request"}, {"reply", "Reply"},   {"embedding", "Embedding"}};

static void add_overview(TextBuffer *out, Commands commands) {
  buffer_put(out,
             "mini-infer runs GPT-2, Llama, Qwen, Gemma and their kin on an NVIDIA GPU or the CPU.\n\n"
             "Usage: mini-infer COMMAND [MODEL] [FLAGS]\n\n");
  Table table = {.layout = "ll"};
  for (size_t i = 0; commands[i]; i++) {
    table_cell(&table, "  %s", commands[i]->name);
    table_cell(&table, "%s", commands[i]->summary);
  }
  table_finish(&table, out);
  buffer_put(out, "\n");
  add_model_help(out, DEFAULT_MODEL);
  buffer_put(out,
             "\n"
             "  mini-infer COMMAND --help  lists a command's flags\n"
             "  mini-infer help options    lists every flag, as Markdown\n"
             "  mini-infer --version\n");
}

// Whether its `values` are a placeholder, such as FILE.
static bool has_placeholder(const Flag *flag) { return !flag->scope && flag->type == FLAG_STRING; }

static void add_names(TextBuffer *out, const Flag *flag) {
  static const char *const placeholders[] = {[FLAG_INTEGER] = "N",
                                             [FLAG_NUMBER] = "X",
                                             [FLAG_CHOICE] = "VALUE",
                                             [FLAG_STRING] = "VALUE",
                                             [FLAG_LIST] = "TEXT"};
  if (short_name(flag->name)) buffer_format(out, "-%c, ", short_name(flag->name));
  buffer_format(out, "--%s", flag->name);
  if (flag->type != FLAG_SWITCH)
    buffer_format(out, " %s", has_placeholder(flag) ? flag->values : placeholders[flag->type]);
}

static const char *shown_values(const Flag *flag) {
  return flag->type == FLAG_SWITCH || has_placeholder(flag) ? "" : flag->values;
}

static const char *shown_default(const Flag *flag) { return flag->type == FLAG_SWITCH ? "" : flag->fallback; }

// Continues a line that has `column` characters.
static void add_wrapped(TextBuffer *out, const char *words, size_t column) {
  for (; *words; words += strspn(words, " ")) {
    const size_t length = strcspn(words, " ");
    if (column + 1 + length > LINE_WIDTH) {
      buffer_put(out, "\n");
      column = 0;
    }
    const size_t gap = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
    buffer_format(out, "%*s%.*s", (int)gap, "", (int)length, words);
    column += gap + length;
    words += length;
  }
  buffer_put(out, "\n");
}

static void add_flag_help(TextBuffer *out, const Flag *flag) {
  const char *values = shown_values(flag);
  const char *fallback = shown_default(flag);
  TextBuffer words = {0};
  buffer_put(&words, flag->help);
  if (*values || *fallback) {
    buffer_format(&words, " [%s%s%s%s]", values, *values && *fallback ? "; " : "",
                  *fallback ? "default: " : "", fallback);
  }
  const size_t start = out->length;
  buffer_put(out, "  ");
  add_names(out, flag);
  add_wrapped(out, words.bytes, out->length - start);
  buffer_free(&words);
}

static void add_command_help(TextBuffer *out, const Command *command) {
  buffer_format(out, "Usage: mini-infer %s ", command->name);
  add_usage(out, command);
  buffer_format(out, "\n\n%s\n\n  %s\n", command->summary, command->example);
  if (!command->operands || command->sweeps) buffer_put(out, "\n");
  if (!command->operands) add_model_help(out, default_model(command));
  if (command->sweeps) buffer_put(out, "A flag given a comma list is swept.\n");
  buffer_put(out, "\nFlags\n");
  for (const Flag *own = command->flags; own->name; own++) add_flag_help(out, own);
  for (size_t section = 0; section < COUNT_OF(sections); section++) {
    bool headed = false;
    Flag flag;
    for (size_t i = 0; command_flag(command, i, &flag); i++) {
      if (!flag.scope || strcmp(flag.scope, sections[section].scope) != 0) continue;
      if (!headed) buffer_format(out, "\n%s\n", sections[section].heading);
      headed = true;
      add_flag_help(out, &flag);
    }
  }
}

static void add_reference_row(TextBuffer *out, const Flag *flag) {
  buffer_put(out, "| `");
  add_names(out, flag);
  buffer_format(out, "` | %s | %s | %s |", shown_values(flag), shown_default(flag), flag->help);
}

static void add_commands_taking(TextBuffer *out, Commands commands, const char *name) {
  const size_t start = out->length;
  for (size_t c = 0; commands[c]; c++) {
    Flag flag;
    for (size_t i = 0; command_flag(commands[c], i, &flag); i++) {
      if (strcmp(flag.name, name) != 0) continue;
      buffer_format(out, "%s %s", out->length > start ? "," : "", commands[c]->name);
    }
  }
  buffer_put(out, out->length > start ? " |\n" : " none: C API only |\n");
}

static void add_reference(TextBuffer *out, Commands commands) {
  buffer_put(
      out,
      "# Options\n\n"
      "A library option has one name: `--NAME` on the [command line](command-line.md), and `NAME` for\n"
      "`minf_options_set` in the [C API](api.md). `mini-infer help options` writes this page.\n");
  for (size_t section = 0; section < COUNT_OF(sections); section++) {
    buffer_format(
        out, "\n## %s options\n\n| flag | values | default | meaning | commands |\n|---|---|---|---|---|\n",
        sections[section].heading);
    Flag flag;
    for (size_t i = 0; library_flag(i, &flag); i++) {
      if (strcmp(flag.scope, sections[section].scope) != 0) continue;
      add_reference_row(out, &flag);
      add_commands_taking(out, commands, flag.name);
    }
  }
  buffer_put(out,
             "\n## Flags of single commands\n\nOne that has an option's name replaces that option's row.\n");
  for (size_t i = 0; commands[i]; i++) {
    buffer_format(out, "\n### %s\n\n| flag | values | default | meaning |\n|---|---|---|---|\n",
                  commands[i]->name);
    for (const Flag *own = commands[i]->flags; own->name; own++) {
      add_reference_row(out, own);
      buffer_put(out, "\n");
    }
  }
}

void add_help(TextBuffer *out, Commands commands, const char *topic) {
  if (!topic) {
    add_overview(out, commands);
  } else if (!strcmp(topic, "options")) {
    add_reference(out, commands);
  } else {
    add_command_help(out, find_command(commands, topic));
  }
}
