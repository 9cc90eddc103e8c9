// Deterministic automata over code points. They live in a budget's memory, and NULL is a failed one, which
// every function here takes.
#pragma once

#include "engine/grammar/budget.h"

enum { LAST_CODE_POINT = 0x10FFFF, MAX_AUTOMATON_STATES = 50000 };

typedef struct {
  int low, high, target;
} Edge;

typedef struct {
  int first_edge, edge_count;  // rising and disjoint
  bool accepts;
} AutomatonState;

// It starts in state 0.
typedef struct {
  AutomatonState *states;
  Edge *edges;
  int state_count, edge_count;
} Automaton;

// Edges go to the state that was added last.
void automaton_add_state(Budget *budget, Automaton *automaton, bool accepts);
void automaton_add_edge(Budget *budget, Automaton *automaton, Edge edge);

// Numbers the lists of ints that stand for the states of an automaton being built. Start from {0}.
typedef struct {
  struct StateName {
    const int *items;
    int count, next;  // `next` is 1 + the one before it in its bucket
  } * names;
  int count;
  int buckets[1024];
} StateNames;
int state_named(Budget *budget, StateNames *names, const int *items, int count);

// The texts that `a` accepts, and on which `b` gives the answer `in_b`.
const Automaton *automaton_filter(Budget *budget, const Automaton *a, const Automaton *b, bool in_b);

// `text` is valid UTF-8.
bool automaton_accepts(const Automaton *automaton, const char *text, size_t length);
