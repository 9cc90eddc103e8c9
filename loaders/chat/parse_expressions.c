#include "loaders/chat/parser.h"
#include "loaders/chat/strings.h"

static Node *constant(Parser *parser, Value value) { return node_new(parser, NODE_CONSTANT, value, NULL); }

static Node *parse_argument(Parser *parser) {
  if (parser_sees(parser, "* **")) {
    const Value stars = parser_advance(parser).constant;
    return node_new(parser, NODE_SPREAD, stars, parse_expression(parser));
  }
  Parser ahead = *parser;
  const int line = parser->machine->line;
  if (parser->next.kind == LEXEME_NAME) parser_advance(&ahead);
  parser->machine->line = line;
  if (parser->next.kind != LEXEME_NAME || !parser_sees(&ahead, "=")) return parse_expression(parser);
  const Value name = parser_expect_name(parser);
  parser_advance(parser);
  return node_new(parser, NODE_KEYWORD, name, parse_expression(parser));
}

// Items with commas between them, up to `closing`.
static Node *parse_items(Parser *parser, Node *node, Node *(*parse_item)(Parser *), const char *closing) {
  while (!parser->machine->failed && !parser_sees(parser, closing)) {
    node_add(parser, node, parse_item(parser));
    if (node->kind == NODE_DICT) {
      parser_expect(parser, ":");
      node_add(parser, node, parse_item(parser));
    }
    if (!parser_accept(parser, ",")) break;
  }
  parser_expect(parser, closing);
  return node;
}

static Node *parse_arguments(Parser *parser, Node *node) {
  return parser_accept(parser, "(") ? parse_items(parser, node, parse_argument, ")") : node;
}

Node *parse_tuple(Parser *parser, Node *(*parse_item)(Parser *)) {
  Node *first = parse_item(parser);
  if (!parser_sees(parser, ",")) return first;
  Node *tuple = node_new(parser, NODE_TUPLE, NONE, first);
  while (parser_accept(parser, ",") && !parser_sees(parser, ") }} %} in ="))
    node_add(parser, tuple, parse_item(parser));
  return tuple;
}

// Strings that follow each other are one.
static Node *parse_constant(Parser *parser) {
  if (parser->next.constant.kind != VALUE_STRING) return constant(parser, parser_advance(parser).constant);
  Builder joined = {0};
  Node *unknown = NULL;
  while (parser->next.kind >= LEXEME_CONSTANT && parser->next.constant.kind == VALUE_STRING) {
    if (parser->next.kind == LEXEME_UNKNOWN)
      unknown = node_new(parser, NODE_UNKNOWN, parser->next.constant, NULL);
    builder_add(parser->machine, &joined, parser_advance(parser).text);
  }
  return unknown ? unknown : constant(parser, value_string(builder_string(&joined)));
}

static Node *parse_primary(Parser *parser) {
  if (parser->next.kind >= LEXEME_CONSTANT) return parse_constant(parser);
  if (parser_accept(parser, "true True")) return constant(parser, value_boolean(true));
  if (parser_accept(parser, "false False")) return constant(parser, value_boolean(false));
  if (parser_accept(parser, "none None")) return constant(parser, NONE);
  if (parser_accept(parser, "["))
    return parse_items(parser, node_new(parser, NODE_LIST, NONE, NULL), parse_expression, "]");
  if (parser_accept(parser, "{"))
    return parse_items(parser, node_new(parser, NODE_DICT, NONE, NULL), parse_expression, "}");
  if (parser_accept(parser, "(")) {
    Node *inner = parser_sees(parser, ")") ? node_new(parser, NODE_TUPLE, NONE, NULL)
                                           : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
  }
  if (parser->next.kind != LEXEME_NAME) parser_fail(parser, "a value");
  const Value name = parser_expect_name(parser);
  parser_mention(parser, name, false);
  return node_new(parser, NODE_NAME, name, NULL);
}

static Node *parse_bound(Parser *parser) {
  return parser_sees(parser, ": ]") ? constant(parser, NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject) {
  Node *node = node_new(parser, NODE_ITEM, NONE, subject);
  node_add(parser, node,
           parser_sees(parser, ":") ? constant(parser, NONE) : parse_tuple(parser, parse_expression));
  if (parser_accept(parser, ":")) {
    node->kind = NODE_SLICE;
    node_add(parser, node, parse_bound(parser));
    node_add(parser, node, parser_accept(parser, ":") ? parse_bound(parser) : constant(parser, NONE));
  }
  parser_expect(parser, "]");
  return node;
}

static Node *parse_postfix(Parser *parser) {
  Node *node = parse_primary(parser);
  while (parser_sees(parser, "( [ .")) {
    if (parser_accept(parser, "[")) {
      node = parse_subscript(parser, node);
    } else if (!parser_accept(parser, ".")) {
      node = parse_arguments(parser, node_new(parser, NODE_CALL, NONE, node));
    } else if (parser->next.constant.kind == VALUE_INTEGER) {
      node = node_new(parser, NODE_ITEM, NONE, node);
      node_add(parser, node, parse_constant(parser));
    } else {
      node = node_new(parser, NODE_ATTRIBUTE, parser_expect_name(parser), node);
    }
  }
  return node;
}

static Node *parse_signed(Parser *parser) {
  int signs = 0, sign = 1;
  for (; parser_sees(parser, "- +"); signs++)
    sign = string_is(parser_advance(parser).text, "-") ? -sign : sign;
  Node *node = parse_postfix(parser);
  return signs ? node_new(parser, NODE_SIGN, value_integer(sign), node) : node;
}

Node *parse_filters(Parser *parser, Node *subject) {
  do {
    subject = parse_arguments(parser, node_new(parser, NODE_FILTER, parser_expect_name(parser), subject));
  } while (parser_accept(parser, "|"));
  return subject;
}

// One argument needs no brackets, as in `is divisibleby 3`.
static Node *parse_test(Parser *parser, Node *subject) {
  const bool negated = parser_accept(parser, "not");
  Node *node = node_new(parser, NODE_TEST, parser_expect_name(parser), subject);
  if (parser_sees(parser, "(")) {
    parse_arguments(parser, node);
  } else if (parser_sees(parser, "[ {") ||
             (parser->next.kind >= LEXEME_NAME && !parser_sees(parser, "and or if else"))) {
    node_add(parser, node, parse_postfix(parser));
  }
  return negated ? node_new(parser, NODE_NOT, NONE, node) : node;
}

static Node *parse_operand(Parser *parser) {
  Node *node = parse_signed(parser);
  while (parser_sees(parser, "| is"))
    node =
        parser_advance(parser).kind == LEXEME_NAME ? parse_test(parser, node) : parse_filters(parser, node);
  return node;
}

// From the loosest binding to the tightest. A leading `not` binds just looser than the comparisons.
static const char *const OPERATORS[] = {"or", "and", "== != < <= > >= in not", "+ -", "~", "* / // %", "**"};
enum { COMPARISONS = 2 };

static Node *parse_operators(Parser *parser, size_t level);

static Node *parse_comparison(Parser *parser) {
  int negations = 0;
  while (parser_accept(parser, "not")) negations++;
  Node *node = parse_operators(parser, COMPARISONS + 1);
  if (parser_sees(parser, OPERATORS[COMPARISONS])) node = node_new(parser, NODE_COMPARE, NONE, node);
  while (parser_sees(parser, OPERATORS[COMPARISONS])) {
    const Value symbol = parser_advance(parser).constant;
    if (string_is(symbol.string, "not")) parser_expect(parser, "in");
    node_add(parser, node, node_new(parser, NODE_RELATION, symbol, parse_operators(parser, COMPARISONS + 1)));
  }
  while (negations--) node = node_new(parser, NODE_NOT, NONE, node);
  return node;
}

static Node *parse_operators(Parser *parser, size_t level) {
  if (level == COUNT_OF(OPERATORS)) return parse_operand(parser);
  if (level == COMPARISONS) return parse_comparison(parser);
  Node *node = parse_operators(parser, level + 1);
  while (parser_sees(parser, OPERATORS[level])) {
    node = node_new(parser, NODE_BINARY, parser_advance(parser).constant, node);
    node_add(parser, node, parse_operators(parser, level + 1));
  }
  return node;
}

Node *parse_disjunction(Parser *parser) { return parse_operators(parser, 0); }

Node *parse_expression(Parser *parser) {
  Node *node = parser_descend(parser) ? parse_disjunction(parser) : parser->spare;
  while (parser_accept(parser, "if")) {
    node = node_add(parser, node_new(parser, NODE_IF, NONE, parse_disjunction(parser)), node);
    if (parser_accept(parser, "else")) node_add(parser, node, parse_expression(parser));
  }
  parser->depth--;
  return node;
}
