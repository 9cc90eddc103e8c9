// Evaluates a call's arguments, and hands them to a macro or a builtin.
#include "loaders/chat/lookup.h"
#include "loaders/chat/render.h"

static void add_keyword(Renderer *renderer, Arguments *arguments, Value name, Value value) {
  Machine *machine = renderer->machine;
  if (!arguments->keywords.items->count) arguments->keywords = value_new(machine, VALUE_DICT);
  const String text = expect_string(machine, name);
  if (value_find(machine, arguments->keywords, name))
    machine_fail(machine, ERROR_FILE, "the argument '%s' is given twice", string_excerpt(text).text);
  value_put(machine, arguments->keywords, name, value);
}

static void add_argument(Renderer *renderer, Arguments *arguments, const Node *node) {
  Machine *machine = renderer->machine;
  const bool is_plain = node->kind != NODE_KEYWORD && node->kind != NODE_SPREAD;
  const Value value = render_node(renderer, is_plain ? node : node->first);
  if (is_plain) {
    value_push(machine, renderer->stack, value);
  } else if (node->kind == NODE_KEYWORD) {
    add_keyword(renderer, arguments, node->value, value);
  } else if (string_is(node->value.string, "*")) {
    const Items *items = value_items(machine, value);
    for (size_t i = 0; i < items->count; i++) value_push(machine, renderer->stack, items->at[i]);
  } else if (value.kind == VALUE_DICT) {
    for (size_t i = 0; i < value.items->count; i += 2)
      add_keyword(renderer, arguments, value.items->at[i], value.items->at[i + 1]);
  } else {
    machine_reject(machine, "take keywords from", value);
  }
}

// Binds `varargs`, `kwargs` and `caller` to what the parameters, which have taken `used` values, leave over.
static void bind_extras(Machine *machine, Scope *scope, int extras, const Arguments *arguments, size_t used,
                        Value named) {
  const Items *keywords = arguments->keywords.items;
  const Value varargs = extras & TAKES_VARARGS ? value_new(machine, VALUE_TUPLE) : NONE;
  const Value kwargs = extras & TAKES_KWARGS ? value_new(machine, VALUE_DICT) : NONE;
  if (used < arguments->values.count && varargs.kind == VALUE_NONE)
    machine_fail(machine, ERROR_FILE, "a macro gets too many arguments");
  for (size_t i = used; i < arguments->values.count && !machine->failed; i++)
    value_push(machine, varargs, arguments->values.at[i]);
  if (extras & TAKES_CALLER) value_put(machine, scope->variables, value_text("caller"), UNDEFINED);
  for (size_t i = 0; i < keywords->count; i += 2) {
    const Value name = keywords->at[i];
    if (value_find(machine, named, name)) continue;
    const Value owner = extras & TAKES_CALLER && string_is(name.string, "caller") ? scope->variables : kwargs;
    if (owner.kind == VALUE_NONE) {
      machine_fail(machine, ERROR_FILE, "a macro does not take the argument '%s'",
                   string_excerpt(name.string).text);
      return;
    }
    value_put(machine, owner, name, keywords->at[i + 1]);
  }
  if (extras & TAKES_VARARGS) value_put(machine, scope->variables, value_text("varargs"), varargs);
  if (extras & TAKES_KWARGS) value_put(machine, scope->variables, value_text("kwargs"), kwargs);
}

static Value call_macro(Renderer *renderer, Value macro, const Arguments *arguments) {
  Machine *machine = renderer->machine;
  const Node *node = macro.macro.node, *body = node->last;
  // The parameters that get a keyword's value.
  const Value named =
      arguments->keywords.items->count ? value_new(machine, VALUE_DICT) : renderer->no_keywords;
  Scope *scope = scope_new(machine, body, macro.macro.scope);
  if (!scope) return UNDEFINED;
  size_t count = 0;
  for (const Node *parameter = node->first; parameter != body; parameter = parameter->next, count++) {
    const Value name = parameter->value;
    const bool is_positional = count < arguments->values.count;
    const Value *given =
        is_positional ? &arguments->values.at[count] : value_find(machine, arguments->keywords, name);
    if (given && !is_positional) value_put(machine, named, name, NONE);
    value_put(machine, scope->variables, name, given ? *given : value_undefined(name.string));
  }
  bind_extras(machine, scope, (int)node->value.integer, arguments, count, named);
  // A default is evaluated at each call, and sees the other parameters.
  count = 0;
  for (const Node *parameter = node->first; parameter != body; parameter = parameter->next, count++) {
    if (count < arguments->values.count || !parameter->first || value_find(machine, named, parameter->value))
      continue;
    value_put(machine, scope->variables, parameter->value, render_in(renderer, scope, parameter->first));
  }
  return render_capture(renderer, scope);
}

static Value call_value(Renderer *renderer, Value callee, Arguments *arguments) {
  if (callee.kind == VALUE_MACRO) return call_macro(renderer, callee, arguments);
  if (callee.kind == VALUE_LOOP)
    return machine_refuse(renderer->machine, "a loop that is", string_of("recursive"));
  if (callee.kind != VALUE_FUNCTION) return machine_reject(renderer->machine, "call", callee);
  arguments->subject = NONE;
  return builtin_call(renderer->machine, FUNCTION, callee.string, arguments);
}

static Value call_method(Renderer *renderer, String name, Arguments *arguments) {
  Machine *machine = renderer->machine;
  const Value subject = arguments->subject;
  if (subject.kind == VALUE_LOOP) return loop_method(machine, subject.loop, name, &arguments->values);
  if (!value_has_method(subject, name))
    return call_value(renderer, value_attribute(machine, subject, name), arguments);
  if (subject.kind == VALUE_STRING) return builtin_call(machine, STRING_METHOD, name, arguments);
  return builtin_call(machine, subject.kind == VALUE_DICT ? DICT_METHOD : LIST_METHOD, name, arguments);
}

static Value dispatch(Renderer *renderer, const Node *node, Arguments *arguments) {
  if (node->kind != NODE_CALL)
    return builtin_call(renderer->machine, node->kind == NODE_TEST ? TEST : FILTER, node->value.string,
                        arguments);
  if (node->first->kind == NODE_ATTRIBUTE) return call_method(renderer, node->first->value.string, arguments);
  return call_value(renderer, arguments->subject, arguments);
}

Value call_run(Renderer *renderer, const Node *node) {
  const bool is_method = node->kind == NODE_CALL && node->first->kind == NODE_ATTRIBUTE;
  Arguments arguments = {.subject = render_node(renderer, is_method ? node->first->first : node->first),
                         .keywords = renderer->no_keywords};
  Items *stack = renderer->stack.items;
  const size_t base = stack->count;
  for (const Node *child = node->first->next; child; child = child->next)
    add_argument(renderer, &arguments, child);
  // If the stack grows during the call, its old memory still holds these.
  if (stack->count > base) arguments.values = (Items){.at = stack->at + base, .count = stack->count - base};
  const Value result = renderer->machine->failed ? UNDEFINED : dispatch(renderer, node, &arguments);
  stack->count = base;
  return result;
}
