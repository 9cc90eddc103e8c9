// A conversation from either of OpenAI's APIs, as the library takes it.
#pragma once

#include "tools/server/openai/body.h"
#include "tools/server/service.h"

// Start from {0}.
typedef struct {
  struct Entry *entries;
  size_t count, capacity;
} Transcript;

// One item of a chat's `messages` or of a response's `input`.
typedef bool ItemReader(Transcript *transcript, const Members *item, Problem *problem);
ItemReader add_chat_message;

// `role` is a constant. `content` is a string or a list of parts, which the field `param` holds.
bool add_entry(Transcript *transcript, const char *role, JsonSpan content, const char *param,
               Problem *problem);
// `function` has the name and the arguments.
bool add_call_entry(Transcript *transcript, const Members *function, JsonSpan id, const char *id_param,
                    Problem *problem);
// Adds to the last entry's text.
bool add_paragraph(Transcript *transcript, const char *text, Problem *problem);
// Gives the last entry the id of the call that it answers.
bool set_entry_id(Transcript *transcript, JsonSpan id, const char *param, Problem *problem);

bool add_items(Transcript *transcript, JsonSpan list, ItemReader *read, const char *param, Problem *problem);

// Unless the job has a problem, makes the transcript its one prompt. Frees the transcript either way.
bool render_transcript(Job *job, Transcript *transcript, const char *param, Service *service);
