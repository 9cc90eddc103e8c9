// The schema as a document: places in it, and references between them.
#include "engine/grammar/schema/schema.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/schema/compiler.h"

// An object or a list keeps its parent as its user data.
static void link_parents(json_object *node, json_object *parent) {
  if (!is_a(node, json_type_object) && !is_a(node, json_type_array)) return;
  json_object_set_userdata(node, parent, NULL);
  EACH_MEMBER (entry, node) link_parents(value_of(entry), node);
  for (int i = 0; i < item_count(node); i++) link_parents(item_at(node, i), node);
}

static json_object *parent_of(json_object *node) {
  return is_a(node, json_type_object) || is_a(node, json_type_array) ? json_object_get_userdata(node) : NULL;
}

static void add_place(TextBuffer *place, json_object *node) {
  json_object *parent = parent_of(node);
  if (!parent) return;
  add_place(place, parent);
  EACH_MEMBER (entry, parent) {
    if (value_of(entry) == node) buffer_format(place, "/%s", key_of(entry));
  }
  for (int i = 0; i < item_count(parent); i++) {
    if (item_at(parent, i) == node) buffer_format(place, "/%d", i);
  }
}

void refuse(Compiler *compiler, ErrorKind kind, json_object *node, const char *format, ...) {
  if (budget_failed(compiler->budget)) return;
  char reason[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  TextBuffer place = {0};
  add_place(&place, node);
  budget_fail(compiler->budget, kind, "%s%s%s%s", place.length ? "at " : "",
              place.length ? json_excerpt(place.bytes).text : "", place.length ? ": " : "", reason);
  buffer_free(&place);
}

json_object *recall(Compiler *compiler, const char *description) {
  return budget_spend(compiler->budget, strlen(description)) ? member(compiler->known, description) : NULL;
}

void remember(Compiler *compiler, const char *description, int64_t value) {
  json_object *number = budget_spend(compiler->budget, 100) ? json_object_new_int64(value) : NULL;
  if (number && json_object_object_add(compiler->known, description, number) == 0) return;
  json_object_put(number);
  budget_fail(compiler->budget, ERROR_MEMORY, "out of memory");
}

static bool is_draft_up_to(json_object *root, char last) {
  json_object *draft = member(root, "$schema");
  const char *name = is_a(draft, json_type_string) ? strstr(json_object_get_string(draft), "draft-0") : NULL;
  return name && name[strlen("draft-0")] <= last;
}

// The address that makes a schema a document of its own, or NULL.
static const char *address_of(const Compiler *compiler, json_object *node) {
  json_object *id = member(node, compiler->id_keyword);
  budget_spend(compiler->budget, 10 + json_object_get_string_len(id));
  const char *address = is_a(id, json_type_string) ? json_object_get_string(id) : "";
  return *address && *address != '#' ? address : NULL;
}

// In place: a URI's %XX.
static void decode_fragment(char *out) {
  for (const char *in = out; (*out = *in); in++, out++) {
    if (*in != '%' || !isxdigit((unsigned char)in[1]) || !isxdigit((unsigned char)in[2])) continue;
    *out = (char)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
    in += 2;
  }
}

json_object *follow_reference(Compiler *compiler, json_object *node) {
  const char *reference = json_object_get_string(member(node, "$ref"));
  json_object *document = node, *target = NULL;
  while (parent_of(document) && !address_of(compiler, document)) document = parent_of(document);
  const char *address = address_of(compiler, document);
  const size_t length = strcspn(reference, "#");
  const bool is_local =
      length == 0 || (address && strcspn(address, "#") == length && strncmp(address, reference, length) == 0);
  char *pointer = budget_allocate(compiler->budget, strlen(reference) + 1, 1);
  if (!pointer) return NULL;
  if (reference[length]) memcpy(pointer, reference + length + 1, strlen(reference + length));
  decode_fragment(pointer);
  if (!is_local || (*pointer && *pointer != '/')) {
    refuse(compiler, ERROR_UNSUPPORTED, node, "$ref \"%s\" is not supported; use one such as #/$defs/name",
           json_excerpt(reference).text);
  } else if (json_pointer_get(document, pointer, &target) != 0 || !target) {
    refuse(compiler, ERROR_USAGE, node, "$ref \"%s\" names no schema", json_excerpt(reference).text);
  }
  return target;
}

Expression schema_compile_parsed(Expressions *all, json_object *schema, json_object *also) {
  link_parents(schema, NULL);
  Compiler compiler = {.all = all,
                       .budget = all->budget,
                       .id_keyword = is_draft_up_to(schema, '4') ? "id" : "$id",
                       .ref_hides_siblings = is_draft_up_to(schema, '7'),
                       .known = json_object_new_object(),
                       .names = json_object_new_object()};
  if (!compiler.known || !compiler.names) budget_fail(all->budget, ERROR_MEMORY, "out of memory");
  Term terms[] = {{TERM_MATCHES, schema, NULL}, {TERM_MATCHES, also, NULL}};
  const Expression start = compile_value(&compiler, (Terms){terms, also ? 2 : 1});
  if (start == NOTHING && compiler.impossible_key)
    budget_fail(all->budget, ERROR_USAGE, "nothing satisfies it: no value fits the required property \"%s\"",
                json_excerpt(compiler.impossible_key).text);
  json_object_put(compiler.known);
  json_object_put(compiler.names);
  return start;
}

Expression schema_compile(Expressions *all, const char *source, size_t length) {
  Json json;
  if (!json_parse(&json, "the schema", source, length, &all->budget->error)) {
    if (all->budget->error.kind == ERROR_FILE) all->budget->error.kind = ERROR_USAGE;
    return NOTHING;
  }
  const Expression start = schema_compile_parsed(all, json.value, NULL);
  json_close(&json);
  return start;
}
