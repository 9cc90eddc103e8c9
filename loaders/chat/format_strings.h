// Python's format strings. A field with a width, a precision or the like is refused.
#pragma once

#include "loaders/chat/value.h"

// `format % values`, with %s, %r and %d, and names as in %(name)s.
String format_percent(Machine *machine, String format, Value values);
// `format.format(...)`, with {}, {0} and {name}.
String format_braces(Machine *machine, String format, const Items *values, Value keywords);
// strftime of the local time.
String format_now(Machine *machine, String format);
