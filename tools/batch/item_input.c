// Makes a record into the body of a request.
#include <stdlib.h>
#include <string.h>

#include "tools/batch/item.h"
#include "tools/common/scanner.h"
#include "tools/common/session.h"
#include "tools/common/terminal.h"
#include "tools/server/openai/body.h"

// Between the seeds of two records. It is not the spacing of one request's choices, which would then meet.
static const uint64_t RECORD_SPACING = UINT64_C(0xD1B54A32D192ED03);

// Fields that look like settings, but may as well be data.
static const char *const SETTINGS[] = {"system",
                                       "max_tokens",
                                       "max_completion_tokens",
                                       "max_new_tokens",
                                       "temperature",
                                       "top_p",
                                       "top_k",
                                       "seed",
                                       "stop",
                                       "n",
                                       "response_format",
                                       "json_schema",
                                       "tool_choice"};

enum { PROMPT, MESSAGES, TOOLS, BODY, URL, FIRST_SETTING, FIELD_COUNT = FIRST_SETTING + COUNT_OF(SETTINGS) };

static void note_once(ItemSource *source, Phrase message) {
  TextBuffer *added = list_add(&source->noted);
  buffer_put(added, message.text);
  if (list_find(&source->noted, added, 0) + 1 < source->noted.count) {
    source->noted.count--;
  } else {
    note("%s: %s", source->reader.input->name, message.text);
  }
}

static void note_renamed(ItemSource *source, const char *name) {
  note_once(source,
            phrase("\"%s\" is the name of a result, so the input's is kept as \"input_%s\"", name, name));
}

static void note_setting(ItemSource *source, const char *name) {
  note_once(source, phrase("\"%s\" only passes through; settings come from flags, or from the \"body\" of an "
                           "OpenAI batch line",
                           name));
}

// `more` is a further name, or NULL.
static void name_results(const char **names, const ItemSource *source, const char *more) {
  static const char *const always[] = {"text",          "reasoning_content", "finish_reason",
                                       "prompt_tokens", "completion_tokens", "error"};
  for (size_t i = 0; i < COUNT_OF(always); i++) *names++ = always[i];
  if (source->has_logprobs) *names++ = "logprobs";
  names[0] = more;
  names[1] = NULL;
}

void items_open(ItemSource *source, const Arguments *arguments) {
  const char *seed = argument(arguments, "seed"), *system = argument(arguments, "system");
  *source = (ItemSource){
      .reader = {.column = "prompt", .results = source->results},
      .arguments = arguments,
      .names_column = argument(arguments, "column") != NULL,
      .as_chat = system || argument_on(arguments, "chat"),
      .system = system,
      .has_logprobs = argument_on(arguments, "logprobs") || argument_integer(arguments, "top-logprobs", 0),
      .seed = seed ? strtoull(seed, NULL, 10) : 0};
  if (system && utf8_valid_length(system, strlen(system)) < strlen(system))
    fail("--system is not valid UTF-8");
  name_results(source->results, source, NULL);
  records_open(&source->reader, arguments);
  if (source->reader.format != FORMAT_TABLE) return;
  const Sheet *sheet = &source->reader.sheet;
  for (size_t i = 0; i < sheet->header.cells.count; i++) {
    for (const char *const *name = source->results; *name; name++) {
      if (!strcmp(sheet->header.cells.items[i].bytes, *name)) note_renamed(source, *name);
    }
  }
  for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
    if (sheet_has_other(sheet, SETTINGS[i])) note_setting(source, SETTINGS[i]);
  }
}

void items_close(ItemSource *source) {
  records_close(&source->reader);
  list_free(&source->noted);
}

static void add_message(TextBuffer *body, const char *role, const char *content, size_t length) {
  json_begin(body, NULL, '{');
  json_put_string(body, "role", role);
  json_put_bytes(body, "content", content, length);
  json_end(body, '}');
}

// The record's text becomes the body that asks for its continuation, or for a reply to it.
static void ask_for_text(Item *item, ItemSource *source) {
  TextBuffer *text = &item->record.text, body = {0};
  if (item->record.error.length) return;
  buffer_put(text, "");
  if (!text->length)
    note_once(source, phrase("a prompt is empty, and the model writes a text for it all the same"));
  if (text->length && text->bytes[text->length - 1] == ' ' && !source->as_chat)
    note_once(source,
              phrase("a prompt ends with a space, which is kept, and which most models continue badly"));
  json_begin(&body, NULL, '{');
  item->is_chat = source->as_chat;
  if (item->is_chat) {
    json_begin(&body, "messages", '[');
    if (source->system) add_message(&body, "system", source->system, strlen(source->system));
    add_message(&body, "user", text->bytes, text->length);
    json_end(&body, ']');
  } else {
    json_put_bytes(&body, "prompt", text->bytes, text->length);
  }
  json_end(&body, '}');
  buffer_free(text);
  *text = body;
}

static JsonSpan span_of(const WantedField *field) {
  return field->value && *field->value != 'n' ? (JsonSpan){field->value, field->end} : (JsonSpan){0};
}

static void add_span(TextBuffer *json, const char *key, JsonSpan value) {
  if (value.at) json_put_raw(json, key, value.at, (size_t)(value.end - value.at));
}

static void ask_for_reply(Item *item, JsonSpan messages, JsonSpan tools) {
  TextBuffer *body = &item->record.text;
  item->is_chat = true;
  json_begin(body, NULL, '{');
  add_span(body, "messages", messages);
  add_span(body, "tools", tools);
  json_end(body, '}');
}

static void ask_as_written(Item *item, const WantedField *url, JsonSpan body) {
  Record *record = &item->record;
  item->is_request = true;
  if (!span_of(url).at) {
    buffer_put(&record->error, "a record with a \"body\" needs its \"url\", such as /v1/chat/completions");
  } else if (record_add_string(record, url)) {
    item->is_chat = !strcmp(record->text.bytes, "/v1/chat/completions");
    if (!item->is_chat && strcmp(record->text.bytes, "/v1/completions") != 0)
      buffer_put(&record->error, "\"url\" must be /v1/chat/completions or /v1/completions");
  }
  buffer_cut(&record->text, 0);
  add_span(&record->text, NULL, body);
}

static bool copy_fields(Record *record, ItemSource *source, const RecordLine *line, WantedField *fields,
                        const char *further_result) {
  const char *names[MAX_RESULT_NAMES];
  name_results(names, source, further_result);
  ResultNames results = {.names = names, .renames = true};
  buffer_cut(&record->json, 0);
  if (!record_from_json(record, line->bytes, line->length, fields, &results)) return false;
  for (size_t i = 0; names[i]; i++) {
    if (results.met & 1U << i) note_renamed(source, names[i]);
  }
  return true;
}

static void read_json(Item *item, ItemSource *source, const RecordLine *line) {
  Record *record = &item->record;
  WantedField fields[FIELD_COUNT + 1] = {[PROMPT].name = source->reader.column,
                                         [MESSAGES].name = "messages",
                                         [TOOLS].name = "tools",
                                         [BODY].name = "body",
                                         [URL].name = "url"};
  for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) fields[FIRST_SETTING + i].name = SETTINGS[i];
  if (!copy_fields(record, source, line, fields, NULL)) return;
  const JsonSpan prompt = span_of(&fields[PROMPT]), tools = span_of(&fields[TOOLS]),
                 body = span_of(&fields[BODY]);
  JsonSpan messages = source->names_column ? (JsonSpan){0} : span_of(&fields[MESSAGES]);
  if (messages.at && prompt.at)
    note_once(source,
              phrase("where a record has both, \"messages\" is answered; --column prompt takes the other"));
  if (!messages.at && value_kind(prompt) == '[' &&
      starts_like_json(prompt.at, (size_t)(prompt.end - prompt.at)))
    messages = prompt;
  for (size_t i = FIRST_SETTING; i < FIELD_COUNT; i++) {
    if (span_of(&fields[i]).at && fields[i].value != prompt.at) note_setting(source, fields[i].name);
  }
  if (messages.at) {
    if (tools.at) copy_fields(record, source, line, fields, "tool_calls");
    ask_for_reply(item, messages, tools);
  } else if (prompt.at) {
    if (tools.at) note_setting(source, "tools");
    if (record_add_string(record, &fields[PROMPT])) ask_for_text(item, source);
    return;
  } else if (value_kind(body) == '{' && !source->names_column) {
    copy_fields(record, source, line, fields, "response");
    ask_as_written(item, &fields[URL], body);
  } else {
    buffer_format(&record->error,
                  "no field \"%s\"; a record has \"prompt\", \"messages\" or a request's \"body\", unless "
                  "--column names another",
                  fields[PROMPT].name);
    return;
  }
  if (source->as_chat && (source->system || !item->is_chat))
    note_once(source,
              phrase("--chat and --system apply to prompts, and not to a record's own messages or body"));
}

// Some flags bear only on a chat, and one only on a prompt that is continued. A mixed file has a use for
// both.
static void note_idle_flags(ItemSource *source, bool is_chat) {
  static const char *const of_chats[] = {"chat-template", "thinking", "split-reasoning"};
  source->has_kind[is_chat] = true;
  if (source->has_kind[!is_chat]) return;
  if (is_chat && argument(source->arguments, "add-bos"))
    note_once(source, phrase("--add-bos changes nothing in a chat, whose template decides about BOS"));
  for (size_t i = 0; !is_chat && i < COUNT_OF(of_chats); i++) {
    if (argument(source->arguments, of_chats[i]))
      note_once(source,
                phrase("--%s changes nothing for a prompt that is continued; --chat makes it a message",
                       of_chats[i]));
  }
}

LineResult item_read(ItemSource *source, bool wait, uint64_t index, Item *item) {
  *item = (Item){.seed = source->seed + index * RECORD_SPACING};
  RecordLine line;
  const LineResult result = records_next(&source->reader, wait, &item->record, &line);
  if (result != LINE_READ) return result;
  item->line = line.number;
  item->fraction_read = input_fraction(source->reader.input);
  if (source->reader.format == FORMAT_TEXT)
    record_from_text(&item->record, "prompt", line.bytes, line.length);
  if (source->reader.format == FORMAT_JSON_LINES) {
    read_json(item, source, &line);
  } else {
    ask_for_text(item, source);
  }
  if (!item->record.error.length) note_idle_flags(source, item->is_chat);
  if (!item->is_request && !item->record.error.length && !source->has_plain) {
    source->has_plain = true;
    note_idle_sampling(source->arguments);
  }
  return LINE_READ;
}
