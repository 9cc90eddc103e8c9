// Characters as bytes.
#pragma once

#include "engine/grammar/expression.h"

// One of the code points from `low` to `high`, but for surrogates.
Expression spell_in_utf8(Expressions *all, int low, int high);

// Likewise in a JSON string. Printable ASCII has no \u form.
Expression spell_in_json(Expressions *all, int low, int high);

// A JSON string with its quotes, and no more escapes than it needs.
Expression spell_json_string(Expressions *all, const char *text, size_t length);
