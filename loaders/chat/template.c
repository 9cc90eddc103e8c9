#include "loaders/chat/template.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/file.h"
#include "engine/base/utf8.h"
#include "loaders/chat/messages.h"
#include "loaders/chat/syntax.h"
#include "loaders/chat/tokens.h"

// A rendering's budgets: a fixed part, and a part for each byte of the conversation. docs/chat.md gives them.
enum {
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
  const Node *tool_root;  // for a conversation with tools; most often the same
  bool reasons;
  Abilities shows;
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
  if (!template->file) template->file = format_text(error, "%s", file);
  if (!template->file) return false;
  template->reasons |= memmem(source.bytes, source.length, "think>", strlen("think>")) != NULL;
  template->tool_root = syntax_parse(&template->machine, source);
  if (!template->root) template->root = template->tool_root;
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
  Json chosen = field, for_tools = {0};
  for (size_t i = 0; json_object_is_type(field.value, json_type_array) && i < json_count(&field); i++) {
    const Json entry = json_item(&field, i);
    const char *name = "";
    if (!json_get_text(&name, NULL, &entry, "name", error)) return false;
    if (strcmp(name, "default") == 0) chosen = json_field(&entry, "template");
    if (strcmp(name, "tool_use") == 0) for_tools = json_field(&entry, "template");
  }
  Text source = {0}, tool_source = {0};
  if (!json_get_text(&source.bytes, &source.length, &chosen, NULL, error) ||
      !json_get_text(&tool_source.bytes, &tool_source.length, &for_tools, NULL, error))
    return false;
  if (source.length) {
    return parse_source(template, config->file, source, error) &&
           (!tool_source.length || parse_source(template, config->file, tool_source, error));
  }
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

static bool render(const ChatTemplate *template, const Conversation *conversation, Abilities shows,
                   ChatPrompt *prompt, Error *error) {
  size_t size = 0;
  if (!conversation_check(conversation, &size, error)) return false;
  Machine machine = {.bytes_left = FIXED_MEMORY + MEMORY_PER_BYTE * size,
                     .steps_left = FIXED_STEPS + STEPS_PER_BYTE * size,
                     .error = error};
  const Value variables = value_new(&machine, VALUE_DICT);
  conversation_put(&machine, variables, conversation, shows);
  value_put(&machine, variables, value_text("add_generation_prompt"),
            value_boolean(!conversation->is_closed));
  value_put(&machine, variables, value_text("documents"), NONE);
  if (conversation->thinking != THINKING_DEFAULT) {
    value_put(&machine, variables, value_text("enable_thinking"),
              value_boolean(conversation->thinking == THINKING_ON));
  }
  for (size_t i = 0; i < template->tokens.items->count; i++)
    value_push(&machine, variables, template->tokens.items->at[i]);

  const Node *root = conversation->tools && shows.tools ? template->tool_root : template->root;
  const String text = syntax_render(&machine, root, variables, FIXED_OUTPUT + OUTPUT_PER_BYTE * size);
  char *block = check_machine(&machine, template->file) ? allocate(2 * text.length + 1, 1, error) : NULL;
  if (block) {
    *prompt = (ChatPrompt){memcpy(block, text.bytes, text.length), block + text.length + 1, text.length};
    if (text.quoted) memcpy(block + text.length + 1, text.quoted, text.length);
  }
  machine_free(&machine);
  return block != NULL;
}

// Renders some messages of a sample conversation as they are, with a tool unless the system message is among
// them. The new text is empty where the template refuses them. Fails only for lack of memory.
static bool render_sample(const ChatTemplate *template, size_t first, size_t count, char **text,
                          Error *error) {
  static const char *const roles[] = {"system", "user", "call", "tool"},
                           *const contents[] = {"sample_system", "Hi", "{\"a\": 1}", "sample_result"},
                           *const ids[] = {NULL, NULL, "123456789", "123456789"},
                           *const names[] = {NULL, NULL, "sample_call", "sample_call"};
  static const char tools[] =
      "[{\"type\": \"function\", \"function\": {\"name\": \"sample_tool\", \"description\": \"A tool.\", "
      "\"parameters\": {\"type\": \"object\", \"properties\": {\"a\": {\"type\": \"integer\", "
      "\"description\": \"A number.\"}}, \"required\": [\"a\"]}}}]";
  size_t lengths[COUNT_OF(roles)];
  for (size_t i = 0; i < COUNT_OF(roles); i++) lengths[i] = strlen(contents[i]);
  const Conversation sample = {.roles = roles + first,
                               .contents = contents + first,
                               .lengths = lengths + first,
                               .call_ids = ids + first,
                               .names = names + first,
                               .count = count,
                               .tools = first ? tools : NULL};
  const Abilities all = {.system = true, .tools = true, .calls = true, .results = true};
  ChatPrompt prompt = {0};
  Error refusal;
  if (render(template, &sample, all, &prompt, &refusal) || refusal.kind != ERROR_MEMORY) {
    *text = prompt.bytes ? prompt.bytes : format_text(error, "%s", "");
    return *text != NULL;
  }
  *error = refusal;
  return false;
}

static bool writes_calls_as(const char *text, const CallSyntax *syntax) {
  char call[128];
  snprintf(call, sizeof call, "%s%s \"sample_call\", \"%s\": {\"a\": 1}", syntax->marker, syntax->opening,
           syntax->key);
  return strstr(text, call) != NULL;
}

// A template's own description of tools serves only if the calls that it asks for can be read.
static bool find_abilities(ChatTemplate *template, Error *error) {
  char *plain = NULL, *text = NULL;
  const bool rendered =
      render_sample(template, 0, 2, &plain, error) && render_sample(template, 1, 3, &text, error);
  Abilities *shows = &template->shows;
  shows->system = rendered && strstr(plain, "sample_system");
  if (rendered && strstr(text, "sample_tool") && strstr(text, "sample_result")) {
    for (CallStyle style = 0; style < CALL_STYLES && !shows->calls; style++) {
      shows->calls = writes_calls_as(text, &CALL_SYNTAX[style]);
      if (shows->calls) shows->style = style;
    }
    // SmolLM3's asks for tagged calls, and expects earlier ones within the messages' text.
    const bool asks_for_tags = !strstr(text, "sample_call") && strstr(text, CALL_SYNTAX[CALLS_TAGGED].marker);
    shows->tools = shows->results = shows->calls || asks_for_tags;
  }
  free(plain);
  free(text);
  return rendered;
}

ChatTemplate *chat_template_open(const Tokenizer *tokenizer, const char *file, Error *error) {
  ChatTemplate *template = allocate(1, sizeof *template, error);
  if (!template) return NULL;
  template->machine =
      (Machine){.bytes_left = FIXED_MEMORY, .steps_left = FIXED_STEPS, .error = &template->fault};
  if (read_template(template, tokenizer, file, &template->fault) &&
      find_abilities(template, &template->fault))
    return template;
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

bool chat_template_reasons(const ChatTemplate *template) { return template->reasons; }

// A bare call could not be told from a reply in JSON.
CallStyle chat_call_style(const ChatTemplate *template, AnswerForm answer) {
  const CallStyle own = template->shows.style;
  return own == CALLS_BARE && answer == ANSWER_IN_JSON ? CALLS_TAGGED : own;
}

bool chat_render(const ChatTemplate *template, const Conversation *conversation, ChatPrompt *prompt,
                 Error *error) {
  *prompt = (ChatPrompt){0};
  if (!template->root || (conversation->tools && !template->tool_root)) {
    *error = template->fault;
    return false;
  }
  Abilities shows = template->shows;
  // A template that is only for tools knows nothing of a conversation without them.
  if (chat_call_style(template, conversation->answer) != shows.style ||
      (!conversation->tools && template->tool_root != template->root))
    shows = (Abilities){.system = shows.system};
  return render(template, conversation, shows, prompt, error);
}
