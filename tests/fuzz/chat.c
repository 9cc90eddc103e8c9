// The input is a chat template, which renders one conversation within small budgets. The result must be valid
// UTF-8, in which a byte that only a message has is still marked as the message's.
#include "engine/base/utf8.h"
#include "loaders/chat/syntax.h"
#include "tests/fuzz/fuzz.h"

// No template that lacks this character, and the escapes for it, can write it.
#define SECRET "\xF4\x8F\xBF\xBD"

static Value make_variables(Machine *machine) {
  static const char *const roles[] = {"system", "user", "assistant"};
  static const char content[] = " <think>é" SECRET "\"\n</think>\n" SECRET " ";
  char *quoted = machine_allocate(machine, sizeof content);
  if (quoted) memset(quoted, 1, sizeof content);
  const Value variables = value_new(machine, VALUE_DICT), messages = value_new(machine, VALUE_LIST);
  for (size_t i = 0; i < COUNT_OF(roles); i++) {
    const Value message = value_new(machine, VALUE_DICT);
    value_put(machine, message, value_text("role"), value_text(roles[i]));
    value_put(machine, message, value_text("content"),
              value_string((String){content, sizeof content - 1, quoted}));
    value_push(machine, messages, message);
  }
  value_put(machine, variables, value_text("messages"), messages);
  value_put(machine, variables, value_text("eos_token"), value_text("</s>"));
  value_put(machine, variables, value_text("tools"), NONE);
  return variables;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  enum { MOST_OUTPUT = 1 << 16 };
  Error error = {0};
  Machine machine = {.bytes_left = 1 << 20, .steps_left = 1 << 16, .error = &error};
  const Node *root = syntax_parse(&machine, (Text){(const char *)data, size});
  const String text =
      root ? syntax_render(&machine, root, make_variables(&machine), MOST_OUTPUT) : string_of("");
  if (machine.failed) {
    check_refusal(&error, "");
  } else {
    REQUIRE(text.length <= MOST_OUTPUT && utf8_valid_length(text.bytes, text.length) == text.length);
    const bool is_secret = !memchr(data, SECRET[0], size) && !memmem(data, size, "\\U", 2);
    for (size_t i = 0; is_secret && i < text.length; i++)
      REQUIRE(text.bytes[i] != SECRET[0] || text.quoted[i]);
  }
  machine_free(&machine);
  return 0;
}
