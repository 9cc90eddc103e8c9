// A conversation as a template's variables. What a template cannot show of tools becomes text in its
// messages.
#pragma once

#include "loaders/chat/template.h"
#include "loaders/chat/value.h"

// What a template puts into a prompt by itself.
typedef struct {
  bool system, tools, calls, results;
  CallStyle style;  // of its calls
} Abilities;

// Adds up the bytes that the conversation holds.
bool conversation_check(const Conversation *conversation, size_t *size, Error *error);

// Puts `messages` and `tools` into the dict `variables`.
void conversation_put(Machine *machine, Value variables, const Conversation *conversation, Abilities shows);

// A copy, whose strings are marked as a message's.
Value value_from_json(Machine *machine, json_object *json);
