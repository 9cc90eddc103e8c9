// Numbers to and from text, as Python spells them, in any locale.
#pragma once

#include "loaders/chat/value.h"

// A decimal integer or float. None if the text is no number, and undefined if it is one that has no value
// here, such as 1e999.
Value number_read(Machine *machine, String text);

// An integer's or a float's repr().
String number_write(Machine *machine, Value number);
