#include "engine/grammar/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/character_set.h"

enum { MAX_GROUP_DEPTH = 64, MAX_COUNT = 100000, NONE = -1 };

typedef enum { PASS, READ, AT_START, AT_END } NodeKind;

// A state of the nondeterministic automaton. Only a PASS or an AT_END has two ways on.
typedef struct {
  NodeKind kind;
  int next, other;
  CharacterSet set;
} NfaNode;

// Its `last` node leads nowhere yet.
typedef struct {
  int first, last;
} Fragment;

typedef struct {
  PatternText text;
  NfaNode *nodes;
  int count, depth;
} Nfa;

// After a failure this is node 0, which always exists.
static Fragment add_node(Nfa *nfa, NodeKind kind, CharacterSet set) {
  APPEND(nfa->text.budget, nfa->nodes, nfa->count, (NfaNode){kind, NONE, NONE, set});
  const int node = budget_failed(nfa->text.budget) ? 0 : nfa->count - 1;
  return (Fragment){node, node};
}

static Fragment add_pass(Nfa *nfa) { return add_node(nfa, PASS, (CharacterSet){0}); }

static Fragment join(Nfa *nfa, Fragment a, Fragment b) {
  nfa->nodes[a.last].next = b.first;
  return (Fragment){a.first, b.last};
}

// A node that leads to `other` as well.
static Fragment add_fork(Nfa *nfa, int other) {
  const Fragment fork = add_pass(nfa);
  nfa->nodes[fork.first].other = other;
  return fork;
}

static Fragment repeat_freely(Nfa *nfa, Fragment body) {
  const Fragment fork = add_fork(nfa, body.first);
  join(nfa, body, fork);
  return fork;
}

static Fragment read_alternatives(Nfa *nfa);

static void read_group_kind(PatternText *text) {
  if (!pattern_take(text, "?") || pattern_take(text, ":")) return;
  const bool is_named = (pattern_take(text, "P<") || pattern_take(text, "<"));
  while (is_named && text->at < text->end && (isalnum((unsigned char)*text->at) || *text->at == '_'))
    text->at++;
  if (!is_named || !pattern_take(text, ">"))
    budget_fail(text->budget, ERROR_UNSUPPORTED, "lookahead, lookbehind and flags are not supported");
}

static Fragment read_atom(Nfa *nfa) {
  PatternText *text = &nfa->text;
  if (pattern_take(text, "^")) return add_node(nfa, AT_START, (CharacterSet){0});
  if (pattern_take(text, "$")) return add_node(nfa, AT_END, (CharacterSet){0});
  if (*text->at == '*' || *text->at == '+' || *text->at == '?')
    budget_fail(text->budget, ERROR_USAGE, "a %c has nothing to repeat", *text->at);
  if (!pattern_take(text, "(")) return add_node(nfa, READ, read_character_set(text));
  read_group_kind(text);
  if (++nfa->depth > MAX_GROUP_DEPTH)
    budget_fail(text->budget, ERROR_UNSUPPORTED, "its groups nest past the limit of %d", MAX_GROUP_DEPTH);
  const Fragment group = read_alternatives(nfa);
  nfa->depth--;
  if (!pattern_take(text, ")")) budget_fail(text->budget, ERROR_USAGE, "a ( is not closed");
  return group;
}

static int read_count(PatternText *text) {
  int count = NONE;
  while (text->at < text->end && isdigit((unsigned char)*text->at))
    count = min_int(max_int(count, 0) * 10 + *text->at++ - '0', MAX_COUNT);
  return count;
}

// A brace that starts no count is a character. `max` is NONE for no limit.
static bool read_quantifier(PatternText *text, int *min, int *max) {
  const char *start = text->at;
  *min = pattern_take(text, "+");
  *max = !*min && pattern_take(text, "?") ? 1 : NONE;
  if (text->at > start || pattern_take(text, "*")) return true;
  if (!pattern_take(text, "{")) return false;
  *min = read_count(text);
  *max = pattern_take(text, ",") ? read_count(text) : *min;
  if (text->at == start + 1 || !pattern_take(text, "}")) {
    text->at = start;
    return false;
  }
  if (*min == NONE || (*max != NONE && *max < *min) || *min == MAX_COUNT || *max == MAX_COUNT)
    budget_fail(text->budget, ERROR_USAGE, "counts in braces must both rise and lie from 0 to %d",
                MAX_COUNT - 1);
  return true;
}

// Each further copy of the atom is read from the pattern again.
static Fragment read_repetition(Nfa *nfa) {
  PatternText *text = &nfa->text;
  const char *start = text->at;
  Fragment copy = read_atom(nfa);
  int min = 0, max = 0;
  if (!read_quantifier(text, &min, &max)) return copy;
  pattern_take(text, "?");  // laziness changes no match's existence
  const char *end = text->at;
  if (read_quantifier(text, &(int){0}, &(int){0}))
    budget_fail(text->budget, ERROR_UNSUPPORTED, "one quantifier follows another");
  Fragment whole = add_pass(nfa);
  const Fragment exit = add_pass(nfa);
  const int copies = max == NONE ? max_int(min, 1) : max;
  for (int i = 0; i < copies && budget_spend(text->budget, (size_t)(end - start)); i++) {
    if (i > 0) {
      text->at = start;
      copy = read_atom(nfa);
    }
    if (i >= min) whole = join(nfa, whole, add_fork(nfa, exit.first));
    whole = join(nfa, whole, copy);
  }
  if (max == NONE) whole = join(nfa, whole, add_fork(nfa, copy.first));
  text->at = end;
  return join(nfa, whole, exit);
}

static Fragment read_alternatives(Nfa *nfa) {
  PatternText *text = &nfa->text;
  Fragment whole = {NONE, add_pass(nfa).first};
  do {
    Fragment branch = add_fork(nfa, whole.first);
    while (!budget_failed(text->budget) && text->at < text->end && *text->at != '|' && *text->at != ')')
      branch = join(nfa, branch, read_repetition(nfa));
    whole = join(nfa, branch, (Fragment){whole.last, whole.last});
  } while (!budget_failed(text->budget) && pattern_take(text, "|"));
  return whole;
}

// The subset construction's scratch.
typedef struct {
  const Nfa *nfa;
  int final;     // the node that accepts
  int past_end;  // in a search, the node that reads what follows a match
  int *visits;   // [nodes, 2]: the round that last reached each, before and after a $
  int round;
  int *stack, depth;  // of node * 2 + whether a $ was passed
  int *members;       // [nodes + 1]
  StateNames names;
} Subsets;

static void reach(Subsets *subsets, int node, int ended) {
  if (node == NONE || subsets->visits[2 * node + ended] == subsets->round) return;
  subsets->visits[2 * node + ended] = subsets->round;
  subsets->stack[subsets->depth++] = 2 * node + ended;
}

static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// The state for all that the nodes reached so far lead to. Its name is whether it accepts, then its readers.
static int close_subset(Subsets *subsets, bool at_start) {
  Budget *budget = subsets->nfa->text.budget;
  int *members = subsets->members, count = 1;
  bool has_matched = false;
  members[0] = false;
  while (subsets->depth && budget_spend(budget, 4)) {
    const int top = subsets->stack[--subsets->depth], index = top / 2, ended = top % 2;
    const NfaNode *node = &subsets->nfa->nodes[index];
    members[0] |= index == subsets->final;
    has_matched |= index == subsets->past_end && !ended;
    if (node->kind == READ && !ended) members[count++] = index;
    if (node->kind == READ || (node->kind == AT_START && !at_start)) continue;
    reach(subsets, node->next, ended || node->kind == AT_END);
    reach(subsets, node->other, ended);
  }
  subsets->round++;
  if (has_matched) return state_named(budget, &subsets->names, (int[]){true, subsets->past_end}, 2);
  budget_spend(budget, 8 * (size_t)count);
  qsort(members + 1, count - 1, sizeof *members, by_value);
  return state_named(budget, &subsets->names, members, count);
}

// Reaches what follows the state's readers of `code`, and returns the last code that they all treat alike.
static int read_code(Subsets *subsets, struct StateName state, int code) {
  int high = LAST_CODE_POINT;
  for (int i = 1; i < state.count; i++) {
    const NfaNode *node = &subsets->nfa->nodes[state.items[i]];
    if (!budget_spend(subsets->nfa->text.budget, 1 + node->set.count)) return LAST_CODE_POINT;
    for (int j = 0; j < node->set.count; j++) {
      const CodeRange range = node->set.ranges[j];
      if (code > range.high) continue;
      high = min_int(high, code < range.low ? range.low - 1 : range.high);
      if (code >= range.low) reach(subsets, node->next, false);
    }
  }
  return high;
}

static const Automaton *determinize(const Nfa *nfa, Fragment whole, int past_end) {
  Budget *budget = nfa->text.budget;
  Subsets subsets = {.nfa = nfa,
                     .final = whole.last,
                     .past_end = past_end,
                     .visits = budget_allocate(budget, nfa->count, 2 * sizeof(int)),
                     .round = 1,
                     .stack = budget_allocate(budget, nfa->count, 2 * sizeof(int)),
                     .members = budget_allocate(budget, (size_t)nfa->count + 1, sizeof(int))};
  Automaton *out = budget_allocate(budget, 1, sizeof *out);
  if (!out) return NULL;
  reach(&subsets, whole.first, false);
  close_subset(&subsets, true);
  for (int i = 0; i < subsets.names.count && !budget_failed(budget); i++) {
    const struct StateName state = subsets.names.names[i];
    automaton_add_state(budget, out, state.items[0]);
    for (int code = 0, high = 0; code <= LAST_CODE_POINT; code = high + 1) {
      high = read_code(&subsets, state, code);
      if (subsets.depth) automaton_add_edge(budget, out, (Edge){code, high, close_subset(&subsets, false)});
    }
  }
  return budget_failed(budget) ? NULL : out;
}

// For Python, a $ also matches before a line feed that ends the text.
static void allow_last_line_feed(Nfa *nfa, int final) {
  static CodeRange line_feed = {'\n', '\n'};
  const Fragment reader = add_node(nfa, READ, (CharacterSet){&line_feed, 1});
  for (int i = 0; i < nfa->count; i++) {
    if (nfa->nodes[i].kind == AT_END) nfa->nodes[i].other = reader.first;
  }
  join(nfa, join(nfa, reader, add_node(nfa, AT_END, (CharacterSet){0})), (Fragment){final, final});
}

const Automaton *regex_compile(Budget *budget, const char *pattern, size_t length, RegexReading reading) {
  Nfa nfa = {.text = {budget, pattern, pattern + length, reading == POSSIBLY_FOUND}};
  add_pass(&nfa);
  if (!nfa.nodes) return NULL;
  Fragment whole = read_alternatives(&nfa);
  if (nfa.text.at < nfa.text.end) budget_fail(budget, ERROR_USAGE, "a ) closes nothing");
  if (reading == MATCHED_WHOLE) return determinize(&nfa, whole, NONE);
  const CharacterSet any = {&(CodeRange){0, LAST_CODE_POINT}, 1};
  const Fragment before = add_node(&nfa, READ, any), after = add_node(&nfa, READ, any);
  whole = join(&nfa, repeat_freely(&nfa, before), whole);
  whole = join(&nfa, whole, repeat_freely(&nfa, after));
  if (reading == POSSIBLY_FOUND) allow_last_line_feed(&nfa, whole.last);
  return determinize(&nfa, whole, after.first);
}

void regex_add_literal(TextBuffer *pattern, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) {
    if (!text[i] || strchr("\\^$.|?*+()[{", text[i])) {
      buffer_format(pattern, "\\x%02X", text[i]);
    } else {
      buffer_add(pattern, text + i, 1);
    }
  }
}
