// The functions, filters, methods and tests that a template may call. builtins.c finds one and binds its
// arguments, and each builtins_*.c has a table of them.
#pragma once

#include "loaders/chat/value.h"

typedef enum {
  FUNCTION = 1,
  FILTER = 2,
  TEST = 4,
  STRING_METHOD = 8,
  LIST_METHOD = 16,  // of tuples and ranges too
  DICT_METHOD = 32,
} BuiltinKind;

typedef struct {
  Value subject;   // none for a function
  Items values;    // the positional ones
  Value keywords;  // a dict
} Arguments;

Value builtin_call(Machine *machine, BuiltinKind kind, String name, const Arguments *arguments);
bool builtin_is_function(String name);

enum { MAX_PARAMETERS = 4 };

typedef struct {
  Machine *machine;
  Value subject;
  Value at[MAX_PARAMETERS];  // by parameter; none unless it is given
  bool is_given[MAX_PARAMETERS];
  const Arguments *arguments;  // as they were written
  String name;
  int variant;  // of the builtin's row
} BuiltinCall;

typedef struct {
  int kinds;
  const char *names;  // with spaces between them
  Value (*run)(const BuiltinCall *call);
  const char *parameters;  // likewise; or NULL, if it reads any arguments itself
  int required;
  int variant;
} Builtin;

// Each ends with a row of no kind.
extern const Builtin TEXT_BUILTINS[], LIST_BUILTINS[], VALUE_BUILTINS[];

// These fail for a value of another kind.
String expect_string(Machine *machine, Value value);
int64_t integer_argument(const BuiltinCall *call, int index, int64_t fallback);
