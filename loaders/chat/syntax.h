// A template as a tree: parser.c builds it and render.c runs it. docs/chat.md lists the Jinja they know.
#pragma once

#include "loaders/chat/value.h"

// The comments give `value`, then the children.
typedef enum {
  NODE_CONSTANT,  // the constant
  NODE_NAME,      // the name
  NODE_LIST,      // items
  NODE_DICT,      // keys and values
  NODE_ITEM,      // subject, key: for both a.b and a[b]
  NODE_SLICE,     // subject, start, stop, step
  NODE_BINARY,    // the operator; left, right
  NODE_NOT,       // operand
  NODE_KEYWORD,   // the argument's name; its value
  NODE_FUNCTION,  // the name; arguments
  NODE_FILTER,    // the name; subject, arguments
  NODE_METHOD,    // likewise
  NODE_TEST,      // likewise
  NODE_IF,        // conditions, each with its result, then any result for otherwise
  NODE_BLOCK,     // statements
  NODE_PRINT,     // expression
  NODE_SET,       // the variable or attribute; expression, then for an attribute its namespace
  NODE_FOR,       // the variable; sequence, block
  NODE_BREAK,
  NODE_CONTINUE,
} NodeKind;

typedef struct Node {
  NodeKind kind;
  int line, height;
  Value value;
  struct Node *first, *last, *next;
} Node;

// The tree lives in the machine's memory, and is of no use if that has failed.
const Node *syntax_parse(Machine *machine, Text source);

// Calls a function, filter, method or test. `kind` is that of the
// calling node. `arguments` is a list that starts with any subject, and `keywords` a dict.
Value builtin_call(Machine *machine, NodeKind kind, String name, Value arguments, Value keywords);
bool builtin_is_function(String name);

// `variables` is a dict, which the template may change.
String syntax_render(Machine *machine, const Node *root, Value variables, size_t most_bytes);
