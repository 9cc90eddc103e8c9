// White space in UTF-8, as Python's str.isspace has it. The bytes need not be valid.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The length of the character at `bytes` if it is white space, else 0.
size_t space_length(const char *bytes, size_t count);

// The length of the white space that the text starts with; and the text's, less the white space at its end.
size_t leading_space(const char *bytes, size_t count);
size_t without_trailing_space(const char *bytes, size_t count);

static inline bool is_blank(const char *bytes, size_t count) { return leading_space(bytes, count) == count; }
