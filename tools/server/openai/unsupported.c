// The fields of OpenAI's, vLLM's and llama.cpp's requests that would change an answer, and are not
// implemented.
#include "tools/server/openai/openai.h"

// It is refused unless it has one of the values that ask for nothing.
typedef struct {
  const char *name, *harmless[4];
} Unsupported;

// Fields that act only beside one of these, such as mirostat_tau and length_penalty, need no row.
static const Unsupported in_completions[] = {
    // Older forms of tools, other media and reasoning.
    {"functions", {"[]"}},
    {"function_call", {"\"none\"", "\"auto\""}},
    {"web_search_options", {0}},
    {"documents", {"[]"}},
    {"modalities", {"[\"text\"]"}},
    {"audio", {0}},
    {"image_data", {"[]"}},
    {"prompt_embeds", {0}},
    {"suffix", {"\"\""}},
    {"chat_template", {0}},
    {"verbosity", {"\"medium\""}},
    {"reasoning_effort", {"\"none\""}},
    {"reasoning_format", {"\"none\"", "\"auto\"", "\"deepseek\""}},
    {"reasoning_budget", {"-1"}},
    {"thinking_budget_tokens", {"-1"}},
    {"thinking_token_budget", {"-1"}},
    // Constraints.
    {"grammar", {"\"\""}},
    {"structural_tag", {0}},
    {"guided_whitespace_pattern", {0}},
    {"guided_grammar", {0}},
    {"bad_words", {"[]"}},
    {"no_repeat_ngram_size", {"0"}},
    {"repetition_detection", {"{}"}},
    {"n_indent", {"0"}},
    {"t_max_predict_ms", {"0", "-1"}},
    // Samplers.
    {"use_beam_search", {"false"}},
    {"num_beams", {"1"}},
    {"typical_p", {"1"}},
    {"tfs_z", {"1"}},
    {"top_a", {"0"}},
    {"top_n_sigma", {"0", "-1"}},
    {"min_keep", {"0", "1"}},
    {"mirostat", {"0"}},
    {"dynatemp_range", {"0"}},
    {"dry_multiplier", {"0"}},
    {"xtc_probability", {"0"}},
    {"adaptive_target", {"-1"}},
    {"samplers",
     {"[\"dry\",\"top_k\",\"typ_p\",\"top_p\",\"min_p\",\"xtc\",\"temperature\"]",
      "[\"penalties\",\"dry\",\"top_n_sigma\",\"top_k\",\"typ_p\",\"top_p\",\"min_p\",\"xtc\","
      "\"temperature\"]"}},
    {"logits_processors", {"[]"}},
    {"watermarking", {"false"}},
    {"lora", {"[]"}},
    {"vllm_xargs", {"{}"}},
    {"kv_transfer_params", {"{}"}},
    // Other forms of an answer.
    {"prompt_logprobs", {0}},
    {"logprob_token_ids", {"[]"}},
    {"n_probs", {"0"}},
    {"post_sampling_probs", {"false"}},
    {"return_prompt_text", {"false"}},
    {"response_fields", {"[]"}},
    {0},
};

static const Unsupported in_embeddings[] = {{"truncate_prompt_tokens", {0}},
                                            {"messages", {0}},
                                            {"embed_dtype", {"\"float32\""}},
                                            {"endianness", {"\"little\"", "\"native\""}},
                                            {"embd_normalize", {0}},
                                            {"stream", {"false"}},
                                            {0}};

static const Unsupported outside_chats[] = {{"tools", {"[]"}},
                                            {"tool_choice", {"\"none\"", "\"auto\""}},
                                            {"reasoning_format", {"\"none\"", "\"auto\""}},
                                            {"include_reasoning", {"true"}},
                                            {0}};

static const Unsupported in_responses[] = {
    // State on the server.
    {"previous_response_id", {0}},
    {"conversation", {0}},
    {"prompt", {0}},
    {"background", {"false"}},
    {"context_management", {"[]"}},
    {"truncation", {"\"disabled\""}},
    // What a response has no place for.
    {"top_logprobs", {"0"}},
    {"n", {"1"}},
    {"n_cmpl", {"1"}},
    {"return_token_ids", {"false"}},
    {0},
};

static const Unsupported in_tokenize[] = {
    {"return_token_strs", {"false"}}, {"with_pieces", {"false"}}, {"parse_special", {"true"}}, {0}};

bool refuse_field(const char *name, const char *remedy, Problem *problem) {
  problem_set(problem, 400, name, "unsupported_parameter", "%s is not supported%s", name, remedy);
  return false;
}

static bool check_fields(const Unsupported *row, const Members *fields, Problem *problem) {
  for (; row->name; row++) {
    const JsonSpan value = field_value(fields, row->name);
    bool is_harmless = !value.at;
    for (const char *const *json = row->harmless; *json && !is_harmless; json++)
      is_harmless = value_is(value, *json);
    if (!is_harmless) return refuse_field(row->name, "; leave it out", problem);
  }
  return true;
}

bool check_completion_fields(const Members *fields, Problem *problem) {
  return check_fields(in_completions, fields, problem);
}

bool check_embedding_fields(const Members *fields, Problem *problem) {
  return check_fields(in_embeddings, fields, problem);
}

bool check_chat_only_fields(const Members *fields, Problem *problem) {
  return check_fields(outside_chats, fields, problem);
}

bool check_response_fields(const Members *fields, Problem *problem) {
  return check_fields(in_responses, fields, problem);
}

bool check_tokenize_fields(const Members *fields, Problem *problem) {
  return check_fields(in_tokenize, fields, problem);
}
