// Values as text: Python's str(), repr() and json.dumps, and Jinja's escape for HTML.
#pragma once

#include "loaders/chat/value.h"

String string_from(Machine *machine, Value value);
String string_repr(Machine *machine, Value value);

// The arguments of json.dumps.
typedef struct {
  bool is_json, is_ascii, sorts_keys;
  const String *indent;  // NULL for one line
  String comma, colon;
} PrintStyle;

String string_print(Machine *machine, Value value, const PrintStyle *style);

// Markup. What is markup already stays as it is.
Value value_escape(Machine *machine, Value value);
