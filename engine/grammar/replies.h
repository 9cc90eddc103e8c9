// The parts of a chat's reply around its text: reasoning before it, and tool calls after it or in its place.
// engine/reply.c takes such a reply apart, and must read each one in just the way that it is spelled here.
#pragma once

#include "engine/grammar/grammar.h"

Expression spell_reply_with_calls(Expressions *all, const CallRules *rules);

// Fills a grammar's `starts`. The expressions are settled.
void spell_reasoning(Expressions *all, Expression reply, Expression starts[REASONING_STARTS]);
