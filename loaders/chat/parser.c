#include "loaders/chat/parser.h"

#include "engine/base/utf8.h"
#include "loaders/chat/strings.h"

Lexeme parser_advance(Parser *parser) {
  const Lexeme taken = parser->next;
  parser->next = lexer_next(&parser->lexer);
  return taken;
}

bool parser_sees(const Parser *parser, const char *words) {
  return !parser->machine->failed && (parser->next.kind == LEXEME_NAME || parser->next.kind == LEXEME_MARK) &&
         word_index(words, parser->next.text) >= 0;
}

bool parser_accept(Parser *parser, const char *words) {
  const bool seen = parser_sees(parser, words);
  if (seen) parser_advance(parser);
  return seen;
}

void parser_fail(Parser *parser, const char *expected) {
  if (parser->next.kind == LEXEME_END)
    machine_fail(parser->machine, ERROR_FILE, "the template ends before %s", expected);
  machine_fail(parser->machine, ERROR_FILE, "expected %s, not '%s'", expected,
               string_excerpt(parser->next.text).text);
}

void parser_expect(Parser *parser, const char *word) {
  if (!parser_accept(parser, word)) parser_fail(parser, word);
}

Value parser_expect_name(Parser *parser) {
  if (parser->next.kind != LEXEME_NAME) parser_fail(parser, "a name");
  return value_string(parser_advance(parser).text);
}

bool parser_descend(Parser *parser) {
  if (++parser->depth > MAX_NESTING)
    machine_fail(parser->machine, ERROR_FILE, "the template is nested too deeply");
  return !parser->machine->failed;
}

void parser_mention(Parser *parser, Value name, bool sets) {
  if (value_find(parser->machine, parser->scope.names, name)) return;
  value_put(parser->machine, parser->scope.names, name, value_boolean(sets && !parser->scope.branches));
  const int extra = word_index(MACRO_EXTRA_NAMES, name.string);
  if (extra >= 0 && !sets) parser->extras |= 1 << extra;
}

Node *node_add(Parser *parser, Node *node, Node *child) {
  if (!child || parser->machine->failed) return node;
  *(node->last ? &node->last->next : &node->first) = child;
  node->last = child;
  return node;
}

Node *node_new(Parser *parser, NodeKind kind, Value value, Node *child) {
  Node *node = machine_allocate(parser->machine, sizeof *node);
  if (!node) return parser->spare;
  *node = (Node){.kind = kind, .line = child ? child->line : parser->machine->line, .value = value};
  return node_add(parser, node, child);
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
  parser_advance(&parser);
  const Node *root = parse_template(&parser);
  return machine->failed ? NULL : root;
}
