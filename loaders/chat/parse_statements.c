#include "loaders/chat/parser.h"
#include "loaders/chat/strings.h"

static Node *parse_statement(Parser *parser);

// From the %} of a statement to before one of `endings`; without them, the whole template.
static Node *parse_block(Parser *parser, const char *endings) {
  parser_descend(parser);
  if (*endings) {
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
  }
  Node *block = node_new(parser, NODE_BLOCK, NONE, NULL);
  while (!parser->machine->failed && parser->next.kind != LEXEME_END) {
    if (parser->next.kind == LEXEME_TEXT) {
      Node *text = node_new(parser, NODE_CONSTANT, parser->next.constant, NULL);
      node_add(parser, block, node_new(parser, NODE_PRINT, NONE, text));
      parser_advance(parser);
    } else if (parser_accept(parser, "{{")) {
      node_add(parser, block, node_new(parser, NODE_PRINT, NONE, parse_tuple(parser, parse_expression)));
      parser_expect(parser, "}}");
    } else {
      parser_expect(parser, "{%");
      if (parser_sees(parser, endings)) break;
      node_add(parser, block, parse_statement(parser));
      parser_expect(parser, "%}");
    }
  }
  parser->depth--;
  return block;
}

// Returns the scope that was open.
static ParsedScope open_scope(Parser *parser, bool in_loop) {
  const ParsedScope outer = parser->scope;
  parser->scope = (ParsedScope){.names = value_new(parser->machine, VALUE_DICT), .in_loop = in_loop};
  return outer;
}

// Reads the block of the scope that is open, and closes it.
static Node *finish_scope(Parser *parser, ParsedScope outer, const char *endings) {
  Node *block = parse_block(parser, endings);
  block->kind = NODE_SCOPE;
  block->value = parser->scope.names;
  parser->scope = outer;
  return block;
}

static Node *parse_scope(Parser *parser, const char *ending) {
  Node *scope = finish_scope(parser, open_scope(parser, parser->scope.in_loop), ending);
  parser_expect(parser, ending);
  return scope;
}

static Node *parse_target(Parser *parser) {
  if (parser_accept(parser, "(")) {
    Node *inner = parser_descend(parser) ? parse_tuple(parser, parse_target) : parser->spare;
    parser->depth--;
    parser_expect(parser, ")");
    return inner;
  }
  Node *name = node_new(parser, NODE_NAME, parser_expect_name(parser), NULL);
  return parser_accept(parser, ".") ? node_new(parser, NODE_ATTRIBUTE, parser_expect_name(parser), name)
                                    : name;
}

static void mention_target(Parser *parser, const Node *target, bool sets) {
  if (parser->machine->failed) return;
  if (target->kind == NODE_NAME) parser_mention(parser, target->value, sets);
  for (const Node *part = target->first; part; part = part->next)
    mention_target(parser, part, target->kind == NODE_TUPLE);
}

static Node *parse_if(Parser *parser) {
  Node *node = node_new(parser, NODE_IF, NONE, NULL);
  parser->scope.branches++;
  do {
    node_add(parser, node, parse_tuple(parser, parse_expression));
    node_add(parser, node, parse_block(parser, "elif else endif"));
  } while (parser_accept(parser, "elif"));
  if (parser_accept(parser, "else")) node_add(parser, node, parse_block(parser, "endif"));
  parser->scope.branches--;
  parser_expect(parser, "endif");
  return node;
}

static Node *parse_for(Parser *parser) {
  Node *node = node_new(parser, NODE_FOR, NONE, parse_tuple(parser, parse_target));
  parser_expect(parser, "in");
  node_add(parser, node, parse_tuple(parser, parse_disjunction));
  const ParsedScope outer = open_scope(parser, true);
  const bool has_condition = parser_accept(parser, "if");
  node->value = value_boolean(has_condition);
  node_add(parser, node,
           has_condition ? parse_expression(parser) : node_new(parser, NODE_CONSTANT, NONE, NULL));
  parser_accept(parser, "recursive");  // only the call of `loop` is refused
  open_scope(parser, true);            // the condition's names are not the body's
  node_add(parser, node, finish_scope(parser, outer, "else endfor"));
  if (parser_accept(parser, "else")) return node_add(parser, node, parse_scope(parser, "endfor"));
  parser_expect(parser, "endfor");
  return node;
}

// A block's output, through any filters that stand before it.
static Node *parse_capture(Parser *parser, bool has_filters, const char *ending) {
  Node *capture = node_new(parser, NODE_CAPTURE, NONE, NULL);
  Node *value = has_filters ? parse_filters(parser, capture) : capture;
  node_add(parser, capture, parse_scope(parser, ending));
  return value;
}

static Node *parse_set(Parser *parser) {
  Node *target = parse_tuple(parser, parse_target);
  Node *value = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                           : parse_capture(parser, parser_accept(parser, "|"), "endset");
  mention_target(parser, target, true);
  return node_add(parser, node_new(parser, NODE_SET, NONE, target), value);
}

static Node *parse_with(Parser *parser) {
  Node *targets = node_new(parser, NODE_TUPLE, NONE, NULL),
       *values = node_new(parser, NODE_TUPLE, NONE, NULL);
  for (bool more = !parser_sees(parser, "%}"); more; more = parser_accept(parser, ",")) {
    node_add(parser, targets, parse_tuple(parser, parse_target));
    parser_expect(parser, "=");
    node_add(parser, values, parse_expression(parser));
  }
  Node *node = node_add(parser, node_new(parser, NODE_WITH, NONE, targets), values);
  return node_add(parser, node, parse_scope(parser, "endwith"));
}

// A macro with any parameters that come next. Its scope is open.
static Node *parse_parameters(Parser *parser) {
  Node *macro = node_new(parser, NODE_MACRO, NONE, NULL);
  if (!parser_accept(parser, "(")) return macro;
  for (bool more = !parser_sees(parser, ")"); more; more = parser_accept(parser, ",")) {
    const Value name = parser_expect_name(parser);
    parser_mention(parser, name, true);
    node_add(
        parser, macro,
        node_new(parser, NODE_KEYWORD, name, parser_accept(parser, "=") ? parse_expression(parser) : NULL));
  }
  parser_expect(parser, ")");
  return macro;
}

static Node *finish_macro(Parser *parser, Node *macro, ParsedScope outer, const char *ending) {
  const int outer_extras = parser->extras;
  parser->extras = 0;
  node_add(parser, macro, finish_scope(parser, outer, ending));
  macro->value = value_integer(parser->extras);
  parser->extras |= outer_extras;
  parser_expect(parser, ending);
  return macro;
}

static Node *parse_macro(Parser *parser) {
  Node *name = node_new(parser, NODE_NAME, parser_expect_name(parser), NULL);
  mention_target(parser, name, true);
  const ParsedScope outer = open_scope(parser, false);
  Node *macro = finish_macro(parser, parse_parameters(parser), outer, "endmacro");
  return node_add(parser, node_new(parser, NODE_SET, NONE, name), macro);
}

// The block becomes a macro, which the call gets as `caller`.
static Node *parse_call(Parser *parser) {
  const ParsedScope outer = open_scope(parser, false), inner = parser->scope;
  Node *macro = parse_parameters(parser);
  parser->scope = outer;
  Node *call = parse_expression(parser);
  if (call->kind != NODE_CALL) parser_fail(parser, "a call");
  parser->scope = inner;
  node_add(
      parser, call,
      node_new(parser, NODE_KEYWORD, value_text("caller"), finish_macro(parser, macro, outer, "endcall")));
  return node_new(parser, NODE_PRINT, NONE, call);
}

// Passes over a statement that is refused if it runs.
static Node *parse_unknown(Parser *parser, const char *ending) {
  Node *node = node_new(parser, NODE_UNKNOWN, parser->next.constant, NULL);
  while (parser->next.kind != LEXEME_END && !parser_sees(parser, "%}")) parser_advance(parser);
  if (ending) parse_scope(parser, ending);
  if (ending && parser->next.kind == LEXEME_NAME) parser_advance(parser);
  return node;
}

// Stops before the last %}.
static Node *parse_statement(Parser *parser) {
  if (parser_accept(parser, "if")) return parse_if(parser);
  if (parser_accept(parser, "for")) return parse_for(parser);
  if (parser_accept(parser, "set")) return parse_set(parser);
  if (parser_accept(parser, "with")) return parse_with(parser);
  if (parser_accept(parser, "macro")) return parse_macro(parser);
  if (parser_accept(parser, "call")) return parse_call(parser);
  if (parser_accept(parser, "filter"))
    return node_new(parser, NODE_PRINT, NONE, parse_capture(parser, true, "endfilter"));
  // transformers marks what the assistant wrote with it.
  if (parser_accept(parser, "generation")) return parse_scope(parser, "endgeneration");
  if (parser->scope.in_loop && parser_accept(parser, "break"))
    return node_new(parser, NODE_BREAK, NONE, NULL);
  if (parser->scope.in_loop && parser_accept(parser, "continue"))
    return node_new(parser, NODE_CONTINUE, NONE, NULL);
  if (parser_sees(parser, "include import from extends print")) return parse_unknown(parser, NULL);
  if (parser_sees(parser, "block")) return parse_unknown(parser, "endblock");
  if (parser_sees(parser, "autoescape")) return parse_unknown(parser, "endautoescape");
  if (parser->next.kind != LEXEME_NAME) parser_fail(parser, "a statement");
  machine_fail(parser->machine, ERROR_FILE, "'%s' is out of place", string_excerpt(parser->next.text).text);
  return parser->spare;
}

Node *parse_template(Parser *parser) { return finish_scope(parser, open_scope(parser, false), ""); }
