#include "engine/grammar/automaton.h"

#include <string.h>

#include "engine/base/utf8.h"

enum { NO_STATE = -1 };

void automaton_add_state(Budget *budget, Automaton *automaton, bool accepts) {
  if (automaton->state_count == MAX_AUTOMATON_STATES)
    budget_fail(budget, ERROR_UNSUPPORTED, "it is past the limit of %d states", MAX_AUTOMATON_STATES);
  APPEND(budget, automaton->states, automaton->state_count,
         (AutomatonState){.first_edge = automaton->edge_count, .accepts = accepts});
}

void automaton_add_edge(Budget *budget, Automaton *automaton, Edge edge) {
  if (budget_failed(budget)) return;
  AutomatonState *state = &automaton->states[automaton->state_count - 1];
  Edge *last = state->edge_count ? &automaton->edges[automaton->edge_count - 1] : NULL;
  if (last && last->target == edge.target && last->high + 1 == edge.low) {
    last->high = edge.high;
    return;
  }
  APPEND(budget, automaton->edges, automaton->edge_count, edge);
  state->edge_count = automaton->edge_count - state->first_edge;
}

int state_named(Budget *budget, StateNames *names, const int *items, int count) {
  uint32_t hash = 0;
  for (int i = 0; i < count; i++) hash = (hash + (uint32_t)items[i] + 1) * 0x9E3779B1U;
  int *bucket = &names->buckets[(hash >> 16) % COUNT_OF(names->buckets)];
  for (int at = *bucket; at && budget_spend(budget, 2 + count / 8); at = names->names[at - 1].next) {
    const struct StateName *name = &names->names[at - 1];
    if (name->count == count && memcmp(name->items, items, count * sizeof *items) == 0) return at - 1;
  }
  int *copy = budget_allocate(budget, count, sizeof *copy);
  if (!copy) return 0;
  APPEND(budget, names->names, names->count,
         (struct StateName){memcpy(copy, items, count * sizeof *items), count, *bucket});
  *bucket = names->count;
  return names->count - 1;
}

// The run of code points from `code` on that all lead to one state, or all to NO_STATE.
static Edge edge_from(const Automaton *automaton, int state, int code) {
  Edge gap = {code, LAST_CODE_POINT, NO_STATE};
  if (state == NO_STATE) return gap;
  const AutomatonState from = automaton->states[state];
  for (int first = from.first_edge, end = first + from.edge_count; first < end;) {
    const int middle = (first + end) / 2;
    const Edge edge = automaton->edges[middle];
    if (code > edge.high) {
      first = middle + 1;
    } else if (code < edge.low) {
      end = middle;
      gap.high = edge.low - 1;
    } else {
      return edge;
    }
  }
  return gap;
}

const Automaton *automaton_filter(Budget *budget, const Automaton *a, const Automaton *b, bool in_b) {
  Automaton *out = budget_allocate(budget, 1, sizeof *out);
  if (!a || !b || !out) return NULL;
  StateNames pairs = {0};
  state_named(budget, &pairs, (int[]){0, 0}, 2);
  for (int i = 0; i < pairs.count && !budget_failed(budget); i++) {
    const int *pair = pairs.names[i].items;
    const bool b_accepts = pair[1] != NO_STATE && b->states[pair[1]].accepts;
    automaton_add_state(budget, out, a->states[pair[0]].accepts && b_accepts == in_b);
    for (int code = 0, high = 0; code <= LAST_CODE_POINT && budget_spend(budget, 4); code = high + 1) {
      const Edge first = edge_from(a, pair[0], code), second = edge_from(b, pair[1], code);
      high = min_int(first.high, second.high);
      if (first.target == NO_STATE || (in_b && second.target == NO_STATE)) continue;
      const int target = state_named(budget, &pairs, (int[]){first.target, second.target}, 2);
      automaton_add_edge(budget, out, (Edge){code, high, target});
    }
  }
  return budget_failed(budget) ? NULL : out;
}

bool automaton_accepts(const Automaton *automaton, const char *text, size_t length) {
  int state = automaton ? 0 : NO_STATE;
  for (size_t at = 0; at < length && state != NO_STATE;) {
    int32_t code = 0;
    at += utf8_next(text + at, length - at, &code);
    state = edge_from(automaton, state, code).target;
  }
  return state != NO_STATE && automaton->states[state].accepts;
}
