// /v1/embeddings: its body and its answer. Each input is a prompt with one choice.
#include "tools/common/embedding_json.h"
#include "tools/server/openai/openai.h"

static bool read_encoding(Job *job, JsonSpan value) {
  job->as_base64 = value_is(value, "\"base64\"");
  return !value.at || job->as_base64 || value_is(value, "\"float\"") ||
         BAD_INPUT(&job->problem, "encoding_format", "encoding_format must be float or base64");
}

static bool read_pooling(Job *job, JsonSpan value) {
  if (value_is(value, "\"mean\"")) return job_set(job, "pooling", "mean", NULL);
  if (value_is(value, "\"last\"")) return job_set(job, "pooling", "last", NULL);
  return !value.at || BAD_INPUT(&job->problem, "pooling", "pooling must be mean or last");
}

// vLLM has two names for it.
static bool read_normalize(Job *job, const Members *fields, const char *param) {
  bool normalizes = false;
  return !field_value(fields, param).at || (read_flag(&normalizes, fields, param, &job->problem) &&
                                            job_set(job, "normalize", normalizes ? "on" : "off", NULL));
}

static bool check_inputs(Job *job, int dimensions, const Service *service) {
  enum { BASE64_BYTES = 5, NUMBER_BYTES = 12 };  // of one value, on the low side
  for (size_t i = 0; i < job->prompt_count; i++) {
    if (job->prompts[i].count == 0) return BAD_INPUT(&job->problem, "input", "input %zu is empty", i);
  }
  return job_check_output(job, service,
                          job->prompt_count * dimensions * (job->as_base64 ? BASE64_BYTES : NUMBER_BYTES));
}

bool read_embeddings(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  const int width = (int)minf_model_get(service->model, "width");
  int dimensions = width;
  job->embeds = true;
  job->n = 1;
  return check_model(field_value(fields, "model"), service, problem) &&
         check_embedding_fields(fields, problem) &&
         read_encoding(job, field_value(fields, "encoding_format")) &&
         read_pooling(job, field_value(fields, "pooling")) && read_normalize(job, fields, "normalize") &&
         read_normalize(job, fields, "use_activation") &&
         read_integer(&dimensions, fields, "dimensions", 1, width, problem) &&
         job_set_integer(job, "dimensions", dimensions) &&
         (!field_value(fields, "cache_salt").at || job_set(job, "private", "on", NULL)) &&
         read_special_tokens(job, fields, "add_special_tokens") &&
         read_prompts(job, fields, "input", service) && check_inputs(job, dimensions, service);
}

void answer_embedding(Job *job, Choice *choice) {
  TextBuffer *json = &choice->json;
  json_begin(json, NULL, '{');
  json_put_string(json, "object", "embedding");
  json_put_integer(json, "index", choice - job->choices);
  emit_embedding(json, choice->request, false, job->as_base64);
  json_end(json, '}');
  is_whole(json, &job->problem);
}

void answer_embeddings_end(Job *job, const Service *service) {
  TextBuffer *json = &job->output;
  json_begin(json, NULL, '{');
  json_put_string(json, "object", "list");
  json_put_string(json, "model", service->name);
  json_begin(json, "data", '[');
  for (size_t i = 0; i < job->prompt_count; i++)
    json_put_raw(json, NULL, job->choices[i].json.bytes, job->choices[i].json.length);
  json_end(json, ']');
  json_begin(json, "usage", '{');
  json_put_integer(json, "prompt_tokens", (int64_t)job->prompt_tokens);
  json_put_integer(json, "total_tokens", (int64_t)job->prompt_tokens);
  buffer_put(json, "}}");
  is_whole(json, &job->problem);
}
