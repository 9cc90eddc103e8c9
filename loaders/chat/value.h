// A template's values, and the machine that pays for them: all memory and work comes out of its budgets.
#pragma once

#include <stdint.h>

#include "loaders/json.h"
#include "loaders/tokenizer/text.h"

enum { MAX_NESTING = 100 };  // of syntax, and of values

// Valid UTF-8 that remembers, byte by byte, what came from a message.
typedef struct {
  const char *bytes;
  size_t length;
  const char *quoted;  // [length]: not 0 for a message's byte. NULL if there is none.
} String;

// Python's types. Templates can tell them all apart: a tuple equals no list, and a generator is always true.
typedef enum {
  VALUE_UNDEFINED,
  VALUE_NONE,
  VALUE_BOOLEAN,
  VALUE_INTEGER,
  VALUE_FLOAT,  // always finite
  VALUE_STRING,
  VALUE_LIST,
  VALUE_TUPLE,
  VALUE_RANGE,
  VALUE_VIEW,       // of a dict's keys, values or items
  VALUE_GENERATOR,  // what `map`, `select` and their like give
  VALUE_DICT,
  VALUE_NAMESPACE,
  VALUE_LOOP,
  VALUE_MACRO,
  VALUE_FUNCTION,
  VALUE_METHOD,  // one that is named but not called, as in `schema.items`
} ValueKind;

// Sets of kinds.
#define IS(kind) (1 << VALUE_##kind)
enum {
  INTEGERS = IS(BOOLEAN) | IS(INTEGER),
  NUMBERS = INTEGERS | IS(FLOAT),
  ARRAYS = IS(LIST) | IS(TUPLE),
  INDEXED = ARRAYS | IS(RANGE),
  CONTAINERS = INDEXED | IS(VIEW) | IS(DICT),
};

typedef struct Value Value;

// In a dict or a namespace, keys and values alternate. Only a namespace changes once a template has seen it.
typedef struct {
  Value *at;
  size_t count, capacity;
  const char *type_name;  // a view's, such as "dict_keys"
  bool is_spent;          // a generator has been read
} Items;

struct Value {
  ValueKind kind;
  bool is_markup;  // a string that has passed `safe`
  union {
    int64_t integer;  // a boolean's too
    double real;
    struct {
      String string;           // also the name of a function, a method or what is undefined
      struct Builder *origin;  // of a concatenation, so that the next one can append in place
    };
    Items *items;
    struct Loop *loop;
    struct {
      const struct Node *node;
      struct Scope *scope;
    } macro;
  };
};

// Only the first failure counts. After it every function still returns a valid value, and every loop ends.
typedef struct {
  void *blocks;  // what was allocated, each with a pointer to the next
  size_t bytes_left, steps_left;
  int line;  // of the template, for messages
  bool failed;
  Items no_items;  // of every container that is made after a failure
  Error *error;
} Machine;

#define UNDEFINED ((Value){.kind = VALUE_UNDEFINED, .string = {"", 0, NULL}})
#define NONE ((Value){.kind = VALUE_NONE})

static inline Value value_boolean(bool value) { return (Value){VALUE_BOOLEAN, .integer = value}; }
static inline Value value_integer(int64_t value) { return (Value){VALUE_INTEGER, .integer = value}; }
static inline Value value_string(String value) { return (Value){VALUE_STRING, .string = value}; }
static inline Value value_undefined(String name) { return (Value){VALUE_UNDEFINED, .string = name}; }
static inline String string_of(const char *text) { return (String){text, strlen(text), NULL}; }
static inline Value value_text(const char *text) { return value_string(string_of(text)); }
static inline bool value_is(Value value, int kinds) { return kinds >> value.kind & 1; }

// A number of any kind, exactly.
static inline long double value_real(Value number) {
  return number.kind == VALUE_FLOAT ? (long double)number.real : (long double)number.integer;
}

static inline bool string_equals(String a, String b) {
  return text_equal((Text){a.bytes, a.length}, (Text){b.bytes, b.length});
}
static inline bool string_is(String string, const char *text) {
  return string_equals(string, string_of(text));
}

static inline Excerpt string_excerpt(String string) {
  return json_excerpt_bytes(string.bytes, string.length);
}

// These return UNDEFINED.
__attribute__((format(printf, 3, 4))) Value machine_fail(Machine *machine, ErrorKind kind, const char *format,
                                                         ...);
Value machine_refuse(Machine *machine, const char *what, String name);    // "the filter 'x' is not supported"
Value machine_reject(Machine *machine, const char *action, Value value);  // "cannot loop over an integer"

// Pays for one step, which looks at that many bytes. False once the machine has failed.
bool machine_step(Machine *machine, size_t bytes);
// The same, for a step that far down in a value.
bool machine_descend(Machine *machine, int depth);
// Zeroed, or NULL. It lasts until machine_free.
void *machine_allocate(Machine *machine, size_t bytes);
void machine_free(Machine *machine);

Value value_float(Machine *machine, double real);

// An empty container. What adds to one does nothing once the machine has failed.
Value value_new(Machine *machine, ValueKind kind);
// A container that shares its items with another, and must not grow.
Value value_share(Machine *machine, ValueKind kind, Value *at, size_t count);
void value_reserve(Machine *machine, Value list, size_t capacity);
void value_push(Machine *machine, Value list, Value item);
void value_put(Machine *machine, Value dict, Value key, Value value);
Value *value_find(Machine *machine, Value dict, Value key);
// Fails for a list or a dict, which Python cannot hash.
Value value_as_key(Machine *machine, Value key);

bool value_is_true(Value value);
