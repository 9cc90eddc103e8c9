// Runs a template's tree: render.c has expressions, statements and scopes, loop.c has `for`, and call.c
// calls.
#pragma once

#include "loaders/chat/builtins.h"
#include "loaders/chat/strings.h"
#include "loaders/chat/syntax.h"

// A macro's call, a pass through a loop and a captured block each have their own. An `if` has none.
typedef struct Scope {
  Value variables;   // a dict
  const Node *node;  // the NODE_SCOPE, or NULL for a loop's condition
  struct Scope *outer;
} Scope;

typedef struct {
  Machine *machine;
  Value given;  // the caller's variables
  Scope *scope;
  Value stack;  // a list, with the arguments of the calls that are under way
  Value no_keywords;
  Builder out;
  size_t most_bytes;
  int depth;
  const Node *jump;  // a break or continue on its way to its loop
} Renderer;

// Statements are evaluated like expressions, and give no value.
Value render_node(Renderer *renderer, const Node *node);
// The same, in that scope. A NODE_SCOPE then gets no scope of its own.
Value render_in(Renderer *renderer, Scope *scope, const Node *node);
// What the scope's statements write, which does not go to the output.
Value render_capture(Renderer *renderer, Scope *scope);

// NULL once the machine has failed.
Scope *scope_new(Machine *machine, const Node *node, Scope *outer);
void scope_assign(Renderer *renderer, Scope *scope, const Node *target, Value value);

void loop_run(Renderer *renderer, const Node *node);
Value loop_attribute(Renderer *renderer, struct Loop *loop, String name);
Value loop_method(Machine *machine, struct Loop *loop, String name, const Items *values);

// For a NODE_CALL, a NODE_FILTER or a NODE_TEST.
Value call_run(Renderer *renderer, const Node *node);
