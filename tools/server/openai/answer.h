// Writes a completion or chat completion, whole or as server-sent events, straight into the job's output.
#pragma once

#include "tools/server/service.h"

void answer_begin(Job *job, const Service *service);

// What is new in a choice that is streamed or finished. `text` is its new text.
void answer_choice(Job *job, Choice *choice, const char *text, size_t length, const Service *service);

void answer_end(Job *job);
