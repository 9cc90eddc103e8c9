#include "loaders/chat/lookup.h"

#include "loaders/chat/strings.h"

bool value_has_method(Value subject, String name) {
  static const char of_strings[] =
      "capitalize casefold center count encode endswith expandtabs find format format_map index isalnum "
      "isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper "
      "join ljust lower lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust "
      "rpartition rsplit rstrip split splitlines startswith strip swapcase title translate upper zfill";
  static const char *const names[] = {[VALUE_STRING] = of_strings,
                                      [VALUE_LIST] = "copy count index",
                                      [VALUE_TUPLE] = "count index",
                                      [VALUE_RANGE] = "count index",
                                      [VALUE_DICT] = "copy fromkeys get items keys values"};
  return subject.kind < COUNT_OF(names) && names[subject.kind] && word_index(names[subject.kind], name) >= 0;
}

// An attribute of Python's own, rather than an item.
static Value own_attribute(Machine *machine, Value subject, String name) {
  static const char unknown[] = "real imag numerator denominator is_integer bit_length start stop step";
  if (value_has_method(subject, name)) return (Value){VALUE_METHOD, .string = name};
  if (value_is(subject, IS(LOOP) | IS(MACRO) | IS(FUNCTION)) ||
      (value_is(subject, NUMBERS | IS(RANGE)) && word_index(unknown, name) >= 0)) {
    return machine_refuse(machine, "the attribute", name);
  }
  return value_undefined(name);
}

Value value_attribute(Machine *machine, Value subject, String name) {
  // The sandbox makes undefined the methods that would change a dict, and they hide its items all the same.
  const bool is_hidden =
      subject.kind == VALUE_DICT && word_index("clear pop popitem setdefault update", name) >= 0;
  if (is_hidden || value_has_method(subject, name)) return own_attribute(machine, subject, name);
  return value_item(machine, subject, value_string(name));
}

static Value characters(Machine *machine, Value text, int64_t start, int64_t stop) {
  const String all = text.string;
  const String rest = string_slice(all, string_offset(machine, all, (size_t)start), all.length);
  return string_like(text, string_slice(rest, 0, string_offset(machine, rest, (size_t)(stop - start))));
}

Value value_item(Machine *machine, Value subject, Value key) {
  if (subject.kind == VALUE_UNDEFINED) return machine_reject(machine, "look into", subject);
  if (value_is(subject, IS(DICT) | IS(NAMESPACE))) {
    const Value *found = value_find(machine, subject, key);
    if (found) return *found;
  } else if (value_is(subject, INDEXED | IS(STRING)) && value_is(key, INTEGERS)) {
    const int64_t length = value_length(machine, subject);
    const int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) return UNDEFINED;
    return subject.kind == VALUE_STRING ? characters(machine, subject, index, index + 1)
                                        : subject.items->at[index];
  }
  return key.kind == VALUE_STRING ? own_attribute(machine, subject, key.string) : UNDEFINED;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  if (value < least) return least;
  return value > most ? most : value;
}

static int64_t slice_bound(Machine *machine, Value bound, int64_t fallback, int64_t length, bool backwards) {
  if (!value_is(bound, INTEGERS)) {
    if (bound.kind != VALUE_NONE) machine_reject(machine, "bound a slice with", bound);
    return fallback;
  }
  return clamp(bound.integer < 0 ? bound.integer + length : bound.integer, -backwards, length - backwards);
}

Value value_slice(Machine *machine, Value subject, Value start, Value stop, Value step) {
  if (!value_is(subject, INDEXED | IS(STRING))) return machine_reject(machine, "slice", subject);
  if (step.kind != VALUE_NONE && (!value_is(step, INTEGERS) || !step.integer)) {
    return machine_fail(machine, ERROR_FILE, "a slice's step must be an integer other than 0");
  }
  const int64_t length = value_length(machine, subject);
  const int64_t stride = step.kind == VALUE_NONE ? 1 : clamp(step.integer, -length - 1, length + 1);
  const bool backwards = stride < 0, is_text = subject.kind == VALUE_STRING;
  const int64_t first = slice_bound(machine, start, backwards ? length - 1 : 0, length, backwards);
  const int64_t end = slice_bound(machine, stop, backwards ? -1 : length, length, backwards);
  if (stride == 1 && is_text) return characters(machine, subject, first, end > first ? end : first);
  if (stride == 1 && first < end)
    return value_share(machine, subject.kind, subject.items->at + first, (size_t)(end - first));
  const Items *all = value_items(machine, subject);
  const Value part = value_new(machine, is_text ? VALUE_LIST : subject.kind);
  for (int64_t i = first; !machine->failed && (backwards ? i > end : i < end); i += stride) {
    value_push(machine, part, all->at[i]);
  }
  return is_text ? string_like(subject, string_join(machine, part.items, string_of(""))) : part;
}

const Items *value_items(Machine *machine, Value value) {
  if (value.kind == VALUE_GENERATOR) {
    // Python would go on from wherever the first reader stopped.
    if (value.items->is_spent) machine_refuse(machine, "reading twice from", string_of("generator"));
    value.items->is_spent = true;
  }
  if (value_is(value, INDEXED | IS(VIEW) | IS(GENERATOR))) return value.items;
  const Value list = value_new(machine, VALUE_LIST);
  if (value.kind == VALUE_DICT) {
    for (size_t i = 0; i < value.items->count; i += 2) value_push(machine, list, value.items->at[i]);
  } else if (value.kind == VALUE_STRING) {
    value_reserve(machine, list, string_count(machine, value.string));
    for (String rest = value.string; rest.length && !machine->failed;) {
      const size_t length = string_offset(machine, rest, 1);
      value_push(machine, list, value_string(string_slice(rest, 0, length)));
      rest = string_slice(rest, length, rest.length);
    }
  } else if (value.kind != VALUE_UNDEFINED) {
    machine_reject(machine, "loop over", value);
  }
  return list.items;
}

Value value_list(Machine *machine, Value value) {
  const Items *items = value_items(machine, value);
  return value_share(machine, VALUE_LIST, items->at, items->count);
}

int64_t value_length(Machine *machine, Value value) {
  if (value.kind == VALUE_STRING) return (int64_t)string_count(machine, value.string);
  if (value_is(value, CONTAINERS)) return (int64_t)value.items->count / (value.kind == VALUE_DICT ? 2 : 1);
  if (value.kind != VALUE_UNDEFINED) machine_reject(machine, "take the length of", value);
  return 0;
}
