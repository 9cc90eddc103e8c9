// The texts that an automaton accepts, within bounds on their length. The length is counted beside the state,
// so that a long bound costs no states, and a table tells which pairs can still come to an end.
#pragma once

#include <limits.h>

#include "engine/grammar/automaton.h"

enum { UNLIMITED = INT_MAX };

typedef struct {
  int min, max;  // in characters
  bool quoted;   // spelled as inside a JSON string
  AutomatonState *states;
  Edge *edges;
  int state_count;
  int shortest[];  // [min + 1, states]: the least length from n up that leads to an end, or UNLIMITED
} BoundedText;

// One block, for free(); or NULL.
BoundedText *text_create(Budget *budget, const Automaton *automaton, int min, int max, bool quoted);

// Whether it can end, from that state after `count` characters.
bool text_can_end(const BoundedText *text, int state, int count);

// Whether any characters may follow, as far as the length allows.
bool text_is_free(const BoundedText *text, int state);
