// Filters, methods and functions that work on lists and dicts, or make them.
#include "loaders/chat/builtins.h"
#include "loaders/chat/compare.h"
#include "loaders/chat/letters.h"
#include "loaders/chat/lookup.h"
#include "loaders/chat/numbers.h"
#include "loaders/chat/operators.h"
#include "loaders/chat/print.h"
#include "loaders/chat/strings.h"

static Value cut(Machine *machine, Value text, const char *separator) {
  return string_split(machine, text.string, &(String){separator, 1, NULL}, -1, SIDE_LEFT);
}

// The keys that a filter's `attribute`, such as "function.name" or "0", leads through.
static const Items *read_path(Machine *machine, Value attribute) {
  const Value path =
      attribute.kind == VALUE_STRING ? cut(machine, attribute, ".") : value_new(machine, VALUE_LIST);
  if (!value_is(attribute, IS(STRING) | IS(NONE))) value_push(machine, path, attribute);
  for (size_t i = 0; attribute.kind == VALUE_STRING && i < path.items->count; i++) {
    Value *key = &path.items->at[i];
    if (string_is_all(machine, key->string, ALL_DIGITS)) *key = number_read(machine, key->string);
  }
  return path.items;
}

// That attribute of each item, with `fallback`, unless it is none, for what is undefined.
static Value pick(Machine *machine, Value list, Value attribute, Value fallback) {
  const Items *path = read_path(machine, attribute), *items = value_items(machine, list);
  const Value picked = value_new(machine, VALUE_LIST);
  value_reserve(machine, picked, items->count);
  for (size_t i = 0; i < items->count; i++) {
    Value item = items->at[i];
    for (size_t j = 0; j < path->count && machine_step(machine, 0); j++) {
      item = value_item(machine, item, path->at[j]);
      if (item.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE) item = fallback;
    }
    value_push(machine, picked, item);
  }
  return picked;
}

// What the items are compared by.
static Value sort_keys(Machine *machine, Value list, Value attribute, Value case_sensitive) {
  const Value keys = pick(machine, list, attribute, NONE);
  for (size_t i = 0; !value_is_true(case_sensitive) && i < keys.items->count; i++) {
    Value *key = &keys.items->at[i];
    if (key->kind == VALUE_STRING) *key = value_string(string_change_case(machine, key->string, CASE_LOWER));
  }
  return keys;
}

static Value as_generator(Value list) { return (Value){VALUE_GENERATOR, .items = list.items}; }

static Value call_length(const BuiltinCall *call) {
  return value_integer(value_length(call->machine, call->subject));
}
static Value call_list(const BuiltinCall *call) { return value_list(call->machine, call->subject); }

static Value call_first(const BuiltinCall *call) {
  return value_item(call->machine, call_list(call), value_integer(0));
}

static Value call_last(const BuiltinCall *call) {
  if (call->subject.kind == VALUE_GENERATOR)
    return machine_reject(call->machine, "take the last of", call->subject);
  const Value all = call->subject.kind == VALUE_STRING ? call->subject : call_list(call);
  return value_item(call->machine, all, value_integer(-1));
}

static Value call_reverse(const BuiltinCall *call) {
  const Value all = call->subject.kind == VALUE_STRING ? call->subject : call_list(call);
  const Value reversed = value_slice(call->machine, all, NONE, NONE, value_integer(-1));
  return value_is(call->subject, IS(STRING) | IS(GENERATOR)) ? reversed : as_generator(reversed);
}

static Value call_join(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const String separator = call->is_given[0] ? string_from(machine, call->at[0]) : string_of("");
  return value_string(string_join(machine, pick(machine, call->subject, call->at[1], NONE).items, separator));
}

static Value call_sum(const BuiltinCall *call) {
  const Items *items = pick(call->machine, call->subject, call->at[0], NONE).items;
  Value sum = call->is_given[1] ? call->at[1] : value_integer(0);
  for (size_t i = 0; i < items->count && !call->machine->failed; i++)
    sum = value_operate(call->machine, string_of("+"), sum, items->at[i]);
  return sum;
}

// Each key is a list, with an item for each of the attributes that commas separate.
static Value call_sort(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const Value list = call_list(call), keys = value_new(machine, VALUE_LIST);
  Value attribute = call->at[2];
  const Items *attributes = attribute.kind == VALUE_STRING ? cut(machine, attribute, ",").items
                                                           : &(Items){.at = &attribute, .count = 1};
  for (size_t i = 0; i < list.items->count; i++) value_push(machine, keys, value_new(machine, VALUE_LIST));
  for (size_t j = 0; j < attributes->count && !machine->failed; j++) {
    const Items *column = sort_keys(machine, list, attributes->at[j], call->at[1]).items;
    for (size_t i = 0; i < column->count && !machine->failed; i++)
      value_push(machine, keys.items->at[i], column->at[i]);
  }
  return value_sort(machine, list, keys, value_is_true(call->at[0]));
}

static Value call_extreme(const BuiltinCall *call) {
  const Value list = call_list(call);
  const Items *keys = sort_keys(call->machine, list, call->at[1], call->at[0]).items;
  size_t best = 0;
  for (size_t i = 1; i < keys->count; i++) {
    const int order = value_order(call->machine, keys->at[i], keys->at[best]);
    if (call->variant < 0 ? order < 0 : order > 0) best = i;
  }
  return keys->count ? list.items->at[best] : UNDEFINED;
}

static Value call_unique(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const Value list = call_list(call), seen = value_new(machine, VALUE_DICT),
              kept = value_new(machine, VALUE_GENERATOR);
  const Items *keys = sort_keys(machine, list, call->at[1], call->at[0]).items;
  for (size_t i = 0; i < keys->count; i++) {
    if (value_find(machine, seen, value_as_key(machine, keys->at[i]))) continue;
    value_put(machine, seen, keys->at[i], NONE);
    value_push(machine, kept, list.items->at[i]);
  }
  return kept;
}

// Calls the filter or test that the argument at `index` names, with the arguments after it.
static Value apply(const BuiltinCall *call, BuiltinKind kind, size_t index, Value item) {
  const Items *given = &call->arguments->values;
  const String name = expect_string(call->machine, given->at[index]);
  // Each `map` would use the stack, for as many arguments as there are.
  if (string_is(name, "map")) return machine_refuse(call->machine, "inside map, the filter", name);
  const Items rest = {.at = given->at + index + 1, .count = given->count - index - 1};
  return builtin_call(call->machine, kind, name, &(Arguments){item, rest, call->arguments->keywords});
}

// These filters take anything that is false for an empty list.
static Value subject_list(const BuiltinCall *call) {
  return value_list(call->machine, value_is_true(call->subject) ? call->subject : UNDEFINED);
}

static Value call_map(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const Value list = subject_list(call), keywords = call->arguments->keywords;
  if (!call->arguments->values.count) {
    const Value *attribute = value_find(machine, keywords, value_text("attribute"));
    const Value *fallback = value_find(machine, keywords, value_text("default"));
    if (!attribute || keywords.items->count != (fallback ? 4 : 2))
      return machine_fail(machine, ERROR_FILE, "map needs a filter or an attribute");
    return as_generator(pick(machine, list, *attribute, fallback ? *fallback : NONE));
  }
  const Value mapped = value_new(machine, VALUE_GENERATOR);
  for (size_t i = 0; i < list.items->count; i++)
    value_push(machine, mapped, apply(call, FILTER, 0, list.items->at[i]));
  return mapped;
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static Value call_select(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const Items *given = &call->arguments->values;
  const size_t test_at = (call->variant & BY_ATTRIBUTE) != 0;
  if (given->count < test_at) return machine_refuse(machine, "that number of arguments to", call->name);
  const Value list = subject_list(call), kept = value_new(machine, VALUE_GENERATOR);
  const Items *tested = pick(machine, list, test_at ? given->at[0] : NONE, NONE).items;
  for (size_t i = 0; i < tested->count; i++) {
    const Value verdict = given->count > test_at ? apply(call, TEST, test_at, tested->at[i]) : tested->at[i];
    if (value_is_true(verdict) != (call->variant & REJECTS)) value_push(machine, kept, list.items->at[i]);
  }
  return kept;
}

static Value call_count(const BuiltinCall *call) {
  int64_t count = 0;
  for (size_t i = 0; i < call->subject.items->count; i++)
    count += value_equals(call->machine, call->subject.items->at[i], call->at[0]);
  return value_integer(count);
}

static Value call_index(const BuiltinCall *call) {
  for (size_t i = 0; i < call->subject.items->count; i++) {
    if (value_equals(call->machine, call->subject.items->at[i], call->at[0]))
      return value_integer((int64_t)i);
  }
  return machine_fail(call->machine, ERROR_FILE, "the item to look for is absent");
}

static Value call_copy(const BuiltinCall *call) {
  return value_share(call->machine, call->subject.kind, call->subject.items->at, call->subject.items->count);
}

static Value call_get(const BuiltinCall *call) {
  const Value *found = value_find(call->machine, call->subject, value_as_key(call->machine, call->at[0]));
  return found ? *found : call->at[1];
}

enum { KEYS, VALUES, PAIRS };

static Value view_of(Machine *machine, Value dict, int part) {
  static const char *const type_names[] = {
      [KEYS] = "dict_keys", [VALUES] = "dict_values", [PAIRS] = "dict_items"};
  const Value view = value_new(machine, VALUE_VIEW);
  view.items->type_name = type_names[part];
  if (dict.kind != VALUE_DICT) machine_reject(machine, "take the items of", dict);
  for (size_t i = 0; !machine->failed && i < dict.items->count; i += 2) {
    Value *pair = &dict.items->at[i];
    value_push(machine, view, part == PAIRS ? value_share(machine, VALUE_TUPLE, pair, 2) : pair[part]);
  }
  return view;
}

static Value call_view(const BuiltinCall *call) {
  return view_of(call->machine, call->subject, call->variant);
}

static Value call_items(const BuiltinCall *call) {
  if (call->subject.kind == VALUE_UNDEFINED) return value_new(call->machine, VALUE_GENERATOR);
  return as_generator(view_of(call->machine, call->subject, PAIRS));
}

static Value call_dictsort(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const int by = call->is_given[1] ? word_index("key value", expect_string(machine, call->at[1])) : KEYS;
  if (by < 0) return machine_fail(machine, ERROR_FILE, "dictsort sorts by 'key' or by 'value'");
  const Value pairs = view_of(machine, call->subject, PAIRS);
  return value_sort(machine, pairs, sort_keys(machine, pairs, value_integer(by), call->at[0]),
                    value_is_true(call->at[2]));
}

// dict() and namespace() take a dict or pairs, and then keywords.
static Value call_dict(const BuiltinCall *call) {
  Machine *machine = call->machine;
  const Items *given = &call->arguments->values, *keywords = call->arguments->keywords.items;
  if (given->count > 1) return machine_refuse(machine, "that number of arguments to", call->name);
  const Value dict = value_new(machine, (ValueKind)call->variant),
              source = given->count ? given->at[0] : UNDEFINED;
  if (given->count && source.kind == VALUE_UNDEFINED)
    return machine_reject(machine, "make a dict of", source);
  const Items *pairs =
      value_items(machine, source.kind == VALUE_DICT ? view_of(machine, source, PAIRS) : source);
  for (size_t i = 0; i < pairs->count; i++) {
    const Items *pair = value_items(machine, pairs->at[i]);
    if (pair->count != 2) return machine_fail(machine, ERROR_FILE, "a dict is made of pairs");
    value_put(machine, dict, value_as_key(machine, pair->at[0]), pair->at[1]);
  }
  for (size_t i = 0; i < keywords->count; i += 2)
    value_put(machine, dict, keywords->at[i], keywords->at[i + 1]);
  return dict;
}

static Value call_range(const BuiltinCall *call) {
  enum { MOST_ITEMS = 100000 };  // the sandbox's limit
  const int64_t start = call->is_given[1] ? integer_argument(call, 0, 0) : 0;
  const int64_t stop = integer_argument(call, call->is_given[1], 0), step = integer_argument(call, 2, 1);
  if (!step) return machine_fail(call->machine, ERROR_FILE, "a range's step cannot be 0");
  const long double count = ((long double)stop - start) / step;
  if (count > MOST_ITEMS)
    return machine_fail(call->machine, ERROR_FILE, "a range has more than %d items", MOST_ITEMS);
  const Value list = value_new(call->machine, VALUE_RANGE);
  if (count > 0) value_reserve(call->machine, list, (size_t)count + 1);
  for (int64_t next = start; !call->machine->failed && (step > 0 ? next < stop : next > stop);) {
    value_push(call->machine, list, value_integer(next));
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return list;
}

const Builtin LIST_BUILTINS[] = {
    {FILTER, "length count", call_length, "", 0, 0},
    {FILTER, "list", call_list, "", 0, 0},
    {FILTER, "first", call_first, "", 0, 0},
    {FILTER, "last", call_last, "", 0, 0},
    {FILTER, "reverse", call_reverse, "", 0, 0},
    {FILTER, "join", call_join, "d attribute", 0, 0},
    {FILTER, "sum", call_sum, "attribute start", 0, 0},
    {FILTER, "sort", call_sort, "reverse case_sensitive attribute", 0, 0},
    {FILTER, "min", call_extreme, "case_sensitive attribute", 0, -1},
    {FILTER, "max", call_extreme, "case_sensitive attribute", 0, 1},
    {FILTER, "unique", call_unique, "case_sensitive attribute", 0, 0},
    {FILTER, "map", call_map, NULL, 0, 0},
    {FILTER, "select", call_select, NULL, 0, 0},
    {FILTER, "reject", call_select, NULL, 0, REJECTS},
    {FILTER, "selectattr", call_select, NULL, 0, BY_ATTRIBUTE},
    {FILTER, "rejectattr", call_select, NULL, 0, BY_ATTRIBUTE | REJECTS},
    {FILTER, "items", call_items, "", 0, 0},
    {FILTER, "dictsort", call_dictsort, "case_sensitive by reverse", 0, 0},
    {LIST_METHOD, "count", call_count, "value", 1, 0},
    {LIST_METHOD, "index", call_index, "value", 1, 0},
    {LIST_METHOD | DICT_METHOD, "copy", call_copy, "", 0, 0},
    {DICT_METHOD, "get", call_get, "key default", 1, 0},
    {DICT_METHOD, "keys", call_view, "", 0, KEYS},
    {DICT_METHOD, "values", call_view, "", 0, VALUES},
    {DICT_METHOD, "items", call_view, "", 0, PAIRS},
    {FUNCTION, "dict", call_dict, NULL, 0, VALUE_DICT},
    {FUNCTION, "namespace", call_dict, NULL, 0, VALUE_NAMESPACE},
    {FUNCTION, "range", call_range, "start stop step", 1, 0},
    {0},
};
