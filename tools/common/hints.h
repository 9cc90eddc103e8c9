// Wrong usage, answered with what was probably meant: a near spelling, or our word for another engine's.
#pragma once

#include "tools/common/arguments.h"

_Noreturn void fail_unknown_command(Commands commands, const char *name);
_Noreturn void fail_unknown_flag(Commands commands, const Command *command, const char *word);

// Fails if `value` is none of the flag's own, but another spelling of one.
void refuse_other_spelling(const Flag *flag, const char *value);
