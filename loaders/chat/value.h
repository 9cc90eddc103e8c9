// A template's values, and the machine that pays for them: all memory and work comes out of its budgets.
#pragma once

#include <stdint.h>

#include "loaders/json.h"
#include "loaders/tokenizer/text.h"

enum { MAX_NESTING = 100 };  // of syntax, and of values

// Only the first failure counts. After it every function still returns a valid value, and every loop ends.
typedef struct {
  void *blocks;  // what was allocated, each with a pointer to the next
  size_t bytes_left, steps_left;
  int line;  // of the template, for messages
  bool failed;
  Error *error;
} Machine;

// Valid UTF-8 that remembers, byte by byte, what came from a message.
typedef struct {
  const char *bytes;
  size_t length;
  const char *quoted;  // [length]: not 0 for a message's byte. NULL if there is none.
} String;

typedef enum {
  VALUE_UNDEFINED,
  VALUE_NONE,
  VALUE_BOOLEAN,
  VALUE_INTEGER,
  VALUE_STRING,
  VALUE_LIST,
  VALUE_DICT,
  VALUE_OBJECT,  // a namespace, or `loop`
  VALUE_FUNCTION,
} ValueKind;

typedef struct Value Value;

// In a dict or an object, keys and values alternate.
typedef struct {
  Value *at;
  size_t count, capacity;
} Items;

struct Value {
  ValueKind kind;
  union {
    int64_t integer;  // a boolean's too
    String string;    // also the name of what is undefined
    Items *items;
  };
};

#define UNDEFINED ((Value){.kind = VALUE_UNDEFINED, .string = {"", 0, NULL}})
#define NONE ((Value){.kind = VALUE_NONE})

static inline Value value_boolean(bool value) { return (Value){VALUE_BOOLEAN, .integer = value}; }
static inline Value value_integer(int64_t value) { return (Value){VALUE_INTEGER, .integer = value}; }
static inline Value value_string(String value) { return (Value){VALUE_STRING, .string = value}; }
static inline String string_of(const char *text) { return (String){text, strlen(text), NULL}; }
static inline Value value_text(const char *text) { return value_string(string_of(text)); }
static inline bool is_number(Value value) {
  return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOLEAN;
}

static inline bool string_is(String string, const char *text) {
  return text_equal((Text){string.bytes, string.length}, text_of(text));
}

// These return UNDEFINED.
__attribute__((format(printf, 3, 4))) Value machine_fail(Machine *machine, ErrorKind kind, const char *format,
                                                         ...);
Value machine_refuse(Machine *machine, const char *what, String name);    // "the filter 'x' is not supported"
Value machine_reject(Machine *machine, const char *action, Value value);  // "cannot loop over an integer"

// Pays for one step, which looks at that many bytes. False once the machine has failed.
bool machine_step(Machine *machine, size_t bytes);
// Zeroed, or NULL. It lasts until machine_free.
void *machine_allocate(Machine *machine, size_t bytes);
void machine_free(Machine *machine);

static inline Excerpt string_excerpt(String string) {
  return json_excerpt_bytes(string.bytes, string.length);
}

// An empty list, dict or object. `value_push` and `value_put` do nothing once the machine has failed.
Value value_new(Machine *machine, ValueKind kind);
void value_push(Machine *machine, Value list, Value item);
void value_put(Machine *machine, Value dict, Value key, Value value);
Value *value_find(Machine *machine, Value dict, Value key);

bool value_is_true(Value value);
bool value_equals(Machine *machine, Value a, Value b);
