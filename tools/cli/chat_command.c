// `mini-infer chat`: a conversation, at a terminal or a line at a time from a pipe. Each turn renders all of
// it again, and the engine skips the part that it has cached.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/chat_settings.h"
#include "tools/cli/generation.h"
#include "tools/cli/keyboard.h"
#include "tools/common/input.h"
#include "tools/common/terminal.h"

typedef struct {
  const minf_tokenizer *tokenizer;
  minf_engine *engine;
  ChatSettings settings;
  TextBuffer *messages;  // [count]: any system prompt, then the user's and the assistant's in turn
  size_t count, capacity;
  bool has_system, as_json, interactive;
  char place[32];  // of a piped message, for errors
} Chat;

static void add_message(Chat *chat, const char *bytes, size_t length) {
  if (!grow_array(&chat->messages, &chat->capacity, chat->count + 1, sizeof *chat->messages, &(Error){0}))
    fail_out_of_memory();
  chat->messages[chat->count] = (TextBuffer){0};
  buffer_add(&chat->messages[chat->count++], bytes, length);
}

static void keep_messages(Chat *chat, size_t count) {
  while (chat->count > count) buffer_free(&chat->messages[--chat->count]);
}

// New ids [count].
static minf_status render(const Chat *chat, int32_t **ids, size_t *count) {
  const char **roles = (const char **)new_items(chat->count, sizeof *roles);
  const char **contents = (const char **)new_items(chat->count, sizeof *contents);
  size_t *lengths = new_items(chat->count, sizeof *lengths);
  for (size_t i = 0; i < chat->count; i++) {
    roles[i] = i < chat->has_system ? "system" : i % 2 == chat->has_system ? "user" : "assistant";
    contents[i] = chat->messages[i].bytes;
    lengths[i] = chat->messages[i].length;
  }
  const minf_status status = minf_chat_prompt(chat->tokenizer, chat->settings.options, roles, contents,
                                              lengths, chat->count, ids, count, NULL, NULL);
  free((void *)roles);
  free((void *)contents);
  free(lengths);
  return status;
}

// So that a model that cannot chat says so before anything is typed.
static void try_template(Chat *chat) {
  add_message(chat, "Hello", strlen("Hello"));
  int32_t *ids = NULL;
  size_t count = 0;
  check(render(chat, &ids, &count));
  minf_free(ids);
  keep_messages(chat, chat->has_system);
}

static size_t context_of(const Chat *chat) { return (size_t)minf_engine_get(chat->engine, "context"); }

static Phrase remedy_for_full_context(const Chat *chat) {
  const int64_t positions = minf_model_get(chat->settings.model, "context");
  const Phrase longer = phrase("; --context goes up to %s", figure_count(positions).text);
  return phrase("%s%s", chat->interactive ? "; /undo or /clear makes room" : "",
                (int64_t)context_of(chat) < positions ? longer.text : "");
}

static void print_json(const Generation *reply) {
  TextBuffer json = {0};
  json_begin(&json, NULL, '{');
  emit_generation(&json, reply);
  json_put_integer(&json, "reused_tokens", minf_request_get(reply->request, "reused_tokens"));
  buffer_put(&json, "}\n");
  write_output(&json);
  buffer_free(&json);
}

static void report_reply(const Chat *chat, const Generation *reply, bool fills_context) {
  const char *reason = minf_request_finish_reason(reply->request);
  if (!strcmp(reason, "cancelled")) note("the reply was interrupted");
  if (!strcmp(reason, "length") && !fills_context) note("the reply stopped at max-tokens");
  if (!strcmp(reason, "length") && fills_context)
    note("the reply stopped because the context is full%s", remedy_for_full_context(chat).text);
  if (chat->as_json) {
    print_json(reply);
    return;
  }
  report("[%s token%s at %s tokens/s%s; prompt %s, of which %s cached; context %s of %s]",
         figure_count((int64_t)reply->new_count).text, plural(reply->new_count),
         figure_rate(reply->decode_rate).text, drafts_phrase(reply).text,
         figure_count((int64_t)reply->prompt_count).text,
         figure_count(minf_request_get(reply->request, "reused_tokens")).text,
         figure_count((int64_t)(reply->prompt_count + reply->new_count)).text,
         figure_count((int64_t)context_of(chat)).text);
}

static minf_status add_reply(Chat *chat, const int32_t *ids, size_t count) {
  const char *limit = chat_setting(&chat->settings, "max-tokens");
  const int64_t room = (int64_t)(context_of(chat) - count), most = *limit ? strtoll(limit, NULL, 10) : room;
  set_integer_option(chat->settings.options, "max-tokens", most < room ? most : room);
  if (!*chat_setting(&chat->settings, "seed"))
    set_integer_option(chat->settings.options, "seed", (int64_t)(1e9 * seconds_now()));
  Generation reply = {chat->engine, .start = seconds_now()};
  const minf_status status = minf_submit(chat->engine, chat->settings.options, ids, count, &reply.request);
  if (status != MINF_OK) return status;
  check(generate(&reply, chat->as_json ? STREAM_NOTHING : STREAM_LINES));
  report_reply(chat, &reply, most >= room);
  minf_request_free(reply.request);
  add_message(chat, reply.text.bytes, reply.text.length);
  buffer_free(&reply.text);
  return MINF_OK;
}

// A message that cannot be sent ends the program, unless someone is there to try again.
static void send_message(Chat *chat, const char *bytes, size_t length) {
  add_message(chat, bytes, length);
  int32_t *ids = NULL;
  size_t count = 0;
  minf_status status = render(chat, &ids, &count);
  const bool fits = count < context_of(chat);
  if (status == MINF_OK && fits) status = add_reply(chat, ids, count);
  minf_free(ids);
  if (status == MINF_OK && fits) return;
  keep_messages(chat, chat->count - 1);
  if (fits) {
    (chat->interactive ? note : fail)("not sent%s: %s", chat->place, minf_error_message());
    return;
  }
  (chat->interactive ? note : fail)(
      "not sent%s: it brings the conversation to %s tokens, and the context of %s has no room for a reply%s",
      chat->place, figure_count((int64_t)count).text, figure_count((int64_t)context_of(chat)).text,
      remedy_for_full_context(chat).text);
}

// Spaces may follow it.
static bool is_command(const char *line, const char *command) {
  const size_t length = strlen(command);
  return !strncmp(line, command, length) && !line[length + strspn(line + length, " \t")];
}

// False if the line is a message. Any other line that starts with a slash is one, such as Qwen3's /no_think.
static bool obey(Chat *chat, char *line) {
  if (is_command(line, "/clear")) {
    keep_messages(chat, chat->has_system);
    note("the conversation starts afresh");
  } else if (is_command(line, "/undo")) {
    note(chat->count > chat->has_system ? "the last message and its reply are forgotten" : "nothing to undo");
    if (chat->count > chat->has_system) keep_messages(chat, chat->count - 2);
  } else if (is_command(line, "/set") || !strncmp(line, "/set ", 5)) {
    chat_settings_change(&chat->settings, line + 4);
    chat_settings_show(&chat->settings);
  } else if (is_command(line, "/help")) {
    report("/set NAME VALUE  changes a setting, such as temperature; without VALUE, changes it back");
    report("/undo            forgets the last message and its reply");
    report("/clear           forgets all but the system prompt");
    report("/exit            ends the chat, as Ctrl-D does");
    report("A line that ends in \\ goes on. Ctrl-C ends a reply.");
  } else {
    return false;
  }
  return true;
}

static bool take_typed(void *chat, char *message) {
  if (is_command(message, "/exit")) return false;
  if (!obey(chat, message)) send_message(chat, message, strlen(message));
  return true;
}

static void talk_through_pipe(Chat *chat) {
  InputFile input = input_open(NULL);
  refuse_own_output(&input);
  const char *line = NULL;
  size_t length = 0;
  for (size_t number = 1; !interrupted() && input_line(&input, true, &line, &length) == LINE_READ; number++) {
    snprintf(chat->place, sizeof chat->place, " (line %zu)", number);
    if (length) send_message(chat, line, length);
  }
  input_close(&input);
}

static void report_setup(const Chat *chat) {
  TextBuffer line = setup_line(chat->settings.model, chat->engine);
  report("model    %s; context %s", line.bytes, figure_count((int64_t)context_of(chat)).text);
  chat_settings_show(&chat->settings);
  buffer_free(&line);
}

static int command_chat(const Arguments *arguments) {
  const bool once = argument(arguments, "prompt") || argument(arguments, "file");
  TextBuffer prompt = once ? read_prompt(arguments, false) : (TextBuffer){0};
  minf_options *options = options_from(arguments);
  if (!argument(arguments, "prefix-reuse")) set_option(options, "prefix-reuse", "on");
  minf_model *model = open_model(arguments->model, options, true);
  const char *system = argument(arguments, "system");
  Chat chat = {.tokenizer = tokenizer_of(model, arguments->model),
               .settings = chat_settings_open(options, model, arguments),
               .has_system = system != NULL,
               .as_json = argument_on(arguments, "json"),
               .interactive = !once && isatty(STDIN_FILENO)};
  if (system) add_message(&chat, system, strlen(system));
  try_template(&chat);
  chat.engine = open_engine(model, options);
  if (!(strtod(chat_setting(&chat.settings, "temperature"), NULL) > 0)) note_idle_sampling(arguments);
  report_setup(&chat);

  if (once) {
    send_message(&chat, prompt.bytes, prompt.length);
    buffer_free(&prompt);
  } else if (chat.interactive) {
    report("Ctrl-C ends a reply and Ctrl-D the chat; /help lists the commands.");
    read_typed_messages(take_typed, &chat);
  } else {
    talk_through_pipe(&chat);
  }
  keep_messages(&chat, 0);
  free(chat.messages);
  minf_engine_close(chat.engine);
  chat_settings_close(&chat.settings);
  minf_model_close(model);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    {"system", STRING("TEXT"), "", "The system prompt, in place of any that the template has."},
    {"prompt", STRING("TEXT"), "", "Answer this one message, and end."},
    {"file", STRING("FILE"), "", "Answer this file as one message, and end; - is stdin."},
    {"max-tokens", AT_LEAST(1), "the checkpoint's, or until the context is full",
     "The most tokens in one reply."},
    {"seed", STRING("N"), "another for each reply", "The same seed draws the same tokens."},
    {"prefix-reuse", ONE_OF("on, off"), "on", "Keep the KV cache from one turn to the next."},
    {"json", SWITCH, "", "Print one JSON object for each reply, on a line of its own."},
    {0},
};

const Command chat_command = {
    .name = "chat",
    .usage = "[--system TEXT] [FLAGS]",
    .summary = "Talk with a model; sampling follows its generation_config.json unless flags say otherwise.",
    .example = "mini-infer chat --system \"Answer in one sentence.\" --temperature 0.3",
    .model = "HuggingFaceTB/SmolLM2-135M-Instruct",
    .flags = flags,
    .options =
        "model engine chat request -profile -sequences -cache-tokens -cache-sizing -logprobs -top-logprobs "
        "-score-from "
        "-distributions -job-tokens -private -chat-end",
    .run = command_chat,
};
