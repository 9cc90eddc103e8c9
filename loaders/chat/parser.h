// Jinja's grammar, by recursive descent: parse_statements.c and parse_expressions.c, over the steps in
// parser.c. Filters, tests and methods are looked up only when they run, so an unknown one does no harm
// elsewhere.
#pragma once

#include "loaders/chat/lexer.h"
#include "loaders/chat/syntax.h"

// What the parser knows of the scope that it is in.
typedef struct {
  Value names;   // as syntax.h describes them
  int branches;  // open `if` statements
  bool in_loop;
} ParsedScope;

typedef struct {
  Machine *machine;
  Lexer lexer;
  Lexeme next;
  ParsedScope scope;
  int depth;
  int extras;   // the MacroExtras that have been mentioned
  Node *spare;  // stands for every node after a failure
} Parser;

Lexeme parser_advance(Parser *parser);
// Whether one of `words`, which spaces separate, comes next as a name or a mark.
bool parser_sees(const Parser *parser, const char *words);
bool parser_accept(Parser *parser, const char *words);
void parser_expect(Parser *parser, const char *word);
Value parser_expect_name(Parser *parser);
void parser_fail(Parser *parser, const char *expected);
// Goes a level deeper, unless it has failed. The caller takes 1 from `depth` afterwards.
bool parser_descend(Parser *parser);
void parser_mention(Parser *parser, Value name, bool sets);

// `child` may be NULL.
Node *node_new(Parser *parser, NodeKind kind, Value value, Node *child);
Node *node_add(Parser *parser, Node *node, Node *child);

Node *parse_expression(Parser *parser);
// Without `a if b`, where an `if` may follow.
Node *parse_disjunction(Parser *parser);
// One item, or a tuple of items with commas and without brackets.
Node *parse_tuple(Parser *parser, Node *(*parse_item)(Parser *));
// A filter's name and arguments, and those of any more that follow a bar.
Node *parse_filters(Parser *parser, Node *subject);
// The whole template.
Node *parse_template(Parser *parser);
