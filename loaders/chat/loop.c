// The `for` statement, and its variable `loop`.
#include "loaders/chat/compare.h"
#include "loaders/chat/lookup.h"
#include "loaders/chat/render.h"

// An item meets the condition only when a pass needs it, or looks ahead with `loop.last` or the like. So a
// condition sees what the passes before it have done to a namespace.
typedef struct Loop {
  const Node *target, *condition;
  Scope *condition_scope;
  const Items *all;
  size_t tested;     // of all
  Value passed;      // a list
  size_t index;      // in that
  Value last_given;  // to loop.changed
} Loop;

static bool has_item(Renderer *renderer, Loop *loop, size_t index) {
  Machine *machine = renderer->machine;
  while (!machine->failed && loop->passed.items->count <= index && loop->tested < loop->all->count) {
    Value item = loop->all->at[loop->tested++];
    if (loop->target->kind == NODE_TUPLE)
      item = (Value){VALUE_TUPLE, .items = value_list(machine, item).items};
    scope_assign(renderer, loop->condition_scope, loop->target, item);
    if (value_is_true(render_in(renderer, loop->condition_scope, loop->condition)))
      value_push(machine, loop->passed, item);
  }
  return !machine->failed && index < loop->passed.items->count;
}

Value loop_attribute(Renderer *renderer, Loop *loop, String name) {
  const size_t index = loop->index;
  const Items *passed = loop->passed.items;
  if (string_is(name, "index0")) return value_integer((int64_t)index);
  if (string_is(name, "index")) return value_integer((int64_t)index + 1);
  if (string_is(name, "first")) return value_boolean(index == 0);
  if (string_is(name, "last")) return value_boolean(!has_item(renderer, loop, index + 1));
  if (string_is(name, "previtem")) return index ? passed->at[index - 1] : value_undefined(name);
  if (string_is(name, "nextitem"))
    return has_item(renderer, loop, index + 1) ? passed->at[index + 1] : value_undefined(name);
  if (string_is(name, "depth")) return value_integer(1);
  if (string_is(name, "depth0")) return value_integer(0);
  if (word_index("cycle changed", name) >= 0) return (Value){VALUE_METHOD, .string = name};
  if (word_index("length revindex revindex0", name) < 0) return value_undefined(name);
  has_item(renderer, loop, SIZE_MAX);
  const size_t done = string_is(name, "length") ? 0 : index + string_is(name, "revindex0");
  return value_integer((int64_t)(passed->count - done));
}

Value loop_method(Machine *machine, Loop *loop, String name, const Items *values) {
  if (string_is(name, "cycle") && values->count) return values->at[loop->index % values->count];
  if (!string_is(name, "changed")) return machine_refuse(machine, "that call of a loop's", name);
  const Value given = value_new(machine, VALUE_TUPLE);
  for (size_t i = 0; i < values->count; i++) value_push(machine, given, values->at[i]);
  const bool changed = !value_equals(machine, given, loop->last_given);
  loop->last_given = given;
  return value_boolean(changed);
}

void loop_run(Renderer *renderer, const Node *node) {
  Machine *machine = renderer->machine;
  const Node *target = node->first, *condition = target->next->next, *body = condition->next;
  const Value all = value_list(machine, render_node(renderer, target->next));
  Scope *scope = scope_new(machine, body, renderer->scope);
  Loop *loop = machine_allocate(machine, sizeof *loop);
  if (!loop) return;
  *loop = (Loop){target,        condition,         .all = all.items, .tested = all.items->count,
                 .passed = all, .last_given = NONE};
  if (node->value.integer) {
    loop->tested = 0;
    loop->passed = value_new(machine, VALUE_LIST);
    loop->condition_scope = scope_new(machine, NULL, renderer->scope);
  }
  bool has_finished_a_pass = false, breaks = false;
  for (size_t i = 0; !breaks && has_item(renderer, loop, i); i++) {
    loop->index = i;
    value_put(machine, scope->variables, value_text("loop"), (Value){VALUE_LOOP, .loop = loop});
    scope_assign(renderer, scope, target, loop->passed.items->at[i]);
    render_in(renderer, scope, body);
    scope->variables.items->count = 0;
    has_finished_a_pass |= !renderer->jump;
    breaks = renderer->jump && renderer->jump->kind == NODE_BREAK;
    renderer->jump = NULL;
  }
  // Jinja also runs `else` if every pass ended in a jump.
  if (body->next && !has_finished_a_pass) render_node(renderer, body->next);
}
