// Runs a template's tree. Statements are evaluated like expressions, and give no value.
#include "loaders/chat/operators.h"
#include "loaders/chat/strings.h"
#include "loaders/chat/syntax.h"

// Each pass through a loop has its own. An `if` has none.
typedef struct Scope {
  Value variables;
  const struct Scope *outer;
} Scope;

typedef struct {
  Machine *machine;
  const Scope *scope;
  Builder out;
  size_t most_bytes;
  const Node *jump;  // a break or continue on its way to its loop
} Renderer;

static Value evaluate(Renderer *renderer, const Node *node);

static Value look_up(const Renderer *renderer, Value name) {
  for (const Scope *scope = renderer->scope; scope; scope = scope->outer) {
    const Value *found = value_find(renderer->machine, scope->variables, name);
    if (found) return *found;
  }
  return (Value){builtin_is_function(name.string) ? VALUE_FUNCTION : VALUE_UNDEFINED, .string = name.string};
}

// The children's values as a list. Keyword arguments go into `keywords` instead.
static Value evaluate_children(Renderer *renderer, const Node *node, Value keywords) {
  Machine *machine = renderer->machine;
  const Value list = value_new(machine, VALUE_LIST);
  for (const Node *child = node->first; child; child = child->next) {
    if (child->kind == NODE_KEYWORD) {
      value_put(machine, keywords, child->value, evaluate(renderer, child->first));
    } else {
      value_push(machine, list, evaluate(renderer, child));
    }
  }
  return list;
}

static Value evaluate_call(Renderer *renderer, const Node *node) {
  const Value keywords = value_new(renderer->machine, VALUE_DICT);
  const Value arguments = evaluate_children(renderer, node, keywords);
  return builtin_call(renderer->machine, node->kind, node->value.string, arguments, keywords);
}

static Value evaluate_dict(Renderer *renderer, const Node *node) {
  const Value dict = value_new(renderer->machine, VALUE_DICT);
  for (const Node *child = node->first; child; child = child->next->next) {
    const Value key = evaluate(renderer, child);
    if (key.kind > VALUE_STRING) machine_reject(renderer->machine, "make a key of", key);
    value_put(renderer->machine, dict, key, evaluate(renderer, child->next));
  }
  return dict;
}

static Value evaluate_slice(Renderer *renderer, const Node *node) {
  const Value parts = evaluate_children(renderer, node, NONE);
  if (renderer->machine->failed) return UNDEFINED;
  const Value *at = parts.items->at;
  return value_slice(renderer->machine, at[0], at[1], at[2], at[3]);
}

static Value evaluate_pair(Renderer *renderer, const Node *node) {
  const Value left = evaluate(renderer, node->first);
  if (node->kind == NODE_ITEM) return value_item(renderer->machine, left, evaluate(renderer, node->last));
  const String symbol = node->value.string;
  if (string_is(symbol, "and")) return value_is_true(left) ? evaluate(renderer, node->last) : left;
  if (string_is(symbol, "or")) return value_is_true(left) ? left : evaluate(renderer, node->last);
  return value_operate(renderer->machine, symbol, left, evaluate(renderer, node->last));
}

static Value evaluate_if(Renderer *renderer, const Node *node) {
  for (const Node *child = node->first; child; child = child->next->next) {
    if (!child->next) return evaluate(renderer, child);
    if (value_is_true(evaluate(renderer, child))) return evaluate(renderer, child->next);
  }
  return UNDEFINED;
}

static void run_print(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  const String string = string_from(machine, evaluate(renderer, node->first));
  if (string.length > renderer->most_bytes - renderer->out.length) {
    machine_fail(machine, ERROR_FILE, "the template writes more than %zu bytes", renderer->most_bytes);
  }
  builder_add(machine, &renderer->out, string);
}

static void run_set(Renderer *renderer, const Node *node) {
  const bool is_attribute = node->first != node->last;
  const Value owner = is_attribute ? evaluate(renderer, node->last) : renderer->scope->variables;
  if (is_attribute && owner.kind != VALUE_OBJECT)
    machine_reject(renderer->machine, "set an attribute of", owner);
  value_put(renderer->machine, owner, node->value, evaluate(renderer, node->first));
}

static void describe_pass(Machine *machine, Value loop, const Items *items, size_t index) {
  const int64_t done = (int64_t)index, left = (int64_t)(items->count - index);
  const struct {
    const char *name;
    Value value;
  } attributes[] = {{"first", value_boolean(done == 0)},
                    {"last", value_boolean(left == 1)},
                    {"index0", value_integer(done)},
                    {"index", value_integer(done + 1)},
                    {"revindex0", value_integer(left - 1)},
                    {"revindex", value_integer(left)},
                    {"length", value_integer(done + left)},
                    {"previtem", done ? items->at[index - 1] : UNDEFINED},
                    {"nextitem", left > 1 ? items->at[index + 1] : UNDEFINED}};
  loop.items->count = 0;
  for (size_t i = 0; i < COUNT_OF(attributes); i++) {
    value_push(machine, loop, value_text(attributes[i].name));
    value_push(machine, loop, attributes[i].value);
  }
}

static void run_for(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  const Value list = value_list(machine, evaluate(renderer, node->first));
  const Value loop = value_new(machine, VALUE_OBJECT);
  const Scope scope = {value_new(machine, VALUE_DICT), renderer->scope};
  renderer->scope = &scope;
  for (size_t i = 0; !machine->failed && i < list.items->count; i++) {
    scope.variables.items->count = 0;
    if (node->value.kind == VALUE_STRING) {  // {% generation %} has no variables
      describe_pass(machine, loop, list.items, i);
      value_put(machine, scope.variables, node->value, list.items->at[i]);
      value_put(machine, scope.variables, value_text("loop"), loop);
    }
    evaluate(renderer, node->last);
    const bool breaks = renderer->jump && renderer->jump->kind == NODE_BREAK;
    renderer->jump = NULL;
    if (breaks) break;
  }
  renderer->scope = scope.outer;
}

static Value evaluate(Renderer *renderer, const Node *node) {
  if (!machine_step(renderer->machine, 0)) return UNDEFINED;
  renderer->machine->line = node->line;
  switch (node->kind) {
    case NODE_CONSTANT: return node->value;
    case NODE_NAME: return look_up(renderer, node->value);
    case NODE_LIST: return evaluate_children(renderer, node, NONE);
    case NODE_DICT: return evaluate_dict(renderer, node);
    case NODE_SLICE: return evaluate_slice(renderer, node);
    case NODE_ITEM:
    case NODE_BINARY: return evaluate_pair(renderer, node);
    case NODE_NOT: return value_boolean(!value_is_true(evaluate(renderer, node->first)));
    case NODE_IF: return evaluate_if(renderer, node);
    case NODE_BLOCK:
      for (const Node *child = node->first; child && !renderer->jump; child = child->next)
        evaluate(renderer, child);
      break;
    case NODE_PRINT: run_print(renderer, node); break;
    case NODE_SET: run_set(renderer, node); break;
    case NODE_FOR: run_for(renderer, node); break;
    case NODE_BREAK:
    case NODE_CONTINUE: renderer->jump = node; break;
    default: return evaluate_call(renderer, node);
  }
  return UNDEFINED;
}

String syntax_render(Machine *machine, const Node *root, Value variables, size_t most_bytes) {
  const Scope scope = {variables, NULL};
  Renderer renderer = {.machine = machine, .scope = &scope, .most_bytes = most_bytes};
  evaluate(&renderer, root);
  return builder_string(&renderer.out);
}
