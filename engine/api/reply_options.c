#include "engine/api/reply_options.h"

#include <string.h>

#include "engine/api/status.h"
#include "engine/api/tool_list.h"

Option options_format(const minf_options *options) {
  for (Option option = OPTION_JSON_SCHEMA; option <= OPTION_CHOICE; option++) {
    if (option_was_given(options, option)) return option;
  }
  return OPTION_COUNT;
}

const char *options_tools(const minf_options *options) {
  const char *tools = option_text(options, OPTION_TOOLS);
  return *tools && !option_is(options, OPTION_TOOL_CHOICE, "none") ? tools : NULL;
}

Option options_constraint(const minf_options *options) {
  return options_tools(options) ? OPTION_TOOLS : options_format(options);
}

// Within the text, it would break a format.
bool options_split_reasoning(const minf_options *options) {
  return option_is(options, OPTION_SPLIT_REASONING, "on") ||
         (options_format(options) != OPTION_COUNT && option_is(options, OPTION_THINKING, "on"));
}

static bool requires_call(const minf_options *options) {
  return option_is(options, OPTION_TOOL_CHOICE, "required");
}

AnswerForm options_answer_form(const minf_options *options) {
  if (requires_call(options)) return ANSWER_BY_CALL;
  return options_tools(options) && options_format(options) != OPTION_COUNT ? ANSWER_IN_JSON : ANSWER_IN_TEXT;
}

CallStyle options_call_style(const minf_options *options, const minf_tokenizer *tokenizer) {
  return chat_call_style(tokenizer->chat, options_answer_form(options));
}

bool options_check_tools(const minf_options *options, Error *error) {
  const char *tools = option_text(options, OPTION_TOOLS);
  if (!*tools && requires_call(options))
    return FAIL(error, ERROR_USAGE, "tool-choice: a call is required, but there are no tools");
  for (Option option = OPTION_REGEX; option <= OPTION_CHOICE && options_tools(options); option++) {
    if (!option_was_given(options, option)) continue;
    return FAIL(error, ERROR_USAGE, "%s cannot be combined with tools; use a JSON Schema, or leave one out",
                minf_option_field(option, "name"));
  }
  return true;
}

static Grammar *compile_calls(const minf_options *options, CallStyle style, Error *error) {
  const Grammar *format = option_grammar(options, OPTION_JSON_SCHEMA);
  const CallRules rules = {.tools = options_tools(options),
                           .allowed = option_text(options, OPTION_ALLOW_TOOL),
                           .schema = format ? format->source : "",
                           .style = style,
                           .is_required = requires_call(options),
                           .is_parallel = option_is(options, OPTION_PARALLEL_CALLS, "on")};
  if (!tool_list_has_all(rules.tools, rules.allowed, error)) return NULL;
  Grammar *grammar = grammar_compile_calls(&rules, error);
  if (!grammar) error_prefix(error, "tools");
  return grammar;
}

Grammar *options_grammar(const minf_options *options, const minf_tokenizer *tokenizer, Error *error) {
  const Option option = options_constraint(options);
  Grammar *held = option_grammar(options, option);
  if (option == OPTION_TOOLS) {
    const CallStyle style = options_call_style(options, tokenizer);
    return held && held->style == style ? grammar_hold(held) : compile_calls(options, style, error);
  }
  const char *choices = option_text(options, OPTION_CHOICE);
  return held ? grammar_hold(held)
              : grammar_compile(GRAMMAR_CHOICES, choices, option_list_bytes(choices), error);
}

minf_status minf_options_compile_tools(minf_options *options, const minf_tokenizer *tokenizer) {
  if (!options) return status_null_argument(__func__);
  Error error;
  if (!options_check_tools(options, &error)) return status_from(&error);
  if (!options_tools(options)) return MINF_OK;
  if (!tokenizer) return status_no_tokenizer();
  Grammar *grammar = options_grammar(options, tokenizer, &error);
  if (!grammar) return status_from(&error);
  options_keep_calls(options, grammar);
  return MINF_OK;
}
