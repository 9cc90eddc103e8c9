// Reads a chat's body, as far as the tokens of its rendered messages.
#include "tools/server/openai/messages.h"
#include "tools/server/openai/openai.h"

static bool set_thinking(Job *job, const Members *fields) {
  bool thinks = false;
  return !field_value(fields, "enable_thinking").at ||
         (read_flag(&thinks, fields, "enable_thinking", &job->problem) &&
          job_set(job, "thinking", thinks ? "on" : "off", NULL));
}

// As in vLLM, the template's own variable outranks reasoning_effort, which can only be "none" here.
bool read_thinking(Job *job, const Members *fields) {
  const char *const param = "chat_template_kwargs";
  Members variables;
  if ((field_value(fields, "reasoning_effort").at && !job_set(job, "thinking", "off", NULL)) ||
      !set_thinking(job, fields) ||
      !read_object(&variables, field_value(fields, param), param, &job->problem) ||
      !set_thinking(job, &variables))
    return false;
  return variables.count == (field_value(&variables, "enable_thinking").at != NULL) ||
         BAD_INPUT(&job->problem, param, "%s takes only enable_thinking", param);
}

// llama.cpp, SGLang and vLLM each have a field for this. Reasoning before a format must be split off.
static bool read_reasoning_place(Job *job, const Members *fields) {
  const JsonSpan form = field_value(fields, "reasoning_format");
  const bool is_told =
      field_value(fields, "separate_reasoning").at || (form.at && !value_is(form, "\"auto\""));
  bool splits = !value_is(form, "\"none\""), is_included = true;
  if (!read_flag(&splits, fields, "separate_reasoning", &job->problem) ||
      !read_flag(&is_included, fields, "include_reasoning", &job->problem))
    return false;
  job->hides_reasoning = !is_included;
  if (!is_told && is_included && !job->problem.format_option) return true;  // as the command line has it
  return job_set(job, "split-reasoning", splits || !is_included ? "on" : "off", NULL);
}

static bool read_chat_end(Job *job, const Members *fields) {
  Problem *problem = &job->problem;
  bool continues = false, echoes = false;
  if (!read_flag(&continues, fields, "continue_final_message", problem)) return false;
  bool replies = !continues;
  if (!read_flag(&replies, fields, "add_generation_prompt", problem) ||
      !read_flag(&echoes, fields, "echo", problem))
    return false;
  if (replies && continues)
    return BAD_INPUT(problem, "continue_final_message",
                     "continue_final_message needs add_generation_prompt to be false");
  if (replies) return true;  // and there is no message of the same role to echo
  return (!echoes || refuse_field("echo", " in a chat; leave it out", problem)) &&
         job_set(job, "chat-end", continues ? "continue" : "closed", NULL);
}

// It would put a BOS token before the one that the template writes.
static bool check_no_special_tokens(Job *job, const Members *fields, const Service *service) {
  const char *const param = "add_special_tokens";
  bool adds = false;
  int32_t *ids = NULL;
  size_t count = 0;
  if (read_flag(&adds, fields, param, &job->problem) && adds)
    succeeded(&job->problem, param,
              minf_tokenize(service->tokenizer, job->options, "", 0, &ids, NULL, &count));
  minf_free(ids);
  if (count) refuse_field(param, " in a chat, whose template writes them; leave it out", &job->problem);
  return !job->problem.status;
}

bool read_chat(Job *job, const Members *fields, Service *service) {
  Problem *problem = &job->problem;
  bool logprobs = false;
  job->is_chat = true;
  job->max_tokens = service->context;
  if (!read_parameters(job, fields, service) || !read_flag(&logprobs, fields, "logprobs", problem))
    return false;
  const JsonSpan top = field_value(fields, "top_logprobs");
  if (!logprobs && top.at && !value_is(top, "0"))
    return BAD_INPUT(problem, "top_logprobs", "top_logprobs needs logprobs to be true");
  if ((logprobs && !ask_for_logprobs(job, fields, "top_logprobs")) || !read_thinking(job, fields) ||
      !read_chat_end(job, fields) || !check_no_special_tokens(job, fields, service) ||
      !read_reasoning_place(job, fields) || !read_tools(job, fields, service))
    return false;
  Transcript transcript = {0};
  add_items(&transcript, field_value(fields, "messages"), add_chat_message, "messages", problem);
  return render_transcript(job, &transcript, "messages", service);
}
