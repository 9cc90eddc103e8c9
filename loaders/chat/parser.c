// Jinja's grammar, by recursive descent. Filters, tests and methods are looked up only when they run, so an
// unknown one does no harm in a branch for tools.
#include "engine/base/utf8.h"
#include "loaders/chat/lexer.h"
#include "loaders/chat/strings.h"
#include "loaders/chat/syntax.h"

typedef struct {
  Machine *machine;
  Lexer lexer;
  Lexeme next;
  int depth, loops;
  Node *spare;  // stands for every node after a failure
} Parser;

static Lexeme advance(Parser *parser) {
  const Lexeme taken = parser->next;
  parser->next = lexer_next(&parser->lexer);
  return taken;
}

// Whether one of `words`, which spaces separate, comes next as a name or a mark.
static bool sees(const Parser *parser, const char *words) {
  if (parser->machine->failed || (parser->next.kind != LEXEME_NAME && parser->next.kind != LEXEME_MARK))
    return false;
  for (; *words; words += strspn(words, " ")) {
    const Text word = {words, strcspn(words, " ")};
    if (text_equal(word, (Text){parser->next.text.bytes, parser->next.text.length})) return true;
    words += word.length;
  }
  return false;
}

static bool accept(Parser *parser, const char *words) {
  const bool seen = sees(parser, words);
  if (seen) advance(parser);
  return seen;
}

static void fail_expecting(Parser *parser, const char *what) {
  if (parser->next.kind == LEXEME_END)
    machine_fail(parser->machine, ERROR_FILE, "the template ends before %s", what);
  machine_fail(parser->machine, ERROR_FILE, "expected %s, not '%s'", what,
               string_excerpt(parser->next.text).text);
}

static void expect(Parser *parser, const char *word) {
  if (!accept(parser, word)) fail_expecting(parser, word);
}

static Value expect_name(Parser *parser) {
  if (parser->next.kind != LEXEME_NAME) fail_expecting(parser, "a name");
  return value_string(advance(parser).text);
}

static void refuse_next(Parser *parser, const char *words, const char *what) {
  if (sees(parser, words)) machine_refuse(parser->machine, what, parser->next.text);
}

static void check_depth(Parser *parser, int depth) {
  if (depth > MAX_NESTING) machine_fail(parser->machine, ERROR_FILE, "the template is nested too deeply");
}

// The child is complete, so its height is final. That bounds the renderer's recursion.
static Node *add_child(Parser *parser, Node *node, Node *child) {
  if (!child || parser->machine->failed) return node;
  *(node->last ? &node->last->next : &node->first) = child;
  node->last = child;
  node->height = max_int(node->height, child->height + 1);
  check_depth(parser, node->height);
  return node;
}

static Node *new_node(Parser *parser, NodeKind kind, Value value, Node *child) {
  Node *node = machine_allocate(parser->machine, sizeof *node);
  if (!node) return parser->spare;
  *node = (Node){.kind = kind, .line = child ? child->line : parser->machine->line, .value = value};
  return add_child(parser, node, child);
}

static Node *constant(Parser *parser, Value value) { return new_node(parser, NODE_CONSTANT, value, NULL); }

static Node *parse_expression(Parser *parser);

// Items with commas between them, up to `closing`.
static Node *parse_items(Parser *parser, Node *node, const char *closing) {
  while (!parser->machine->failed && !sees(parser, closing)) {
    Node *item = parse_expression(parser);
    if (node->kind == NODE_DICT) {
      add_child(parser, node, item);
      expect(parser, ":");
      item = parse_expression(parser);
    } else if (node->kind != NODE_LIST && item->kind == NODE_NAME && accept(parser, "=")) {
      item = new_node(parser, NODE_KEYWORD, item->value, parse_expression(parser));
    }
    add_child(parser, node, item);
    if (!accept(parser, ",")) break;
  }
  expect(parser, closing);
  return node;
}

static Node *parse_arguments(Parser *parser, Node *node) {
  return accept(parser, "(") ? parse_items(parser, node, ")") : node;
}

// Strings that follow each other are one.
static Node *parse_constant(Parser *parser) {
  if (parser->next.constant.kind != VALUE_STRING) return constant(parser, advance(parser).constant);
  Builder joined = {0};
  while (parser->next.kind == LEXEME_CONSTANT && parser->next.constant.kind == VALUE_STRING) {
    builder_add(parser->machine, &joined, advance(parser).text);
  }
  return constant(parser, value_string(builder_string(&joined)));
}

static Node *parse_primary(Parser *parser) {
  if (parser->next.kind == LEXEME_CONSTANT) return parse_constant(parser);
  if (accept(parser, "true True")) return constant(parser, value_boolean(true));
  if (accept(parser, "false False")) return constant(parser, value_boolean(false));
  if (accept(parser, "none None")) return constant(parser, NONE);
  if (accept(parser, "[")) return parse_items(parser, new_node(parser, NODE_LIST, NONE, NULL), "]");
  if (accept(parser, "{")) return parse_items(parser, new_node(parser, NODE_DICT, NONE, NULL), "}");
  if (accept(parser, "(")) {
    Node *inner = parse_expression(parser);
    if (accept(parser, ",")) return parse_items(parser, new_node(parser, NODE_LIST, NONE, inner), ")");
    expect(parser, ")");
    return inner;
  }
  if (parser->next.kind != LEXEME_NAME) fail_expecting(parser, "a value");
  const Value name = expect_name(parser);
  return parse_arguments(parser, new_node(parser, sees(parser, "(") ? NODE_FUNCTION : NODE_NAME, name, NULL));
}

static Node *parse_bound(Parser *parser) {
  return sees(parser, ": ]") ? constant(parser, NONE) : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *subject) {
  Node *node = new_node(parser, NODE_ITEM, NONE, subject);
  add_child(parser, node, sees(parser, ":") ? constant(parser, NONE) : parse_expression(parser));
  if (accept(parser, ":")) {
    node->kind = NODE_SLICE;
    add_child(parser, node, parse_bound(parser));
    add_child(parser, node, accept(parser, ":") ? parse_bound(parser) : constant(parser, NONE));
  }
  expect(parser, "]");
  return node;
}

static Node *parse_postfix(Parser *parser) {
  Node *node = parse_primary(parser);
  while (sees(parser, "[ .")) {
    if (string_is(advance(parser).text, "[")) {
      node = parse_subscript(parser, node);
      continue;
    }
    const Value name = parser->next.kind == LEXEME_CONSTANT ? advance(parser).constant : expect_name(parser);
    node = name.kind == VALUE_STRING && sees(parser, "(")
               ? parse_arguments(parser, new_node(parser, NODE_METHOD, name, node))
               : add_child(parser, new_node(parser, NODE_ITEM, NONE, node), constant(parser, name));
  }
  return node;
}

static Node *parse_filters(Parser *parser) {
  Node *node = accept(parser, "-")
                   ? new_node(parser, NODE_BINARY, value_text("-"), constant(parser, value_integer(0)))
                   : NULL;
  node = node ? add_child(parser, node, parse_postfix(parser)) : parse_postfix(parser);
  while (sees(parser, "| is")) {
    const NodeKind kind = advance(parser).kind == LEXEME_NAME ? NODE_TEST : NODE_FILTER;
    const bool negated = kind == NODE_TEST && accept(parser, "not");
    node = parse_arguments(parser, new_node(parser, kind, expect_name(parser), node));
    if (kind == NODE_TEST && parser->next.kind == LEXEME_CONSTANT)
      add_child(parser, node, parse_constant(parser));
    if (negated) node = new_node(parser, NODE_NOT, NONE, node);
  }
  return node;
}

// From the loosest binding to the tightest. A leading `not` binds just looser than the comparisons.
static const char *const OPERATORS[] = {"or", "and", "== != < <= > >= in not", "+ -", "~", "* / // % **"};
enum { COMPARISONS = 2 };

static Node *parse_operators(Parser *parser, size_t level) {
  if (level == COUNT_OF(OPERATORS)) return parse_filters(parser);
  int negations = 0;
  while (level == COMPARISONS && accept(parser, "not")) negations++;
  Node *node = parse_operators(parser, level + 1);
  while (sees(parser, OPERATORS[level])) {
    const bool negated = accept(parser, "not");
    if (negated && !sees(parser, "in")) fail_expecting(parser, "in");
    node = new_node(parser, NODE_BINARY, value_string(advance(parser).text), node);
    add_child(parser, node, parse_operators(parser, level + 1));
    negations += negated;
    if (level == COMPARISONS) refuse_next(parser, OPERATORS[level], "a chain of comparisons with");
  }
  while (negations--) node = new_node(parser, NODE_NOT, NONE, node);
  return node;
}

static Node *parse_expression(Parser *parser) {
  check_depth(parser, ++parser->depth);
  Node *node = parser->machine->failed ? parser->spare : parse_operators(parser, 0);
  while (accept(parser, "if")) {
    node = add_child(parser, new_node(parser, NODE_IF, NONE, parse_operators(parser, 0)), node);
    if (accept(parser, "else")) add_child(parser, node, parse_expression(parser));
  }
  parser->depth--;
  return node;
}

static Node *parse_block(Parser *parser, const char *endings);

static Node *parse_if(Parser *parser) {
  Node *node = new_node(parser, NODE_IF, NONE, NULL);
  do {
    add_child(parser, node, parse_operators(parser, 0));
    add_child(parser, node, parse_block(parser, "elif else endif"));
  } while (accept(parser, "elif"));
  if (accept(parser, "else")) add_child(parser, node, parse_block(parser, "endif"));
  expect(parser, "endif");
  return node;
}

static Node *parse_for(Parser *parser) {
  Node *node = new_node(parser, NODE_FOR, expect_name(parser), NULL);
  refuse_next(parser, ",", "a loop over several variables, with");
  expect(parser, "in");
  add_child(parser, node, parse_operators(parser, 0));
  refuse_next(parser, "if recursive", "a loop with");
  parser->loops++;
  add_child(parser, node, parse_block(parser, "else endfor"));
  parser->loops--;
  refuse_next(parser, "else", "a loop with");
  expect(parser, "endfor");
  return node;
}

static Node *parse_set(Parser *parser) {
  Value name = expect_name(parser);
  Node *owner = NULL;
  if (accept(parser, ".")) {
    owner = new_node(parser, NODE_NAME, name, NULL);
    name = expect_name(parser);
  }
  refuse_next(parser, ",", "setting several variables, with");
  if (sees(parser, "%} |")) machine_refuse(parser->machine, "the statement", string_of("set ... endset"));
  expect(parser, "=");
  return add_child(parser, new_node(parser, NODE_SET, name, parse_expression(parser)), owner);
}

// transformers marks what the assistant wrote with it. It is a scope, as a loop that runs once is.
static Node *parse_generation(Parser *parser) {
  Node *once = new_node(parser, NODE_LIST, NONE, constant(parser, NONE));
  Node *node =
      add_child(parser, new_node(parser, NODE_FOR, NONE, once), parse_block(parser, "endgeneration"));
  expect(parser, "endgeneration");
  return node;
}

// Stops before the last %}.
static Node *parse_statement(Parser *parser) {
  if (accept(parser, "if")) return parse_if(parser);
  if (accept(parser, "for")) return parse_for(parser);
  if (accept(parser, "set")) return parse_set(parser);
  if (accept(parser, "generation")) return parse_generation(parser);
  if (parser->loops && accept(parser, "break")) return new_node(parser, NODE_BREAK, NONE, NULL);
  if (parser->loops && accept(parser, "continue")) return new_node(parser, NODE_CONTINUE, NONE, NULL);
  if (sees(parser, "break continue elif else endif endfor endgeneration")) {
    machine_fail(parser->machine, ERROR_FILE, "'%s' is out of place", string_excerpt(parser->next.text).text);
  }
  if (parser->next.kind != LEXEME_NAME) fail_expecting(parser, "a statement");
  machine_refuse(parser->machine, "the statement", parser->next.text);
  return parser->spare;
}

// From the %} of a statement to before one of `endings`; without them, the whole template.
static Node *parse_block(Parser *parser, const char *endings) {
  check_depth(parser, ++parser->depth);
  if (*endings) expect(parser, "%}");
  Node *block = new_node(parser, NODE_BLOCK, NONE, NULL);
  while (!parser->machine->failed && parser->next.kind != LEXEME_END) {
    if (parser->next.kind == LEXEME_TEXT) {
      add_child(parser, block,
                new_node(parser, NODE_PRINT, NONE, constant(parser, advance(parser).constant)));
    } else if (accept(parser, "{{")) {
      add_child(parser, block, new_node(parser, NODE_PRINT, NONE, parse_expression(parser)));
      expect(parser, "}}");
    } else {
      expect(parser, "{%");
      if (sees(parser, endings)) break;
      add_child(parser, block, parse_statement(parser));
      expect(parser, "%}");
    }
  }
  parser->depth--;
  return block;
}

// Jinja reads every kind of line end as '\n', and drops one at the template's end.
static String copy_source(Machine *machine, Text source) {
  char *copy = machine_allocate(machine, source.length + 1);
  if (!copy) return string_of("");
  size_t length = 0;
  for (size_t at = 0; at < source.length; at++) {
    const char byte = source.bytes[at];
    if (byte == '\n' && at && source.bytes[at - 1] == '\r') continue;
    copy[length++] = (char)(byte == '\r' ? '\n' : byte);
  }
  if (length && copy[length - 1] == '\n') copy[--length] = '\0';
  return (String){copy, length, NULL};
}

const Node *syntax_parse(Machine *machine, Text source) {
  machine->line = 1;
  const size_t valid = utf8_valid_length(source.bytes, source.length);
  for (size_t at = 0; valid < source.length && at < valid; at++) machine->line += source.bytes[at] == '\n';
  if (valid < source.length) machine_fail(machine, ERROR_FILE, "not valid UTF-8 at byte offset %zu", valid);
  Node *spare = machine_allocate(machine, sizeof *spare);
  if (!spare) return NULL;
  Parser parser = {machine, .lexer = {.machine = machine, .source = copy_source(machine, source)},
                   .spare = spare};
  advance(&parser);
  const Node *root = parse_block(&parser, "");
  return machine->failed ? NULL : root;
}
