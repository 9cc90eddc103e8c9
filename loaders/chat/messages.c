#include "loaders/chat/messages.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/utf8.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

enum { BYTES_PER_MESSAGE = 256, MAX_ARGUMENT_BYTES = 1 << 20 };

typedef enum { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL, ROLE_CALL, ROLE_REASONING } Role;

static int role_of(const Conversation *conversation, size_t index) {
  return word_index("system user assistant tool call reasoning", string_of(conversation->roles[index]));
}

static const char *entry_of(const char *const *list, size_t index) {
  return list && list[index] ? list[index] : "";
}

static bool check_message(const Conversation *conversation, size_t index, size_t *size, Error *error) {
  const int role = role_of(conversation, index);
  const char *id = entry_of(conversation->call_ids, index), *name = entry_of(conversation->names, index);
  const size_t length = conversation->lengths[index];
  *size += BYTES_PER_MESSAGE + length + strlen(id) + strlen(name);
  if (role < 0) {
    return FAIL(error, ERROR_INPUT, "the role '%s' is none of system, user, assistant and tool",
                json_excerpt(conversation->roles[index]).text);
  }
  if (role == ROLE_CALL && !*name) return FAIL(error, ERROR_INPUT, "a call needs its tool's name");
  if (role == ROLE_CALL && length > MAX_ARGUMENT_BYTES)
    return FAIL(error, ERROR_INPUT, "a call's arguments are above the limit of %d bytes", MAX_ARGUMENT_BYTES);
  return (!length || utf8_check(conversation->contents[index], length, error)) &&
         utf8_check(id, strlen(id), error) && utf8_check(name, strlen(name), error);
}

bool conversation_check(const Conversation *conversation, size_t *size, Error *error) {
  if (!conversation->count) return FAIL(error, ERROR_INPUT, "a conversation needs at least one message");
  *size = conversation->tools ? strlen(conversation->tools) : 0;
  for (size_t i = 0; i < conversation->count; i++) {
    if (check_message(conversation, i, size, error)) continue;
    error_prefix(error, "message %zu", i);
    return false;
  }
  return true;
}

// A copy that is marked as a message's.
static Value quote(Machine *machine, const char *bytes, size_t length) {
  char *copy = length ? machine_allocate(machine, 2 * length) : NULL;
  if (!copy) return value_text("");
  return value_string((String){memcpy(copy, bytes, length), length, memset(copy + length, 1, length)});
}

static Value quote_text(Machine *machine, const char *text) { return quote(machine, text, strlen(text)); }

Value value_from_json(Machine *machine, json_object *json) {
  switch (json_object_get_type(json)) {
    case json_type_null: return NONE;
    case json_type_boolean: return value_boolean(json_object_get_boolean(json));
    case json_type_int:
      if (json_object_get_uint64(json) <= INT64_MAX) return value_integer(json_object_get_int64(json));
      return value_float(machine, json_object_get_double(json));
    case json_type_double: return value_float(machine, json_object_get_double(json));
    case json_type_string:
      return quote(machine, json_object_get_string(json), (size_t)json_object_get_string_len(json));
    case json_type_array: {
      const Value list = value_new(machine, VALUE_LIST);
      for (size_t i = 0; i < json_object_array_length(json) && !machine->failed; i++)
        value_push(machine, list, value_from_json(machine, json_object_array_get_idx(json, i)));
      return list;
    }
    default: {
      const Value dict = value_new(machine, VALUE_DICT);
      json_object_iter member;
      json_object_object_foreachC(json, member) {
        value_put(machine, dict, quote_text(machine, member.key), value_from_json(machine, member.val));
      }
      return dict;
    }
  }
}

// What is not JSON, such as arguments that were cut short, stays a string.
static Value parse_json(Machine *machine, const char *text, size_t length) {
  if (!length) return value_new(machine, VALUE_DICT);
  Json json;
  Error error = {0};
  const bool is_json = json_parse(&json, "the conversation", text, length, &error);
  if (error.kind == ERROR_MEMORY) machine_fail(machine, ERROR_MEMORY, "%s", error.message);
  const Value value = is_json ? value_from_json(machine, json.value) : quote(machine, text, length);
  json_close(&json);
  return value;
}

typedef struct {
  Machine *machine;
  const Conversation *conversation;
  Abilities shows;
  Value list;
  String answering_tool;  // where the answer must be a call
  // The message that is being written.
  Value message, calls;
  Builder content;
  Role last_role;
} Messages;

static void put(Messages *out, Value dict, const char *key, Value value) {
  value_put(out->machine, dict, value_text(key), value);
}

static void add_text(Messages *out, const char *text) { builder_put(out->machine, &out->content, text); }

static void add_json(Messages *out, Value value) {
  const PrintStyle style = {.is_json = true, .comma = string_of(", "), .colon = string_of(": ")};
  builder_add(out->machine, &out->content, string_print(out->machine, value, &style));
}

static void end_message(Messages *out) {
  if (out->message.kind == VALUE_DICT)
    put(out, out->message, "content", value_string(builder_string(&out->content)));
  out->content = (Builder){0};
}

static void begin_message(Messages *out, const char *role) {
  end_message(out);
  out->message = value_new(out->machine, VALUE_DICT);
  out->calls = UNDEFINED;
  put(out, out->message, "role", value_text(role));
  put(out, out->message, "content", value_text(""));
  value_push(out->machine, out->list, out->message);
}

// Mistral's templates take only ids of nine letters or digits, so there a hash stands for the id.
static Value call_id(const Messages *out, size_t index) {
  const char *id = entry_of(out->conversation->call_ids, index);
  if (out->shows.style != CALLS_LISTED || strlen(id) == 9) return quote_text(out->machine, id);
  uint64_t hash = 0;
  for (; *id; id++) hash = (hash + (uint8_t)*id) * 0x9E3779B97F4A7C15ULL;
  char digits[17];
  snprintf(digits, sizeof digits, "%09" PRIx64, hash >> 28);
  return quote_text(out->machine, digits);
}

static void add_call(Messages *out, size_t index) {
  Machine *machine = out->machine;
  const Conversation *given = out->conversation;
  const Value function = value_new(machine, VALUE_DICT), call = value_new(machine, VALUE_DICT);
  put(out, function, "name", quote_text(machine, entry_of(given->names, index)));
  put(out, function, "arguments", parse_json(machine, given->contents[index], given->lengths[index]));
  if (!out->shows.calls) {
    add_text(out, out->content.length ? "\n<tool_call>\n" : "<tool_call>\n");
    add_json(out, function);
    add_text(out, "\n</tool_call>");
    return;
  }
  if (out->calls.kind != VALUE_LIST) out->calls = value_new(machine, VALUE_LIST);
  put(out, out->message, "tool_calls", out->calls);
  put(out, call, "id", call_id(out, index));
  put(out, call, "type", value_text("function"));
  put(out, call, "function", function);
  value_push(machine, out->calls, call);
}

// The tool of a result: as given, or that of the call with its id, among the messages shortly before it.
static const char *tool_of(const Conversation *conversation, size_t index) {
  const char *id = entry_of(conversation->call_ids, index), *name = entry_of(conversation->names, index);
  for (size_t i = index; !*name && i-- > 0 && index - i <= 2 * (size_t)MAX_CALLS;) {
    if (strcmp(entry_of(conversation->call_ids, i), id) == 0) name = entry_of(conversation->names, i);
  }
  return name;
}

static void write_out_result(Messages *out, size_t index, String result) {
  const Conversation *given = out->conversation;
  const String tool = quote_text(out->machine, tool_of(given, index)).string;
  add_text(out, "The function ");
  builder_add(out->machine, &out->content, tool);
  add_text(out, tool.length ? " returned: " : "returned: ");
  builder_add(out->machine, &out->content, result);
  const int next = index + 1 < given->count ? role_of(given, index + 1) : ROLE_ASSISTANT;
  if (next == ROLE_TOOL || next == ROLE_USER) return;
  add_text(out, out->answering_tool.length ? "\n\nNow call \"" : "\n\nNow answer my question.");
  builder_add(out->machine, &out->content, out->answering_tool);
  if (out->answering_tool.length) add_text(out, "\" with your answer.");
}

// An assistant's turn is its reasoning, its text and its calls, in that order. Results that the template
// cannot show are a user's turn, which takes in the user's next words too, as some templates want turns to
// alternate.
static bool continues_message(const Messages *out, int role) {
  const int before = out->last_role;
  if (role == ROLE_ASSISTANT) return before == ROLE_REASONING;
  if (role == ROLE_CALL) return before == ROLE_REASONING || before == ROLE_ASSISTANT || before == ROLE_CALL;
  return !out->shows.results && before == ROLE_TOOL && (role == ROLE_TOOL || role == ROLE_USER);
}

static void add_words(Messages *out, size_t index, int role) {
  const Conversation *given = out->conversation;
  const Value content = quote(out->machine, given->contents[index], given->lengths[index]);
  if (role == ROLE_REASONING) {
    put(out, out->message, "reasoning_content", content);
    return;
  }
  if (out->content.length) add_text(out, "\n\n");
  if (role == ROLE_TOOL && !out->shows.results) {
    write_out_result(out, index, content.string);
    return;
  }
  builder_add(out->machine, &out->content, content.string);
  if (role != ROLE_TOOL) return;
  put(out, out->message, "tool_call_id", call_id(out, index));
  if (*entry_of(given->names, index))
    put(out, out->message, "name", quote_text(out->machine, given->names[index]));
}

static void add_messages(Messages *out, const Conversation *conversation, size_t first) {
  const char *const owners[] = {"system",    "user",     "assistant", out->shows.results ? "tool" : "user",
                                "assistant", "assistant"};  // by Role
  out->conversation = conversation;
  for (size_t i = first; i < conversation->count && !out->machine->failed; i++) {
    const Role role = role_of(conversation, i);
    if (!continues_message(out, role)) begin_message(out, owners[role]);
    if (role == ROLE_CALL) add_call(out, i);
    if (role != ROLE_CALL) add_words(out, i, role);
    out->last_role = role;
  }
}

// A model that was not taught tools hardly ever follows an instruction to call one, but it follows these
// turns: it calls a tool that fits, tells an argument's name from the tool's, and answers once it has the
// result.
static void add_examples(Messages *out, AnswerForm form) {
  static const struct {
    const char *question, *tool, *arguments, *result, *text, *answering_tool, *json;
  } examples[] = {
      {"What is 5 plus 3?", "add", "{\"a\": 5, \"b\": 3}", "8", "5 plus 3 is 8.", "Answer", "{\"sum\": 8}"},
      {"What is the price of green tea?", "get_price", "{\"name\": \"green tea\"}", "$3",
       "The price of green tea is $3.", "report", "{\"name\": \"green tea\", \"price\": 3}"}};
  const Messages outer = *out;
  add_text(out, "\n\nThe first two questions below are only examples, with made-up functions.");
  for (size_t i = 0; i < COUNT_OF(examples); i++) {
    const char *const roles[] = {"user", "call", "tool", form == ANSWER_BY_CALL ? "call" : "assistant"};
    const char *const names[] = {NULL, examples[i].tool, NULL, examples[i].answering_tool};
    const char *const contents[] = {examples[i].question, examples[i].arguments, examples[i].result,
                                    form == ANSWER_IN_TEXT ? examples[i].text : examples[i].json};
    const size_t lengths[] = {strlen(contents[0]), strlen(contents[1]), strlen(contents[2]),
                              strlen(contents[3])};
    out->answering_tool = string_of(form == ANSWER_BY_CALL ? examples[i].answering_tool : "");
    const Conversation example = {
        .roles = roles, .contents = contents, .lengths = lengths, .names = names, .count = COUNT_OF(roles)};
    add_messages(out, &example, 0);
    out->conversation = outer.conversation;
  }
  out->answering_tool = outer.answering_tool;
}

// A small model that must call a tool repeats its last call for ever, unless it is told which one takes the
// answer. pydantic-ai names that final_result, and other clients name it for its class.
static bool takes_answer(String tool) {
  const String prefix = string_of("final_");
  return tool.length &&
         ((*tool.bytes >= 'A' && *tool.bytes <= 'Z') ||
          (tool.length > prefix.length && string_equals(string_slice(tool, 0, prefix.length), prefix)));
}

// The description joins the system message. Without such a role it starts the user's first turn, as a result
// would. Returns how many messages it has taken in.
static size_t describe_tools(Messages *out, Value tools) {
  const Conversation *given = out->conversation;
  const bool has_system = role_of(given, 0) == ROLE_SYSTEM;
  begin_message(out, out->shows.system ? "system" : "user");
  out->last_role = out->shows.system ? ROLE_SYSTEM : ROLE_TOOL;
  if (has_system) add_words(out, 0, ROLE_SYSTEM);
  add_text(out, out->content.length ? "\n\nYou can call these functions:" : "You can call these functions:");
  for (size_t i = 0; i < tools.items->count; i++) {
    const Value *function = value_find(out->machine, tools.items->at[i], value_text("function"));
    add_text(out, "\n");
    const Value *name = function ? value_find(out->machine, *function, value_text("name")) : NULL;
    if (function) add_json(out, *function);
    if (name && given->answer == ANSWER_BY_CALL && takes_answer(name->string))
      out->answering_tool = name->string;
  }
  add_examples(out, given->answer);
  return has_system;
}

void conversation_put(Machine *machine, Value variables, const Conversation *conversation, Abilities shows) {
  Messages out = {machine, conversation, shows, .list = value_new(machine, VALUE_LIST)};
  const char *listed = conversation->tools;
  const Value tools = listed ? parse_json(machine, listed, strlen(listed)) : NONE;
  add_messages(&out, conversation,
               tools.kind == VALUE_LIST && !shows.tools ? describe_tools(&out, tools) : 0);
  end_message(&out);
  put(&out, variables, "messages", out.list);
  put(&out, variables, "tools", shows.tools ? tools : NONE);
}
