#include "loaders/chat/template.h"

#include <stdlib.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "loaders/chat/syntax.h"
#include "loaders/chat/tokens.h"

// A rendering's budgets: a fixed part, and a part for each byte of the conversation. docs/chat.md gives them.
enum {
  BYTES_PER_MESSAGE = 256,  // besides its content
  FIXED_OUTPUT = 1 << 20,
  OUTPUT_PER_BYTE = 8,
  FIXED_MEMORY = 32 << 20,
  MEMORY_PER_BYTE = 64,
  FIXED_STEPS = 4 << 20,
  STEPS_PER_BYTE = 16,
};

struct ChatTemplate {
  Machine machine;  // holds the tree and the tokens
  const Node *root;
  Value tokens;  // a dict: "bos_token" and the like
  char *file;
  Error fault;  // why there is no root
};

// Says where the machine failed, unless the conversation is to blame.
static bool check_machine(const Machine *machine, const char *file) {
  if (machine->failed && machine->error->kind != ERROR_INPUT) {
    error_prefix(machine->error, "%s: chat template, line %d", file, machine->line);
  }
  return !machine->failed;
}

static bool parse_source(ChatTemplate *template, const char *file, Text source, Error *error) {
  if (source.length > MAX_TEMPLATE_BYTES) {
    return FAIL(error, ERROR_FILE, "%s: the chat template is above the limit of %d bytes", file,
                MAX_TEMPLATE_BYTES);
  }
  template->file = format_text(error, "%s", file);
  if (!template->file) return false;
  template->root = syntax_parse(&template->machine, source);
  return check_machine(&template->machine, file);
}

static bool parse_file(ChatTemplate *template, const char *file, Error *error) {
  size_t length = 0;
  char *bytes = file_read(file, MAX_TEMPLATE_BYTES, &length, error);
  const size_t mark = bytes ? utf8_bom_length(bytes, length) : 0;
  const bool parsed = bytes && parse_source(template, file, (Text){bytes + mark, length - mark}, error);
  free(bytes);
  return parsed;
}

// The field is a template, or a list of named ones.
static bool parse_field(ChatTemplate *template, const Json *config, Error *error) {
  const Json field = json_field(config, "chat_template");
  Json chosen = field;
  for (size_t i = 0; json_object_is_type(field.value, json_type_array) && i < json_count(&field); i++) {
    const Json entry = json_item(&field, i);
    const char *name = "";
    if (!json_get_text(&name, NULL, &entry, "name", error)) return false;
    if (strcmp(name, "default") == 0) chosen = json_field(&entry, "template");
  }
  Text source = {0};
  if (!json_get_text(&source.bytes, &source.length, &chosen, NULL, error)) return false;
  if (source.length) return parse_source(template, config->file, source, error);
  return FAIL(error, ERROR_UNSUPPORTED,
              "this model has no chat template; use one that was tuned to chat, such as "
              "HuggingFaceTB/SmolLM2-135M-Instruct, or name a template's file with the chat-template option");
}

static bool read_tokens(ChatTemplate *template, const Tokenizer *tokenizer, const Json *config) {
  template->tokens = tokens_read(&template->machine, tokenizer, config);
  return !template->machine.failed;
}

static bool read_template(ChatTemplate *template, const Tokenizer *tokenizer, const char *file,
                          Error *error) {
  const char *folder = tokenizer_folder(tokenizer);
  char *settings = folder ? path_join(folder, "tokenizer_config.json", error) : NULL;
  char *beside = settings ? path_join(folder, "chat_template.jinja", error) : NULL;
  if (!file && beside && path_exists(beside)) file = beside;
  Json config = {0};
  const bool read =
      (!folder || beside) &&
      (!settings || !path_exists(settings) || json_read_file(&config, settings, MAX_SETTINGS_BYTES, error)) &&
      read_tokens(template, tokenizer, &config) &&
      (file ? parse_file(template, file, error) : parse_field(template, &config, error));
  json_close(&config);
  free(settings);
  free(beside);
  return read;
}

ChatTemplate *chat_template_open(const Tokenizer *tokenizer, const char *file, Error *error) {
  ChatTemplate *template = allocate(1, sizeof *template, error);
  if (!template) return NULL;
  template->machine =
      (Machine){.bytes_left = FIXED_MEMORY, .steps_left = FIXED_STEPS, .error = &template->fault};
  if (read_template(template, tokenizer, file, &template->fault)) return template;
  if (!file && template->fault.kind != ERROR_MEMORY) return template;
  *error = template->fault;
  chat_template_close(template);
  return NULL;
}

void chat_template_close(ChatTemplate *template) {
  if (!template) return;
  machine_free(&template->machine);
  free(template->file);
  free(template);
}

// Adds up the conversation's size, and the length of its longest message.
static bool check_conversation(const Conversation *conversation, size_t *size, size_t *longest,
                               Error *error) {
  if (!conversation->count) return FAIL(error, ERROR_INPUT, "a conversation needs at least one message");
  for (size_t i = 0; i < conversation->count; i++) {
    const char *role = conversation->roles[i];
    const size_t length = conversation->lengths[i];
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0) {
      return FAIL(error, ERROR_INPUT, "message %zu: the role '%s' is none of system, user and assistant", i,
                  json_excerpt(role).text);
    }
    if (length && !utf8_check(conversation->contents[i], length, error)) {
      error_prefix(error, "message %zu", i);
      return false;
    }
    *size += BYTES_PER_MESSAGE + length;
    if (length > *longest) *longest = length;
  }
  return true;
}

static Value make_messages(Machine *machine, const Conversation *conversation, size_t longest) {
  char *quoted = machine_allocate(machine, longest);
  if (quoted) memset(quoted, 1, longest);
  const Value messages = value_new(machine, VALUE_LIST);
  for (size_t i = 0; i < conversation->count; i++) {
    const size_t length = conversation->lengths[i];
    const String content = {length ? conversation->contents[i] : "", length, quoted};
    const Value message = value_new(machine, VALUE_DICT);
    value_put(machine, message, value_text("role"), value_text(conversation->roles[i]));
    value_put(machine, message, value_text("content"), value_string(content));
    value_push(machine, messages, message);
  }
  return messages;
}

bool chat_render(const ChatTemplate *template, const Conversation *conversation, ChatPrompt *prompt,
                 Error *error) {
  *prompt = (ChatPrompt){0};
  if (!template->root) {
    *error = template->fault;
    return false;
  }
  size_t size = 0, longest = 0;
  if (!check_conversation(conversation, &size, &longest, error)) return false;
  Machine machine = {.bytes_left = FIXED_MEMORY + MEMORY_PER_BYTE * size,
                     .steps_left = FIXED_STEPS + STEPS_PER_BYTE * size,
                     .error = error};
  const Value variables = value_new(&machine, VALUE_DICT);
  value_put(&machine, variables, value_text("messages"), make_messages(&machine, conversation, longest));
  value_put(&machine, variables, value_text("add_generation_prompt"),
            value_boolean(!conversation->is_closed));
  value_put(&machine, variables, value_text("tools"), NONE);
  value_put(&machine, variables, value_text("documents"), NONE);
  if (conversation->thinking != THINKING_DEFAULT) {
    value_put(&machine, variables, value_text("enable_thinking"),
              value_boolean(conversation->thinking == THINKING_ON));
  }
  for (size_t i = 0; i < template->tokens.items->count; i++)
    value_push(&machine, variables, template->tokens.items->at[i]);

  const String text =
      syntax_render(&machine, template->root, variables, FIXED_OUTPUT + OUTPUT_PER_BYTE * size);
  char *block = check_machine(&machine, template->file) ? allocate(2 * text.length + 1, 1, error) : NULL;
  if (block) {
    *prompt = (ChatPrompt){memcpy(block, text.bytes, text.length), block + text.length + 1, text.length};
    if (text.quoted) memcpy(block + text.length + 1, text.quoted, text.length);
  }
  machine_free(&machine);
  return block != NULL;
}
