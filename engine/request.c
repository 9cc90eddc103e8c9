#include "engine/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/status.h"
#include "engine/base/memory.h"

// `noun` is "prompt" or "text".
static bool check_prompt(const minf_model *model, int context, const int32_t *prompt, size_t count,
                         const char *noun, Error *error) {
  if (count > (size_t)context) {
    char remedy[80] = "";
    if (context < model->config.context)
      snprintf(remedy, sizeof remedy, " or raise the context option, to at most %d", model->config.context);
    return FAIL(error, ERROR_INPUT, "the %s has %zu tokens, but the context holds %d; shorten it%s", noun,
                count, context, remedy);
  }
  for (size_t i = 0; i < count; i++) {
    if (prompt[i] < 0 || prompt[i] >= model->config.shape.vocabulary) {
      return FAIL(error, ERROR_INPUT,
                  "the %s holds token %d at position %zu, but the model's embedding has only ids 0 to %d; "
                  "leave that token out, or use the model's own tokenizer",
                  noun, prompt[i], i, model->config.shape.vocabulary - 1);
    }
  }
  return true;
}

// The last new token is never read back in, so it needs no place in the context.
static int count_new_tokens(const minf_options *options, int context, int prompt_count) {
  const int asked = option_int(options, OPTION_MAX_TOKENS), room = context - prompt_count + 1;
  if (asked <= room) return asked;
  notice(options_notices(options),
         "the context holds %d tokens and the prompt has %d, so at most %d of the %d new tokens follow",
         context, prompt_count, room, asked);
  return room;
}

// Settings that mean the same give the same bytes, so that a back end takes its greedy path for all of them.
static void read_draw(Sampling *sampling, const minf_options *options, int sampleable) {
  const float temperature = option_float(options, OPTION_TEMPERATURE),
              top_p = option_float(options, OPTION_TOP_P);
  const int top_k = option_int(options, OPTION_TOP_K);
  if (temperature < SAMPLING_MIN_TEMPERATURE || top_p * (float)sampleable < 1) return;
  sampling->seed = option_uint64(options, OPTION_SEED);
  sampling->temperature = temperature;
  sampling->top_p = top_p;
  sampling->min_p = option_float(options, OPTION_MIN_P);
  sampling->top_k = top_k < sampleable ? top_k : 0;
}

static void read_sampling(Sequence *sequence, const minf_model *model, const minf_options *options) {
  Sampling *sampling = &sequence->sampling;
  *sampling = (Sampling){.top_p = 1,
                         .repetition_penalty = option_float(options, OPTION_REPETITION_PENALTY),
                         .presence_penalty = option_float(options, OPTION_PRESENCE_PENALTY),
                         .frequency_penalty = option_float(options, OPTION_FREQUENCY_PENALTY)};
  if (sampling_penalizes(sampling)) sampling->first_generated = sequence->prompt_count;
  read_draw(sampling, options, model->plan.shape.sampleable);
}

static void read_scheduling(Sequence *sequence, const minf_options *options) {
  sequence->job_tokens = option_int(options, OPTION_JOB_TOKENS);
  sequence->is_private = option_is(options, OPTION_PRIVATE, "on");
}

static bool describe_sequence(Sequence *sequence, const minf_model *model, int context,
                              const minf_options *options, int count, Error *error) {
  const int score_from = option_int(options, OPTION_SCORE_FROM);
  if (score_from > count) {
    return FAIL(error, ERROR_INPUT, "score-from is %d, but the prompt has only %d tokens", score_from, count);
  }
  if (!model->tokenizer && *option_text(options, OPTION_STOP)) {
    return FAIL(error, ERROR_USAGE, "stop needs a tokenizer; " REMEDY_NO_TOKENIZER);
  }
  sequence->prompt_count = count;
  sequence->rows = count + count_new_tokens(options, context, count) - 1;
  sequence->first_result = score_from ? score_from : count;
  sequence->top_count = min_int(option_int(options, OPTION_TOP_LOGPROBS), model->config.shape.vocabulary);
  sequence->distributions = option_is(options, OPTION_DISTRIBUTIONS, "on");
  sequence->scored = score_from || sequence->top_count || sequence->distributions ||
                     option_is(options, OPTION_LOGPROBS, "on");
  read_scheduling(sequence, options);
  read_sampling(sequence, model, options);
  return true;
}

// The tokens that end the text are banned until it has min-tokens.
static bool read_token_rules(minf_request *request, const minf_model *model, const minf_options *options,
                             Error *error) {
  Sequence *sequence = &request->sequence;
  TokenList *endings = &request->endings;
  const int eos_count = option_is(options, OPTION_IGNORE_EOS, "on") ? 0 : model->config.tokens.eos_count;
  if (!token_list_read(endings, model, options, OPTION_STOP_TOKEN, eos_count, error)) return false;
  for (int i = 0; i < eos_count; i++) {
    const int32_t eos = model->config.tokens.eos[i];
    if (eos < request->vocabulary) endings->ids[endings->count++] = eos;
  }
  if (!token_list_read(&request->allowed, model, options, OPTION_ALLOW_TOKEN, 0, error) ||
      !biases_read(&sequence->biases, sequence, model, options, request->allowed, (TokenList){0}, error))
    return false;
  const int least =
      min_int(option_int(options, OPTION_MIN_TOKENS), sequence->rows + 1 - sequence->prompt_count);
  if (least == 0) return true;
  sequence->min_length = sequence->prompt_count + least;
  return biases_read(&sequence->early_biases, sequence, model, options, request->allowed, *endings, error);
}

static int all_results(const Sequence *sequence) { return sequence->rows + 1 - sequence->first_result; }

static bool allocate_scores(minf_request *request, Error *error) {
  const Sequence *sequence = &request->sequence;
  const size_t results = all_results(sequence);
  request->logprobs = allocate(results, sizeof(float), error);
  request->ranks = allocate(results, sizeof(int32_t), error);
  if (!request->logprobs || !request->ranks) return false;
  if (sequence->top_count) {
    request->top_ids = allocate(results, sequence->top_count * sizeof(int32_t), error);
    request->top_logprobs = allocate(results, sequence->top_count * sizeof(float), error);
    if (!request->top_ids || !request->top_logprobs) return false;
  }
  if (!sequence->distributions) return true;
  request->distributions = allocate_aligned(results, request->vocabulary * sizeof(float), error);
  return request->distributions != NULL;
}

static bool allocate_results(minf_request *request, const minf_model *model, const minf_options *options,
                             ReasoningStart start, Error *error) {
  Sequence *sequence = &request->sequence;
  sequence->tokens = allocate((size_t)sequence->rows + 1, sizeof(int32_t), error);
  sequence->pages = allocate(sequence_pages(sequence), sizeof(int32_t), error);
  if (!sequence->tokens || !sequence->pages || (sequence->scored && !allocate_scores(request, error)))
    return false;
  const int new_tokens = sequence->rows + 1 - sequence->prompt_count;
  if (!model->tokenizer || new_tokens == 0 || sequence->states) return true;
  request->skips_special = option_is(options, OPTION_SKIP_SPECIAL_TOKENS, "on");
  return reply_open(&request->reply, model->tokenizer, options, start, new_tokens, error);
}

static bool read_constraint(minf_request *request, Matchers *matchers, const minf_model *model,
                            const minf_options *options, ReasoningStart start, int drafts, Error *error) {
  Constraint *constraint = &request->constraint;
  if (!constraint_open(constraint, matchers, model, options, start, drafts, error)) return false;
  request->sequence.mask = constraint->mask;
  if (!constraint->mask) return true;
  return constraint_update(constraint, request->endings, request->sequence.biases, error) &&
         (!constraint->is_complete ||
          FAIL(error, ERROR_USAGE, "the reply's format allows only an empty text"));
}

minf_request *request_create(const minf_model *model, const RunnerConfig *config, Matchers *matchers,
                             const minf_options *options, const int32_t *prompt, size_t count, Error *error) {
  const int context = config->context;
  if (count == 0 && model->config.tokens.bos < 0) {
    error_set(error, ERROR_INPUT, "the prompt is empty, and the model names no BOS token to start from");
    return NULL;
  }
  if (count == 0) {
    prompt = &model->config.tokens.bos;
    count = 1;
  }
  minf_request *request = check_prompt(model, context, prompt, count, "prompt", error)
                              ? allocate(1, sizeof *request, error)
                              : NULL;
  if (!request) return NULL;
  request->vocabulary = model->config.shape.vocabulary;
  const ReasoningStart start = reasoning_after(model->tokenizer, options, prompt, count);
  if (!describe_sequence(&request->sequence, model, context, options, (int)count, error) ||
      !read_token_rules(request, model, options, error) ||
      !read_constraint(request, matchers, model, options, start, config->max_drafts, error) ||
      !allocate_results(request, model, options, start, error)) {
    request_destroy(request);
    return NULL;
  }
  memcpy(request->sequence.tokens, prompt, count * sizeof *prompt);
  request->sequence.token_count = (int)count;
  if (all_results(&request->sequence) == 0) request_finish(request, FINISH_LENGTH);
  return request;
}

minf_request *request_create_embedding(const minf_model *model, int context, const minf_options *options,
                                       const int32_t *ids, size_t count, Error *error) {
  if (count == 0) {
    error_set(error, ERROR_INPUT, "the text has no tokens, so there is nothing to embed");
    return NULL;
  }
  minf_request *request =
      check_prompt(model, context, ids, count, "text", error) ? allocate(1, sizeof *request, error) : NULL;
  if (!request) return NULL;
  Sequence *sequence = &request->sequence;
  sequence->prompt_count = sequence->token_count = sequence->rows = (int)count;
  read_scheduling(sequence, options);
  if (embedding_open(&request->embedding, model, options, sequence->rows, error)) {
    const Pooling pooling = request->embedding.pooling;
    sequence->states = pooling == POOLING_NONE ? STATES_EACH : STATES_SUMMED;
    sequence->first_result = pooling == POOLING_LAST ? sequence->rows : 1;
    if (allocate_results(request, model, options, REASONING_NONE, error)) {
      memcpy(sequence->tokens, ids, count * sizeof *ids);
      return request;
    }
  }
  request_destroy(request);
  return NULL;
}

void request_finish(minf_request *request, Finish finish) {
  request->finish = finish;
  reply_end(&request->reply);
  constraint_close(&request->constraint);
}

void request_destroy(minf_request *request) {
  constraint_close(&request->constraint);
  reply_close(&request->reply);
  free(request->sequence.pages);
  free(request->sequence.biases.items);
  free(request->sequence.early_biases.items);
  free(request->endings.ids);
  free(request->allowed.ids);
  free(request->sequence.tokens);
  free(request->logprobs);
  free(request->ranks);
  free(request->top_ids);
  free(request->top_logprobs);
  free(request->distributions);
  free(request->embedding.values);
  free(request);
}

static void keep_scores(minf_request *request, const TokenResult *result, const TopToken *tops,
                        const float *distribution) {
  const size_t index = request->result_count, top_count = request->sequence.top_count;
  request->logprobs[index] = result->logprob;
  request->ranks[index] = result->rank;
  for (size_t i = 0; i < top_count; i++) {
    request->top_ids[index * top_count + i] = tops[i].token;
    request->top_logprobs[index * top_count + i] = tops[i].logprob;
  }
  if (request->distributions) {
    memcpy(request->distributions + index * request->vocabulary, distribution,
           request->vocabulary * sizeof *distribution);
  }
}

// A marker that a grammar has counted, or that the reply is split at, stays.
static bool is_skipped(const minf_request *request, const Tokenizer *tokenizer, int32_t token) {
  if (!request->skips_special || !tokenizer_is_special(tokenizer, token)) return false;
  return !(request->sequence.mask || request->reply.reasoning.text) || !token_is_text(tokenizer, token);
}

// Returns whether the token ends the text.
static bool add_token(minf_request *request, const minf_model *model, int32_t token) {
  Sequence *sequence = &request->sequence;
  sequence->tokens[sequence->token_count++] = token;
  const bool ends = token_list_has(request->endings, token);
  size_t length = 0;
  const char *bytes = minf_token_bytes(model->tokenizer, token, &length);
  if (!bytes || (ends && !request->reply.text.keeps_stop) ||
      is_skipped(request, model->tokenizer->inner, token))
    return ends;
  return reply_add(&request->reply, bytes, length, sequence->token_count > sequence->min_length) || ends;
}

// A text that nothing may follow ends at once, without a step for its end-of-text token.
static Finish follow_constraint(minf_request *request, const minf_model *model, int32_t token) {
  Constraint *constraint = &request->constraint;
  if (!constraint_advance(constraint, model, token, &request->error) ||
      !constraint_update(constraint, request->endings, request->sequence.biases, &request->error))
    return FINISH_ERROR;
  return constraint->is_complete ? FINISH_STOP : FINISH_NONE;
}

static const char *why_not_finite(const minf_model *model) {
  return model->dtype == DTYPE_F16 ? "the model may overflow f16, so try dtype bf16 or f32"
                                   : "the checkpoint may be damaged";
}

Finish request_accept_states(minf_request *request, const minf_model *model, const float *sum, int rows) {
  embedding_add(&request->embedding, sum, request->result_count);
  request->result_count += rows;
  if (request->result_count < all_results(&request->sequence)) return FINISH_NONE;
  if (embedding_finish(&request->embedding, request->result_count)) return FINISH_LENGTH;
  error_set(&request->error, ERROR_NUMERIC, "the embedding holds a NaN or an infinity; %s",
            why_not_finite(model));
  return FINISH_ERROR;
}

Finish request_accept(minf_request *request, const minf_model *model, const TokenResult *result,
                      const TopToken *tops, const float *distribution) {
  const Sequence *sequence = &request->sequence;
  const int position = sequence->first_result + request->result_count;
  if (result->token == TOKEN_NOT_FINITE) {
    error_set(&request->error, ERROR_NUMERIC, "the logits for position %d hold a NaN or an infinity; %s",
              position, why_not_finite(model));
    return FINISH_ERROR;
  }
  if (position >= sequence->prompt_count && request->allowed.count &&
      !token_list_has(request->allowed, result->token)) {
    error_set(&request->error, ERROR_NUMERIC, "the logits for position %d lie too far apart for allow-token",
              position);
    return FINISH_ERROR;
  }
  const bool is_masked = position >= sequence->prompt_count && sequence->mask;
  if (is_masked && !mask_allows(sequence->mask, result->token)) {
    error_set(&request->error, ERROR_NUMERIC, "the token for position %d lies outside the reply's format",
              position);
    return FINISH_ERROR;
  }
  if (sequence->scored) keep_scores(request, result, tops, distribution);
  request->result_count++;
  if (position >= sequence->prompt_count && add_token(request, model, result->token)) return FINISH_STOP;
  const Finish finish = is_masked ? follow_constraint(request, model, result->token) : FINISH_NONE;
  if (finish) return finish;
  return position == sequence->rows ? FINISH_LENGTH : FINISH_NONE;
}

void request_draft(minf_request *request, const minf_model *model, const Speculation *speculation,
                   int running) {
  Sequence *sequence = &request->sequence;
  const int limit = speculation_limit(speculation, running);
  sequence->draft_count = 0;
  if (limit == 0 || sequence->token_count == sequence->prompt_count) return;
  drafter_look_up(&request->drafter, speculation, sequence, limit);
  if (sequence->mask) constraint_draft(&request->constraint, model, request->endings, sequence, limit);
}

minf_status minf_request_read(minf_request *request, const char **text, size_t *length) {
  if (text) *text = "";
  if (length) *length = 0;
  if (!request || !text != !length) return status_null_argument(__func__);
  if (request->finish == FINISH_ERROR) return status_from(&request->error);
  if (text && request->reply.text.text) {
    *text = request->reply.text.text + request->bytes_read;
    *length = request->reply.text.ready - request->bytes_read;
    request->bytes_read = request->reply.text.ready;
  }
  return MINF_OK;
}

const char *minf_request_reasoning(const minf_request *request, size_t *length) {
  if (length) *length = request ? request->reply.reasoning.ready : 0;
  return request && request->reply.reasoning.text ? request->reply.reasoning.text : "";
}

const char *minf_request_call(const minf_request *request, size_t index, const char **arguments,
                              size_t *length) {
  const Call *call = request && index < (size_t)request->reply.named ? &request->reply.list[index] : NULL;
  if (arguments) *arguments = call ? request->reply.calls.text + call->arguments : "";
  if (length) *length = call ? call->end - call->arguments : 0;
  return call ? request->reply.calls.text + call->name : NULL;
}

const char *minf_request_finish_reason(const minf_request *request) {
  static const char *const reasons[] = {[FINISH_NONE] = NULL,
                                        [FINISH_STOP] = "stop",
                                        [FINISH_LENGTH] = "length",
                                        [FINISH_CANCELLED] = "cancelled",
                                        [FINISH_ERROR] = "error"};
  if (request && request->finish == FINISH_STOP && request->reply.whole) return "tool_calls";
  return reasons[request ? request->finish : FINISH_ERROR];
}

const int32_t *minf_request_tokens(const minf_request *request, size_t *prompt_count, size_t *count) {
  if (prompt_count) *prompt_count = request ? request->sequence.prompt_count : 0;
  if (count) *count = request ? request->sequence.token_count : 0;
  return request ? request->sequence.tokens : NULL;
}

const float *minf_request_logprobs(const minf_request *request, const int32_t **ranks, size_t *count) {
  if (ranks) *ranks = request ? request->ranks : NULL;
  if (count) *count = request && request->logprobs ? request->result_count : 0;
  return request ? request->logprobs : NULL;
}

size_t minf_request_top(const minf_request *request, size_t index, const int32_t **ids,
                        const float **logprobs) {
  const size_t count = request && index < (size_t)request->result_count ? request->sequence.top_count : 0;
  if (ids) *ids = count ? request->top_ids + index * count : NULL;
  if (logprobs) *logprobs = count ? request->top_logprobs + index * count : NULL;
  return count;
}

const float *minf_request_embedding(const minf_request *request, size_t *rows, size_t *width) {
  const bool is_ready = request && request->sequence.states && request->finish == FINISH_LENGTH;
  if (rows) *rows = is_ready ? request->embedding.rows : 0;
  if (width) *width = is_ready ? request->embedding.width : 0;
  return is_ready ? request->embedding.values : NULL;
}

const float *minf_request_distribution(const minf_request *request, size_t index) {
  if (!request || !request->distributions || index >= (size_t)request->result_count) return NULL;
  return request->distributions + index * request->vocabulary;
}
