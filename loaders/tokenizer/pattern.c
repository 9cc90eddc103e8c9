#include "loaders/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "engine/base/utf8.h"
#include "loaders/json.h"
#include "loaders/tokenizer/unicode.h"

enum { MAX_PATTERN_BYTES = 4096, BACKTRACKING_STEPS = 1000000, BACKTRACKING_STEPS_PER_BYTE = 16 };

struct Pattern {
  pcre2_general_context *memory;
  pcre2_code *code;
  bool uses_categories, is_jitted;
};

// A construct of the source: its length, which is 0 if it is refused, and PCRE2's spelling if that differs.
typedef struct {
  size_t length;
  const char *replacement;
} Construct;

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static Construct read_escape(const char *at) {
  // PCRE2's own \s includes U+180E.
  if (at[1] == 's') return (Construct){2, "\\p{White_Space}"};
  if (at[1] == 'S') return (Construct){2, "\\P{White_Space}"};
  if (is_one_of(at[1], "dDrntf !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")) return (Construct){2, NULL};
  // General categories only: the two engines disagree about scripts.
  if (!is_one_of(at[1], "pP") || at[2] != '{' || !is_one_of(at[3], "LMNPSZC")) return (Construct){0};
  if (at[4] == '}') return (Construct){5, NULL};
  return (Construct){at[4] >= 'a' && at[4] <= 'z' && at[5] == '}' ? 6 : 0, NULL};
}

static size_t group_length(const char *at) {
  if (at[1] != '?') return at[1] == '*' ? 0 : 1;
  if (is_one_of(at[2], ":=!>")) return 3;
  if (at[2] == '<') return is_one_of(at[3], "=!") ? 4 : 0;
  if (strncmp(at, "(?i:", 4) != 0) return 0;
  // Caseless groups may hold English contractions. Oniguruma alone would match "ss" and "st" to ligatures.
  const size_t length = 4 + strspn(at + 4, "'|[]delmrstv");
  return at[length] == ')' && !memmem(at, length, "ss", 2) && !memmem(at, length, "st", 2) ? 4 : 0;
}

// {n}, {n,} or {n,m}. A + or ? after it means something else to each engine.
static size_t interval_length(const char *at) {
  const size_t length = 1 + strspn(at + 1, "0123456789,");
  return length > 1 && at[1] != ',' && at[length] == '}' && !is_one_of(at[length + 1], "+?") ? length + 1 : 0;
}

static Construct read_construct(const char *at, bool *in_class) {
  if (*at == '\\') return read_escape(at);
  if (*in_class) {
    *in_class = *at != ']';
    return (Construct){*at == '[' || strncmp(at, "&&", 2) == 0 ? 0 : 1, NULL};
  }
  if (*at == '[') {
    *in_class = true;
    return (Construct){at[at[1] == '^' ? 2 : 1] == ']' ? 0 : 1, NULL};
  }
  return (Construct){*at == '(' ? group_length(at) : *at == '{' ? interval_length(at) : 1, NULL};
}

static bool translate(Pattern *pattern, TextBuffer *out, const char *source, Error *error) {
  bool in_class = false, is_ascii = true;
  for (const char *at = source; *at;) {
    const Construct construct = read_construct(at, &in_class);
    if (construct.length == 0) {
      return FAIL(error, ERROR_UNSUPPORTED, "the syntax at `%.12s` is not supported", json_excerpt(at).text);
    }
    pattern->uses_categories |= *at == '\\' && is_one_of(at[1], "pPdD");
    is_ascii &= (uint8_t)*at < 0x80;
    buffer_append(out, construct.replacement ? text_of(construct.replacement) : (Text){at, construct.length});
    at += construct.length;
  }
  if (!buffer_check(out, error)) return false;
  // A literal could tell a character from its stand-in.
  return is_ascii || !pattern->uses_categories ||
         FAIL(error, ERROR_UNSUPPORTED, "categories together with characters beyond ASCII are not supported");
}

static void *allocate_for_pcre(size_t bytes, void *context) {
  (void)context;
  Error ignored;
  return allocate_aligned(bytes, 1, &ignored);
}

static void free_for_pcre(void *memory, void *context) {
  (void)context;
  free(memory);
}

static bool compile(Pattern *pattern, Text source, uint32_t options, Error *error) {
  pattern->memory = pcre2_general_context_create(allocate_for_pcre, free_for_pcre, NULL);
  pcre2_compile_context *context = pattern->memory ? pcre2_compile_context_create(pattern->memory) : NULL;
  if (!context) return FAIL(error, ERROR_MEMORY, "out of memory");
  pcre2_set_newline(context, PCRE2_NEWLINE_LF);
  int status = 0;
  size_t offset = 0;
  pattern->code = pcre2_compile((PCRE2_SPTR)source.bytes, source.length, options, &status, &offset, context);
  pcre2_compile_context_free(context);
  if (!pattern->code) {
    if (status == PCRE2_ERROR_HEAP_FAILED) return FAIL(error, ERROR_MEMORY, "out of memory");
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(status, reason, sizeof reason);
    return FAIL(error, ERROR_FILE, "invalid pattern: %s", (const char *)reason);
  }
  uint32_t may_be_empty = 0;
  pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
  if (may_be_empty)
    return FAIL(error, ERROR_UNSUPPORTED, "a pattern that can match nothing is not supported");
  // Where executable memory is denied, the interpreter gives the same matches.
  pattern->is_jitted = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
  return true;
}

Pattern *pattern_compile(const char *source, bool is_literal, Error *error) {
  if (!*source || strlen(source) > MAX_PATTERN_BYTES) {
    error_set(error, ERROR_FILE, "must have 1 to %d bytes", MAX_PATTERN_BYTES);
    return NULL;
  }
  Pattern *pattern = allocate(1, sizeof *pattern, error);
  if (!pattern) return NULL;
  TextBuffer translated = {0};
  const bool compiled = is_literal ? compile(pattern, text_of(source), PCRE2_UTF | PCRE2_LITERAL, error)
                                   : translate(pattern, &translated, source, error) &&
                                         compile(pattern, buffer_text(&translated),
                                                 PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, error);
  free(translated.bytes);
  if (compiled) return pattern;
  pattern_free(pattern);
  return NULL;
}

void pattern_free(Pattern *pattern) {
  if (!pattern) return;
  pcre2_code_free(pattern->code);
  pcre2_general_context_free(pattern->memory);
  free(pattern);
}

bool pattern_start(const Pattern *pattern, PatternSearch *search, Text text, Error *error) {
  if (!search->match_data) search->match_data = pcre2_match_data_create(1, pattern->memory);
  if (!search->match_data) return FAIL(error, ERROR_MEMORY, "out of memory");
  if (!search->match_context) search->match_context = pcre2_match_context_create(pattern->memory);
  if (!search->match_context) return FAIL(error, ERROR_MEMORY, "out of memory");
  // Sound patterns backtrack too: Llama 3's steps back over a whole run of spaces, once.
  const size_t steps = BACKTRACKING_STEPS + BACKTRACKING_STEPS_PER_BYTE * text.length;
  pcre2_set_match_limit(search->match_context, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
  search->subject = text;
  search->copy.length = 0;
  for (size_t at = 0, length = 0; pattern->uses_categories && at < text.length; at += length) {
    uint32_t point = 0;
    length = utf8_decode(text.bytes + at, &point);
    if (length == 1 || unicode_stand_in(point) == point) continue;
    if (search->copy.length == 0) buffer_append(&search->copy, text);
    if (!buffer_check(&search->copy, error)) return false;
    utf8_encode(search->copy.bytes + at, unicode_stand_in(point));
    search->subject = buffer_text(&search->copy);
  }
  return true;
}

bool pattern_find(const Pattern *pattern, PatternSearch *search, size_t from, TokenSpan *match,
                  Error *error) {
  const Text subject = search->subject;
  const int status = (pattern->is_jitted ? pcre2_jit_match : pcre2_match)(
      pattern->code, (PCRE2_SPTR)subject.bytes, subject.length, from, PCRE2_NO_UTF_CHECK, search->match_data,
      search->match_context);
  if (status >= 0) {
    const size_t *offsets = pcre2_get_ovector_pointer(search->match_data);
    *match = (TokenSpan){offsets[0], offsets[1]};
    return true;
  }
  *match = (TokenSpan){subject.length, subject.length};
  if (status == PCRE2_ERROR_NOMATCH) return true;
  if (status == PCRE2_ERROR_NOMEMORY) return FAIL(error, ERROR_MEMORY, "out of memory");
  return FAIL(error, ERROR_INPUT, "the tokenizer's Split pattern backtracks too much on this text");
}

void pattern_search_free(PatternSearch *search) {
  free(search->copy.bytes);
  pcre2_match_data_free(search->match_data);
  pcre2_match_context_free(search->match_context);
}
