// A template as a tree: the parser builds it and the renderer runs it. docs/chat.md lists the Jinja they
// know.
#pragma once

#include "loaders/chat/value.h"

// The comments give `value`, then the children. A target is a name, a namespace's attribute or a tuple of
// them.
typedef enum {
  NODE_CONSTANT,   // the constant
  NODE_NAME,       // the name
  NODE_LIST,       // items
  NODE_TUPLE,      // items
  NODE_DICT,       // keys and values
  NODE_ATTRIBUTE,  // the name; subject
  NODE_ITEM,       // subject, key
  NODE_SLICE,      // subject, start, stop, step
  NODE_BINARY,     // the operator; left, right
  NODE_COMPARE,    // the first operand, then relations
  NODE_RELATION,   // the operator, where "not" means `not in`; the next operand
  NODE_NOT,        // operand
  NODE_SIGN,       // 1 or -1; operand
  NODE_CALL,       // callee, arguments
  NODE_FILTER,     // the name; subject, arguments
  NODE_TEST,       // likewise
  NODE_KEYWORD,    // an argument's or a parameter's name; its value, which a parameter may lack
  NODE_SPREAD,     // * or **; the arguments' list or dict
  NODE_IF,         // conditions, each with its result, then any result for otherwise
  NODE_BLOCK,      // statements
  NODE_SCOPE,      // its names (see below); statements
  NODE_CAPTURE,    // a scope, whose output is the value
  NODE_MACRO,      // its MacroExtras; parameters, scope
  NODE_PRINT,      // expression
  NODE_SET,        // target, expression
  NODE_WITH,       // target, expression, scope
  NODE_FOR,  // whether it has a condition; target, sequence, condition, scope, then any scope for `else`
  NODE_BREAK,
  NODE_CONTINUE,
  NODE_UNKNOWN,  // its text: valid Jinja that is refused if it runs
} NodeKind;

// A scope's names are a dict of those that it mentions outside its inner scopes. A name has the value true if
// its first mention sets it, and is in no `if`. Jinja then hides the caller's variable of that name from the
// scope's start.

// A macro takes further arguments only if it mentions these names, which are in the order of their bits.
#define MACRO_EXTRA_NAMES "varargs kwargs caller"
typedef enum { TAKES_VARARGS = 1, TAKES_KWARGS = 2, TAKES_CALLER = 4 } MacroExtras;

typedef struct Node {
  NodeKind kind;
  int line;
  Value value;
  struct Node *first, *last, *next;
} Node;

// The tree lives in the machine's memory, and is of no use if that has failed.
const Node *syntax_parse(Machine *machine, Text source);

// `variables` is a dict.
String syntax_render(Machine *machine, const Node *root, Value variables, size_t most_bytes);
