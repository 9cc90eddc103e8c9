// What the parts of the schema compiler share.
//
// A value must satisfy a list of terms. cases.c takes references and combinations apart, until each case has
// only plain terms; strings.c, numbers.c, arrays.c and objects.c spell each type that the case leaves. A
// member or item has a list of terms again. Equal lists give one expression, which is how recursion ends.
//
// The expression for a reply may leave out valid values, so its being NOTHING proves nothing. A proof needs a
// generous one, which is NOTHING only if no value is valid, and is of no other use.
#pragma once

#include "engine/base/buffer.h"
#include "engine/grammar/expression.h"
#include "engine/grammar/regex.h"
#include "loaders/json.h"

enum {
  TYPE_NULL = 1,
  TYPE_TRUE = 2,
  TYPE_FALSE = 4,
  TYPE_INTEGER = 8,
  TYPE_FRACTION = 16,
  TYPE_STRING = 32,
  TYPE_ARRAY = 64,
  TYPE_OBJECT = 128,
  TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
  TYPE_ANY = 255,
};

typedef enum {
  // Plain.
  TERM_OWN,      // the keywords of the schema `node` that combine no others
  TERM_BREAKS,   // not its bound or pattern `key`
  TERM_EQUALS,   // the value `node`
  TERM_DIFFERS,  // another value
  TERM_HAS,      // the member `key`, which fails the schema `node` if there is one
  TERM_LACKS,    // no such member
  TERM_STRAYS,   // a member that no term names, nor the properties of `node`
  TERM_MISFIT,   // an item that fails the schema `node`
  TERM_FITS,     // a string in which the pattern `key` is found
  TERM_AVOIDS,   // one in which it is not
  // To be taken apart.
  TERM_STRING,
  TERM_MATCHES,  // the schema `node`
  TERM_FAILS,
  // Choices.
  TERM_ENUM,  // of the list `node`
  TERM_ANY_OF,
  TERM_ONE_OF,
  TERM_VIOLATES,   // some keyword of the schema `node`
  TERM_CONDITION,  // its if, then and else
  TERM_DEPENDS,    // no member `key`, or else the schema or the list of members `node`
  TERM_EXCEEDS,    // a member that the additionalProperties of `node` refuse
} TermKind;

typedef struct {
  TermKind kind;
  json_object *node;
  const char *key;
} Term;

typedef struct {
  Term *items;
  int count;
} Terms;

typedef struct {
  Expressions *all;
  Budget *budget;
  const char *id_keyword;
  json_object *known;          // from a description of something built to its expression or automaton
  json_object *names;          // from a member's key to that key as a value
  const char *impossible_key;  // the innermost required member to blame for an object that cannot be
  int depth;
  bool is_generous;
  bool ref_hides_siblings;  // up to draft 7, though not for every validator
} Compiler;

// Whether to read a rule as the most lenient validator would, where a value must pass it or must fail it.
static inline bool reads_loosely(const Compiler *compiler, bool must_pass) {
  return must_pass == compiler->is_generous;
}

static inline bool is_a(const json_object *node, json_type type) { return json_object_is_type(node, type); }
static inline json_object *member(const json_object *node, const char *key) {
  return json_object_object_get(node, key);
}
static inline int item_count(const json_object *node) {
  return is_a(node, json_type_array) ? (int)json_object_array_length(node) : 0;
}
static inline json_object *item_at(const json_object *list, int index) {
  return json_object_array_get_idx(list, index);
}
// Runs `entry` over an object's members, and over nothing else.
#define EACH_MEMBER(entry, node)                                                                             \
  for (struct lh_entry * (entry) = is_a(node, json_type_object) ? json_object_get_object(node)->head : NULL; \
       (entry); (entry) = (entry)->next)
static inline const char *key_of(const struct lh_entry *entry) { return lh_entry_k(entry); }
static inline json_object *value_of(const struct lh_entry *entry) { return lh_entry_v(entry); }

// schema.c

// Fails with the place of `node` in the schema.
__attribute__((format(printf, 4, 5))) void refuse(Compiler *compiler, ErrorKind kind, json_object *node,
                                                  const char *format, ...);
// What the $ref of `node` names, or NULL.
json_object *follow_reference(Compiler *compiler, json_object *node);
// NULL unless it was remembered.
json_object *recall(Compiler *compiler, const char *description);
void remember(Compiler *compiler, const char *description, int64_t value);

// keywords.c

// Refuses what is no schema, a malformed keyword, and one that constrains and is not enforced.
bool check_keywords(Compiler *compiler, json_object *node);
// The types that a keyword constrains: none for an annotation.
unsigned keyword_types(const char *name);
// Draft 3 says this in the property's own schema.
static inline bool requires_itself(json_object *node) {
  return is_a(member(node, "required"), json_type_boolean) &&
         json_object_get_boolean(member(node, "required"));
}
unsigned types_of_schema(json_object *node);
unsigned type_of_value(json_object *value);
// Narrows the range by the terms' counts of two such names as minItems and maxItems.
void read_counts(Terms terms, const char *least, const char *most, int *min, int *max);

// cases.c

// One level deeper, within the limit. The caller takes it off `depth` again, after a failure too.
bool descend(Compiler *compiler, json_object *node);
// Adds a term, unless it is there already.
void add_term(Compiler *compiler, Terms *terms, Term term);
Expression compile_value(Compiler *compiler, Terms terms);

// strings.c, numbers.c, arrays.c and objects.c, which take plain terms

Expression spell_string(Compiler *compiler, Terms terms);
Expression spell_number(Compiler *compiler, Terms terms, unsigned types);
Expression spell_array(Compiler *compiler, Terms terms);
Expression spell_object(Compiler *compiler, Terms terms);

// The terms, one of which gives the object a member that the additionalProperties of `node` refuse. False if
// they leave some ways out.
bool list_excesses(Compiler *compiler, Terms terms, json_object *node, Terms *ways);

// The mark, and at most one space.
Expression spell_separator(Expressions *all, char mark);
// Fails if the value must differ from a given list or object.
void refuse_differing(Compiler *compiler, Terms terms, json_type type);
// A failure blames `node`.
const Automaton *pattern_automaton(Compiler *compiler, json_object *node, const char *pattern, size_t length,
                                   RegexReading reading);

// formats.c

typedef struct {
  const char *names, *pattern;
  int max_length;       // or 0
  const char *outline;  // a pattern that is found in every valid string
} Format;

// NULL for a name that no standard gives a meaning.
const Format *find_format(const char *name);
