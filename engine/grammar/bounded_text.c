#include "engine/grammar/bounded_text.h"

#include <string.h>

// One more than the least of `lengths` [states] among the states that follow. Surrogates are no characters.
static int shortest_through(const BoundedText *text, int state, const int *lengths) {
  int least = UNLIMITED;
  for (int i = 0; i < text->states[state].edge_count; i++) {
    const Edge edge = text->edges[text->states[state].first_edge + i];
    if (edge.low < 0xD800 || edge.high > 0xDFFF) least = min_int(least, lengths[edge.target]);
  }
  return least == UNLIMITED ? least : least + 1;
}

static void find_shortest(Budget *budget, BoundedText *text, size_t pass_steps) {
  int *row = text->shortest;
  for (int state = 0; state < text->state_count; state++)
    row[state] = text->states[state].accepts ? 0 : UNLIMITED;
  // Most edges lead to later states, so few passes from the back settle it.
  for (bool changed = true; changed && budget_spend(budget, pass_steps);) {
    changed = false;
    for (int state = text->state_count; state-- > 0;) {
      const int length = shortest_through(text, state, row);
      changed |= length < row[state];
      row[state] = min_int(row[state], length);
    }
  }
  for (int n = 1; n <= text->min && budget_spend(budget, pass_steps); n++, row += text->state_count) {
    for (int state = 0; state < text->state_count; state++)
      row[text->state_count + state] = shortest_through(text, state, row);
  }
}

BoundedText *text_create(Budget *budget, const Automaton *automaton, int min, int max, bool quoted) {
  if (!automaton) return NULL;
  const size_t states = automaton->state_count, edges = automaton->edge_count;
  const size_t entries = ((size_t)min + 1) * states;
  const size_t bytes = entries * sizeof(int) + states * sizeof(AutomatonState) + edges * sizeof(Edge);
  BoundedText *text = budget_spend(budget, bytes) ? allocate(sizeof *text + bytes, 1, &budget->error) : NULL;
  if (!text) return NULL;
  *text = (BoundedText){.min = min, .max = max, .quoted = quoted, .state_count = automaton->state_count};
  text->states = memcpy(text->shortest + entries, automaton->states, states * sizeof(AutomatonState));
  text->edges = (Edge *)(text->states + states);
  if (edges) memcpy(text->edges, automaton->edges, edges * sizeof(Edge));
  find_shortest(budget, text, states + edges);
  return text;
}

bool text_can_end(const BoundedText *text, int state, int count) {
  const int length = text->shortest[(size_t)max_int(text->min - count, 0) * text->state_count + state];
  return length != UNLIMITED && length <= text->max - count;
}

bool text_is_free(const BoundedText *text, int state) {
  const AutomatonState from = text->states[state];
  if (!from.accepts || from.edge_count != 1) return false;
  const Edge edge = text->edges[from.first_edge];
  return edge.low == 0 && edge.high == LAST_CODE_POINT && edge.target == state;
}
