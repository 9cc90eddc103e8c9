#include "loaders/chat/render.h"

#include "loaders/chat/compare.h"
#include "loaders/chat/lookup.h"
#include "loaders/chat/operators.h"
#include "loaders/chat/print.h"

enum { MAX_DEPTH = 500 };  // of nodes that are running, through all macros. It bounds the use of the stack.

Scope *scope_new(Machine *machine, const Node *node, Scope *outer) {
  const Value variables = value_new(machine, VALUE_DICT);
  Scope *scope = machine_allocate(machine, sizeof *scope);
  if (scope) *scope = (Scope){variables, node, outer};
  return scope;
}

static Value look_up(const Renderer *renderer, Value name) {
  Machine *machine = renderer->machine;
  for (const Scope *scope = renderer->scope; scope; scope = scope->outer) {
    const Value *found = value_find(machine, scope->variables, name);
    if (found) return *found;
  }
  const Value *given = value_find(machine, renderer->given, name);
  if (!given && !builtin_is_function(name.string)) return value_undefined(name.string);
  bool is_hidden = false;  // the outermost scope that mentions the name decides
  for (const Scope *scope = renderer->scope; scope; scope = scope->outer) {
    const Value *hides = scope->node ? value_find(machine, scope->node->value, name) : NULL;
    if (hides) is_hidden = hides->integer;
  }
  if (is_hidden) return value_undefined(name.string);
  return given ? *given : (Value){VALUE_FUNCTION, .string = name.string};
}

void scope_assign(Renderer *renderer, Scope *scope, const Node *target, Value value) {
  Machine *machine = renderer->machine;
  if (!scope) return;
  if (target->kind == NODE_NAME) {
    value_put(machine, scope->variables, target->value, value);
  } else if (target->kind == NODE_ATTRIBUTE) {
    const Value owner = render_node(renderer, target->first);
    if (owner.kind != VALUE_NAMESPACE) machine_reject(machine, "set an attribute of", owner);
    if (!machine->failed) value_put(machine, owner, target->value, value);
  } else {
    const Items *items = value_items(machine, value);
    const Node *part = target->first;
    size_t used = 0;
    for (; part && used < items->count; part = part->next)
      scope_assign(renderer, scope, part, items->at[used++]);
    if (part || used < items->count)
      machine_fail(machine, ERROR_FILE, "cannot unpack %zu values into those variables", items->count);
  }
}

static Value evaluate_list(Renderer *renderer, const Node *node, ValueKind kind) {
  const Value list = value_new(renderer->machine, kind);
  for (const Node *child = node->first; child; child = child->next)
    value_push(renderer->machine, list, render_node(renderer, child));
  return list;
}

static Value evaluate_dict(Renderer *renderer, const Node *node) {
  const Value dict = value_new(renderer->machine, VALUE_DICT);
  for (const Node *child = node->first; child; child = child->next->next) {
    const Value key = value_as_key(renderer->machine, render_node(renderer, child));
    value_put(renderer->machine, dict, key, render_node(renderer, child->next));
  }
  return dict;
}

static Value evaluate_access(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  const Value subject = render_node(renderer, node->first);
  const Node *next = node->first->next;
  const Value key = next ? render_node(renderer, next) : node->value;
  if (next && next->next) {
    const Value stop = render_node(renderer, next->next);
    return value_slice(machine, subject, key, stop, render_node(renderer, node->last));
  }
  if (subject.kind == VALUE_LOOP && key.kind == VALUE_STRING)
    return loop_attribute(renderer, subject.loop, key.string);
  // transformers' sandbox lets no template read these.
  if (subject.kind == VALUE_NAMESPACE && key.kind == VALUE_STRING && key.string.length &&
      key.string.bytes[0] == '_')
    return machine_refuse(machine, "the attribute", key.string);
  return next ? value_item(machine, subject, key) : value_attribute(machine, subject, key.string);
}

static Value evaluate_binary(Renderer *renderer, const Node *node) {
  const Value left = render_node(renderer, node->first);
  const String symbol = node->value.string;
  if (string_is(symbol, "and")) return value_is_true(left) ? render_node(renderer, node->last) : left;
  if (string_is(symbol, "or")) return value_is_true(left) ? left : render_node(renderer, node->last);
  return value_operate(renderer->machine, symbol, left, render_node(renderer, node->last));
}

static Value evaluate_sign(Renderer *renderer, const Node *node) {
  const Value number = render_node(renderer, node->first);
  if (!value_is(number, NUMBERS)) return machine_reject(renderer->machine, "calculate with", number);
  return value_operate(renderer->machine, string_of("*"), number, node->value);
}

static Value evaluate_comparison(Renderer *renderer, const Node *node) {
  Value left = render_node(renderer, node->first);
  for (const Node *relation = node->first->next; relation; relation = relation->next) {
    const Value right = render_node(renderer, relation->first);
    const bool negated = string_is(relation->value.string, "not");
    const String symbol = negated ? string_of("in") : relation->value.string;
    if (value_compare(renderer->machine, symbol, left, right) == negated) return value_boolean(false);
    left = right;
  }
  return value_boolean(true);
}

static Value evaluate_if(Renderer *renderer, const Node *node) {
  for (const Node *child = node->first; child; child = child->next->next) {
    if (!child->next) return render_node(renderer, child);
    if (value_is_true(render_node(renderer, child))) return render_node(renderer, child->next);
  }
  return UNDEFINED;
}

static void run_block(Renderer *renderer, const Node *node) {
  for (const Node *child = node->first; child && !renderer->jump; child = child->next)
    render_node(renderer, child);
}

Value render_in(Renderer *renderer, Scope *scope, const Node *node) {
  if (!machine_step(renderer->machine, 0)) return UNDEFINED;
  Scope *const before = renderer->scope;
  renderer->scope = scope;
  Value value = UNDEFINED;
  if (node->kind == NODE_SCOPE) {
    run_block(renderer, node);
  } else {
    value = render_node(renderer, node);
  }
  renderer->scope = before;
  return value;
}

Value render_capture(Renderer *renderer, Scope *scope) {
  if (!scope) return UNDEFINED;
  const Builder before = renderer->out;
  renderer->out = (Builder){0};
  render_in(renderer, scope, scope->node);
  const String text = builder_string(&renderer->out);
  renderer->out = before;
  return value_string(text);
}

// Here and in run_set, a jump out of a captured block drops its text.
static void run_print(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  const String string = string_from(machine, render_node(renderer, node->first));
  if (string.length > renderer->most_bytes - renderer->out.length) {
    machine_fail(machine, ERROR_FILE, "the template writes more than %zu bytes", renderer->most_bytes);
  }
  if (!renderer->jump) builder_add(machine, &renderer->out, string);
}

static void run_set(Renderer *renderer, const Node *node) {
  const Value value = render_node(renderer, node->last);
  if (!renderer->jump) scope_assign(renderer, renderer->scope, node->first, value);
}

static void run_with(Renderer *renderer, const Node *node) {
  const Value values = render_node(renderer, node->first->next);
  Scope *scope = scope_new(renderer->machine, node->last, renderer->scope);
  scope_assign(renderer, scope, node->first, values);
  render_in(renderer, scope, node->last);
}

static Value dispatch(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  switch (node->kind) {
    case NODE_CONSTANT: return node->value;
    case NODE_NAME: return look_up(renderer, node->value);
    case NODE_LIST: return evaluate_list(renderer, node, VALUE_LIST);
    case NODE_TUPLE: return evaluate_list(renderer, node, VALUE_TUPLE);
    case NODE_DICT: return evaluate_dict(renderer, node);
    case NODE_ATTRIBUTE:
    case NODE_ITEM:
    case NODE_SLICE: return evaluate_access(renderer, node);
    case NODE_BINARY: return evaluate_binary(renderer, node);
    case NODE_COMPARE: return evaluate_comparison(renderer, node);
    case NODE_NOT: return value_boolean(!value_is_true(render_node(renderer, node->first)));
    case NODE_SIGN: return evaluate_sign(renderer, node);
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST: return call_run(renderer, node);
    case NODE_IF: return evaluate_if(renderer, node);
    case NODE_SCOPE: return render_in(renderer, scope_new(machine, node, renderer->scope), node);
    case NODE_CAPTURE: return render_capture(renderer, scope_new(machine, node->first, renderer->scope));
    case NODE_MACRO: return (Value){VALUE_MACRO, .macro = {node, renderer->scope}};
    case NODE_BLOCK: run_block(renderer, node); break;
    case NODE_PRINT: run_print(renderer, node); break;
    case NODE_SET: run_set(renderer, node); break;
    case NODE_WITH: run_with(renderer, node); break;
    case NODE_FOR: loop_run(renderer, node); break;
    case NODE_BREAK:
    case NODE_CONTINUE: renderer->jump = node; break;
    default: return machine_refuse(machine, "the statement or constant", node->value.string);
  }
  return UNDEFINED;
}

Value render_node(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  if (renderer->depth == MAX_DEPTH) machine_fail(machine, ERROR_FILE, "the template is nested too deeply");
  if (!machine_step(machine, 0)) return UNDEFINED;
  const int outer_line = machine->line;
  machine->line = node->line;
  renderer->depth++;
  const Value value = dispatch(renderer, node);
  renderer->depth--;
  if (machine->failed) return UNDEFINED;
  machine->line = outer_line;
  return value;
}

String syntax_render(Machine *machine, const Node *root, Value variables, size_t most_bytes) {
  Renderer renderer = {.machine = machine, .given = variables, .most_bytes = most_bytes};
  renderer.stack = value_new(machine, VALUE_LIST);
  renderer.no_keywords = value_new(machine, VALUE_DICT);
  render_node(&renderer, root);
  return builder_string(&renderer.out);
}
