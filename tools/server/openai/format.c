// Reads what a reply must look like: OpenAI's response_format, and the fields of vLLM and llama.cpp for it.
// The library compiles a schema as its option is set, which is here, on a reader's thread.
#include <string.h>

#include "tools/server/openai/openai.h"

typedef enum { AS_SCHEMA, AS_REGEX, AS_CHOICES } Form;

typedef struct {
  Job *job;
  const char *param;  // that has set a format, or NULL
} FormatReader;

// A string stands for its characters, and a schema may also stand for itself.
static bool set_text(Job *job, const char *option, JsonSpan value, bool takes_json, const char *param) {
  job->problem.format_option = option;
  job->problem.format_param = param;
  TextBuffer text = {0};
  if (takes_json && value_kind(value) != '"') {
    buffer_add(&text, value.at, (size_t)(value.end - value.at));
  } else {
    read_c_string(&text, value, param, &job->problem);
  }
  if (!job->problem.status && is_whole(&text, &job->problem)) job_set(job, option, text.bytes, param);
  buffer_free(&text);
  return !job->problem.status;
}

static bool set_format(FormatReader *reader, Form form, JsonSpan value, const char *param) {
  Job *job = reader->job;
  if (!value.at) return true;
  if (reader->param)
    return BAD_INPUT(&job->problem, param, "%s: a reply has one format, and %s gives one already", param,
                     reader->param);
  reader->param = param;
  if (form != AS_CHOICES)
    return set_text(job, form == AS_SCHEMA ? "json-schema" : "regex", value, form == AS_SCHEMA, param);
  if (value_kind(value) != '[' || count_items(value) == 0)
    return BAD_INPUT(&job->problem, param, "%s: expected a list of one or more strings", param);
  for (JsonSpan item; next_item(&value, NULL, &item);) {
    if (!set_text(job, "choice", item, false, param)) return false;
  }
  return true;
}

static bool set_any_object(FormatReader *reader, const char *param) {
  return set_format(reader, AS_SCHEMA, literal_span("{\"type\": \"object\"}"), param);
}

// The schema holds whatever "strict" says. llama.cpp and the Responses API put it beside the type.
static bool read_response_format(FormatReader *reader, JsonSpan value, const char *param) {
  Problem *problem = &reader->job->problem;
  Members format, wrapper;
  if (!read_object(&format, value, param, problem)) return false;
  const JsonSpan type = field_value(&format, "type");
  if (format.count == 0 || value_is(type, "\"text\"")) return true;
  if (!read_object(&wrapper, field_value(&format, "json_schema"), param, problem)) return false;
  const JsonSpan schema = field_value(wrapper.count ? &wrapper : &format, "schema");
  const bool wants_object = value_is(type, "\"json_object\"");
  if (!wants_object && !value_is(type, "\"json_schema\""))
    return BAD_INPUT(problem, param, "%s: the type must be text, json_object or json_schema", param);
  if (schema.at) return set_format(reader, AS_SCHEMA, schema, param);
  return wants_object ? set_any_object(reader, param)
                      : BAD_INPUT(problem, param, "%s: json_schema needs its field schema", param);
}

static bool read_structured_outputs(FormatReader *reader, JsonSpan value) {
  static const char *const names[] = {[AS_SCHEMA] = "json", [AS_REGEX] = "regex", [AS_CHOICES] = "choice"};
  const char *const param = "structured_outputs";
  Problem *problem = &reader->job->problem;
  Members fields;
  if (!read_object(&fields, value, param, problem)) return false;
  for (size_t i = 0; i < fields.count && !problem->status; i++) {
    const char *name = fields.members[i].name;
    const JsonSpan field = fields.members[i].value;
    Form form = AS_SCHEMA;
    while (form < COUNT_OF(names) && strcmp(name, names[form]) != 0) form++;
    if (form < COUNT_OF(names)) {
      set_format(reader, form, field, param);
    } else if (strcmp(name, "json_object") == 0 && value_kind(field) == 't') {
      set_any_object(reader, param);
    } else if (field.at && value_kind(field) != 'f') {
      problem_set(problem, 400, param, "unsupported_parameter",
                  "%s.%s is not supported; give one of json, json_object, regex and choice", param, name);
    }
  }
  return !problem->status;
}

bool read_format(Job *job, const Members *fields) {
  static const struct {
    const char *param;
    Form form;
  } aliases[] = {{"json_schema", AS_SCHEMA},
                 {"guided_json", AS_SCHEMA},
                 {"guided_regex", AS_REGEX},
                 {"guided_choice", AS_CHOICES}};
  FormatReader reader = {.job = job};
  for (size_t i = 0; i < COUNT_OF(aliases); i++) {
    if (!set_format(&reader, aliases[i].form, field_value(fields, aliases[i].param), aliases[i].param))
      return false;
  }
  return read_response_format(&reader, field_value(fields, "response_format"), "response_format") &&
         read_structured_outputs(&reader, field_value(fields, "structured_outputs"));
}

bool read_text_format(Job *job, JsonSpan value) {
  return read_response_format(&(FormatReader){job, job->problem.format_param}, value, "text.format");
}
