#include "engine/grammar/expression.h"

#include <stdlib.h>
#include <string.h>

#include "engine/grammar/spelling.h"

enum { FIRST_BUCKETS = 256, STEPS_PER_NODE = 40, MAX_DEPTH = 2500 };

static Expression *bucket_of(const Expressions *all, const ExpressionNode *node) {
  uint64_t hash = node->kind;
  hash = (hash * 0x9E3779B97F4A7C15ULL + (uint32_t)node->a) * 0x9E3779B97F4A7C15ULL + (uint32_t)node->b;
  hash = (hash * 0x9E3779B97F4A7C15ULL + (uint32_t)node->c) * 0x9E3779B97F4A7C15ULL;
  return &all->buckets[(hash >> 32) & (all->bucket_count - 1)];
}

static void link_node(Expressions *all, Expression id) {
  Expression *bucket = bucket_of(all, &all->nodes[id]);
  all->nodes[id].next = *bucket;
  *bucket = id;
}

static bool make_room(Expressions *all, size_t count) {
  Error *error = &all->budget->error;
  if (!grow_array((void *)&all->nodes, &all->capacity, count, sizeof *all->nodes, error)) return false;
  if (count <= all->bucket_count) return true;
  size_t bucket_count = FIRST_BUCKETS;
  while (bucket_count < count) bucket_count *= 2;
  Expression *buckets = allocate(bucket_count, sizeof *buckets, error);
  if (!buckets) return false;
  free(all->buckets);
  all->buckets = buckets;
  all->bucket_count = bucket_count;
  for (size_t id = EMPTY + 1; id < all->count; id++) link_node(all, (Expression)id);
  return true;
}

bool expressions_open(Expressions *all, const Expressions *from, Budget *budget) {
  static const ExpressionNode constants[] = {[NOTHING] = {.is_dead = true}, [EMPTY] = {.may_end = true}};
  const size_t count = from ? from->count : COUNT_OF(constants);
  *all = (Expressions){.budget = budget, .texts = from ? from->texts : NULL, .round = from ? from->round : 0};
  if (!make_room(all, count)) return false;
  memcpy(all->nodes, from ? from->nodes : constants, count * sizeof *all->nodes);
  for (all->count = EMPTY + 1; all->count < count; all->count++) link_node(all, (Expression)all->count);
  return true;
}

void expressions_close(Expressions *all) {
  for (size_t i = 0; i < all->text_count; i++) free(all->texts[i]);
  if (all->text_capacity) free((void *)all->texts);
  free(all->nodes);
  free(all->buckets);
}

static Expression intern(Expressions *all, ExpressionKind kind, int a, int b, int c, bool may_end) {
  const ExpressionNode node = {.kind = kind, .may_end = may_end, .a = a, .b = b, .c = c};
  if (!budget_spend(all->budget, 2)) return NOTHING;
  for (Expression id = *bucket_of(all, &node); id; id = all->nodes[id].next) {
    const ExpressionNode *other = &all->nodes[id];
    if (other->kind == kind && other->a == a && other->b == b && other->c == c) return id;
  }
  if (all->count == MAX_NODES)
    budget_fail(all->budget, ERROR_UNSUPPORTED, "it is past the limit of %d parser states", MAX_NODES);
  if (!budget_spend(all->budget, STEPS_PER_NODE) || !make_room(all, all->count + 1)) return NOTHING;
  all->nodes[all->count] = node;
  link_node(all, (Expression)all->count);
  return (Expression)all->count++;
}

Expression expression_bytes(Expressions *all, int low, int high) {
  return low > high ? NOTHING : intern(all, NODE_BYTES, low, high, 0, false);
}

Expression expression_literal(Expressions *all, const char *bytes, size_t length) {
  Expression rest = EMPTY;
  while (length-- > 0 && rest != NOTHING)
    rest = expression_then(all, expression_bytes(all, (uint8_t)bytes[length], (uint8_t)bytes[length]), rest);
  return rest;
}

static Expression sequence(Expressions *all, Expression first, Expression second) {
  return intern(all, NODE_SEQUENCE, first, second, 0,
                all->nodes[first].may_end && all->nodes[second].may_end);
}

// The result starts with no sequence, so a derivative leaves the stack behind its head as it is.
Expression expression_then(Expressions *all, Expression first, Expression second) {
  if (first == NOTHING || second == NOTHING) return NOTHING;
  if (first == EMPTY || second == EMPTY) return first == EMPTY ? second : first;
  for (; all->nodes[first].kind == NODE_SEQUENCE; first = all->nodes[first].a)
    second = sequence(all, all->nodes[first].b, second);
  return sequence(all, first, second);
}

Expression expression_or(Expressions *all, Expression a, Expression b) {
  if (a == NOTHING || b == NOTHING || a == b) return max_int(a, b);
  return intern(all, NODE_EITHER, min_int(a, b), max_int(a, b), 0,
                all->nodes[a].may_end || all->nodes[b].may_end);
}

// A balanced tree keeps derivatives shallow.
Expression expression_any(Expressions *all, const Expression *items, int count) {
  if (count <= 1) return count ? items[0] : NOTHING;
  const Expression first = expression_any(all, items, count / 2);
  return expression_or(all, first, expression_any(all, items + count / 2, count - count / 2));
}

Expression expression_repeat(Expressions *all, Expression item, int min, int max) {
  if (item == NOTHING || max == 0) return min == 0 ? EMPTY : NOTHING;
  return intern(all, NODE_REPEAT, item, min, max, min == 0);
}

// Without a greatest length, counting stops at the least.
static Expression rest_of_text(Expressions *all, int index, int state, int count) {
  const BoundedText *text = all->texts[index];
  if (text->max == UNLIMITED) count = min_int(count, text->min);
  if (!text_can_end(text, state, count)) return NOTHING;
  return intern(all, NODE_TEXT, index, state, count, text->states[state].accepts && count >= text->min);
}

Expression expression_text(Expressions *all, const Automaton *automaton, int min, int max, bool quoted) {
  if (min > max || budget_failed(all->budget) ||
      !grow_array((void *)&all->texts, &all->text_capacity, all->text_count + 1, sizeof(BoundedText *),
                  &all->budget->error))
    return NOTHING;
  BoundedText *text = text_create(all->budget, automaton, min, max, quoted);
  if (!text) return NOTHING;
  all->texts[all->text_count++] = text;
  return rest_of_text(all, (int)all->text_count - 1, 0, 0);
}

Expression expression_rule(Expressions *all) { return intern(all, NODE_RULE, (int)all->count, 0, 0, false); }

void expression_define(Expressions *all, Expression rule, Expression body) {
  all->nodes[rule].expansion = body;
  all->nodes[rule].is_expanded = true;
}

static bool is_dead(const ExpressionNode *nodes, const ExpressionNode *node) {
  switch (node->kind) {
    case NODE_SEQUENCE: return nodes[node->a].is_dead || nodes[node->b].is_dead;
    case NODE_EITHER: return nodes[node->a].is_dead && nodes[node->b].is_dead;
    case NODE_REPEAT: return nodes[node->a].is_dead && node->b > 0;
    case NODE_RULE: return nodes[node->expansion].is_dead;
    default: return false;
  }
}

void expressions_settle(Expressions *all) {
  ExpressionNode *const first = all->nodes + EMPTY + 1, *const end = all->nodes + all->count;
  for (ExpressionNode *node = first; node < end; node++) node->is_dead = true;
  for (bool changed = true; changed && budget_spend(all->budget, all->count);) {
    changed = false;
    for (ExpressionNode *node = first; node < end; node++) {
      if (!node->is_dead || is_dead(all->nodes, node)) continue;
      node->is_dead = false;
      changed = true;
    }
  }
}

// A character of one of these edges, and the rest of the text after it.
static Expression follow_edges(Expressions *all, const ExpressionNode *node, int first, int count) {
  if (count == 0) return NOTHING;
  if (count > 1) {
    const Expression half = follow_edges(all, node, first, count / 2);
    return expression_or(all, half, follow_edges(all, node, first + count / 2, count - count / 2));
  }
  const BoundedText *text = all->texts[node->a];
  const Edge edge = text->edges[first];
  const Expression rest = rest_of_text(all, node->a, edge.target, node->c + 1);
  return expression_then(all, intern(all, NODE_CHARACTERS, edge.low, edge.high, text->quoted, false), rest);
}

static Expression expand(Expressions *all, Expression id) {
  const ExpressionNode node = all->nodes[id];
  if (node.is_expanded) return node.expansion;
  Expression body = NOTHING;
  if (node.kind == NODE_TEXT) {
    const AutomatonState state = all->texts[node.a]->states[node.b];
    body = follow_edges(all, &node, state.first_edge, state.edge_count);
  } else {
    body = (node.c ? spell_in_json : spell_in_utf8)(all, node.a, node.b);
  }
  if (!budget_failed(all->budget)) expression_define(all, id, body);
  return body;
}

static Expression derive(Expressions *all, Expression id, uint8_t byte, int depth) {
  const ExpressionNode node = all->nodes[id];  // a copy, since the array may move
  if (node.kind == NODE_BYTES) return byte >= node.a && byte <= node.b ? EMPTY : NOTHING;
  if (node.is_dead || id == EMPTY) return NOTHING;
  if (node.round == all->round) return node.derivative;
  if (++depth > MAX_DEPTH)
    budget_fail(all->budget, ERROR_UNSUPPORTED, "its alternatives nest past the limit of %d", MAX_DEPTH);
  if (!budget_spend(all->budget, 2)) return NOTHING;
  Expression result = derive(all, node.kind >= NODE_RULE ? expand(all, id) : node.a, byte, depth);
  if (node.kind == NODE_SEQUENCE) result = expression_then(all, result, node.b);
  if (node.kind == NODE_EITHER || (node.kind == NODE_SEQUENCE && all->nodes[node.a].may_end))
    result = expression_or(all, result, derive(all, node.b, byte, depth));
  if (node.kind == NODE_REPEAT && result != NOTHING) {
    const int max = node.c == UNLIMITED ? UNLIMITED : node.c - 1;
    result = expression_then(all, result, expression_repeat(all, node.a, max_int(node.b - 1, 0), max));
  }
  all->nodes[id].round = all->round;
  all->nodes[id].derivative = result;
  return result;
}

Expression expression_derive(Expressions *all, Expression expression, uint8_t byte) {
  if (++all->round == 0) {
    for (size_t id = 0; id < all->count; id++) all->nodes[id].round = 0;
    all->round = 1;
  }
  return derive(all, expression, byte, 0);
}

int expression_free_characters(const Expressions *all, Expression expression) {
  const ExpressionNode *node = &all->nodes[expression];
  if (node->kind != NODE_SEQUENCE || all->nodes[node->a].kind != NODE_TEXT) return -1;
  node = &all->nodes[node->a];
  const BoundedText *text = all->texts[node->a];
  return text->quoted && text_is_free(text, node->b) ? text->max - node->c : -1;
}
