// Context-free languages of bytes, as expressions that are stored once each, so that an id stands for one.
//
// What may follow a byte is again an expression: the derivative. An id is thus also a parser's whole state,
// with the stack as the tail of a sequence, and states that recur are found again. No derivative is a dead
// end: it is NOTHING, or some bytes complete it.
#pragma once

#include "engine/grammar/bounded_text.h"

typedef int Expression;
enum { NOTHING, EMPTY };  // the one that no text matches, and the one for the empty text

typedef enum {
  NODE_CONSTANT,
  NODE_BYTES,     // one from a to b
  NODE_SEQUENCE,  // a, then b
  NODE_EITHER,    // a or b
  NODE_REPEAT,    // a, from b to c times
  // These stand for their `expansion`.
  NODE_RULE,        // a numbers it
  NODE_CHARACTERS,  // one from a to b, as in a JSON string if c
  NODE_TEXT,        // the rest of text a, from state b after c characters
} ExpressionKind;

typedef struct {
  uint8_t kind;
  bool may_end, is_dead, is_expanded;
  int a, b, c;
  Expression next;  // in its bucket
  Expression expansion;
  Expression derivative;  // found in `round`
  uint32_t round;
  int row, mask;  // a matcher's: 1 + the place in each of its caches, or 0
} ExpressionNode;

enum { MAX_NODES = 1 << 21 };

// A failure goes to the budget, and gives NOTHING.
typedef struct {
  Budget *budget;
  ExpressionNode *nodes;
  size_t count, capacity;
  Expression *buckets;
  size_t bucket_count;
  BoundedText **texts;
  size_t text_count, text_capacity;  // a copy borrows them, and has no capacity
  uint32_t round;
} Expressions;

// Close it after a failure too. With `from`, which must outlive it, it starts as a copy.
bool expressions_open(Expressions *all, const Expressions *from, Budget *budget);
void expressions_close(Expressions *all);

Expression expression_bytes(Expressions *all, int low, int high);
Expression expression_literal(Expressions *all, const char *bytes, size_t length);
Expression expression_then(Expressions *all, Expression first, Expression second);
Expression expression_or(Expressions *all, Expression a, Expression b);
Expression expression_any(Expressions *all, const Expression *items, int count);
// `item` does not match the empty text. `max` may be UNLIMITED.
Expression expression_repeat(Expressions *all, Expression item, int min, int max);
Expression expression_text(Expressions *all, const Automaton *automaton, int min, int max, bool quoted);

// A name for an expression that holds itself. Its body starts with a byte, before any rule. Once all rules
// are defined, expressions_settle finds those that never end.
Expression expression_rule(Expressions *all);
void expression_define(Expressions *all, Expression rule, Expression body);
void expressions_settle(Expressions *all);

Expression expression_derive(Expressions *all, Expression expression, uint8_t byte);

// If just any characters of a JSON string may follow, or its end: how many at most. Otherwise -1.
int expression_free_characters(const Expressions *all, Expression expression);
