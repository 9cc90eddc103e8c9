// What the options say together about the form of a reply: its format, its tools and its reasoning.
#pragma once

#include "engine/api/minf_tokenizer.h"
#include "loaders/chat/template.h"

// The first of "json-schema", "regex" and "choice" that is set, or OPTION_COUNT.
Option options_format(const minf_options *options);
// The tools that a reply may call, as a Conversation takes them; or NULL.
const char *options_tools(const minf_options *options);
// OPTION_TOOLS if there are such tools, or else the format.
Option options_constraint(const minf_options *options);

bool options_split_reasoning(const minf_options *options);
AnswerForm options_answer_form(const minf_options *options);
CallStyle options_call_style(const minf_options *options, const minf_tokenizer *tokenizer);

// Refuses a choice of tools that cannot be met, and formats that do not go with tools.
bool options_check_tools(const minf_options *options, Error *error);

// The constraint's grammar, for grammar_release. It is compiled here unless the options hold it already.
Grammar *options_grammar(const minf_options *options, const minf_tokenizer *tokenizer, Error *error);
