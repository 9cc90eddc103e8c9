// `mini-infer run`: continues a prompt, streaming the text, and reports speed and memory.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/generation.h"
#include "tools/cli/profile_output.h"
#include "tools/common/terminal.h"

typedef struct {
  minf_model *model;
  Generation out;
  json_object *profile;  // or NULL
  double load_seconds;
} RunResult;

static double prefill_rate(const RunResult *run) {
  return (double)run->out.prompt_count / run->out.first_token_seconds;
}

static Phrase memory(const RunResult *run, const char *key) {
  return figure_bytes((double)minf_engine_get(run->out.engine, key));
}

static void report_run(const RunResult *run, json_object *engine) {
  TextBuffer line = setup_line(run->model, run->out.engine);
  report("model    %s; %s kernels; loaded in %.2f s", line.bytes, field(engine, "kernels"),
         run->load_seconds);
  if (run->out.new_count) {
    report("prefill  %s token%s at %s tokens/s; first token after %s ms",
           figure_count((int64_t)run->out.prompt_count).text, plural(run->out.prompt_count),
           figure_rate(prefill_rate(run)).text, figure_rate(1e3 * run->out.first_token_seconds).text);
  }
  // An accepted draft needs no read of the weights.
  const double rate = run->out.decode_rate,
               accepted = (double)minf_request_get(run->out.request, "accepted_tokens"),
               reads_per_token = accepted > 0 ? 1 - accepted / (double)(run->out.new_count - 1) : 1,
               read = rate * reads_per_token * (double)minf_engine_get(run->out.engine, "weight_bytes");
  const Phrase speed =
      phrase(" at %s tokens/s, %s GB/s of weights", figure_rate(rate).text, figure_rate(read / 1e9).text);
  report("decode   %s token%s%s%s; finish reason: %s", figure_count((int64_t)run->out.new_count).text,
         plural(run->out.new_count), isnan(rate) ? "" : speed.text, drafts_phrase(&run->out).text,
         minf_request_finish_reason(run->out.request));
  report("memory   weights %s, KV cache %s, scratch %s; measured peak %s", memory(run, "weight_bytes").text,
         memory(run, "kv_bytes").text, memory(run, "scratch_bytes").text, memory(run, "peak_bytes").text);
  buffer_free(&line);
}

static void report_profile(const RunResult *run) {
  TextBuffer table = {0};
  add_profile_table(&table, run->profile, false);
  report("%s", "");
  for (char *rest = table.bytes; *rest;) report("%s", strsep(&rest, "\n"));
  buffer_free(&table);
}

static void print_json(const RunResult *run, json_object *model, json_object *engine, bool with_logprobs,
                       bool with_profile) {
  static const char *const sizes[] = {"weight_bytes", "kv_bytes", "scratch_bytes", "peak_bytes"};
  TextBuffer json = {0};
  json_begin(&json, NULL, '{');
  emit_generation(&json, &run->out);
  if (with_logprobs) emit_new_logprobs(&json, "logprobs", minf_model_tokenizer(run->model), run->out.request);
  emit_setup(&json, model, engine);
  json_put_number(&json, "load_seconds", run->load_seconds);
  json_put_number(&json, "prefill_tokens_per_s", prefill_rate(run));
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    json_put_integer(&json, sizes[i], minf_engine_get(run->out.engine, sizes[i]));
  }
  if (with_profile) emit_profile(&json, "profile", run->profile);
  buffer_put(&json, "}\n");
  write_output(&json);
  buffer_free(&json);
}

// A model that was tuned to chat takes a bare question for a finished turn.
static void note_empty_answer(const RunResult *run, const Arguments *arguments) {
  const TextBuffer *text = &run->out.text;
  const bool ended = !strcmp(minf_request_finish_reason(run->out.request), "stop");
  if (!ended || argument(arguments, "stop") || !is_blank(text->bytes, text->length)) return;
  const char *role = "user", *content = "Hello";
  const size_t length = strlen(content);
  int32_t *ids = NULL;
  size_t count = 0;
  if (minf_chat_prompt(minf_model_tokenizer(run->model), NULL, &role, &content, &length, 1, &ids, &count,
                       NULL, NULL) == MINF_OK) {
    note(
        "the model ended its text at once. It has a chat template, which run does not use; try mini-infer "
        "chat %s",
        arguments->model);
  }
  minf_free(ids);
}

static int command_run(const Arguments *arguments) {
  const bool as_json = argument_on(arguments, "json");
  const bool with_logprobs =
      argument_on(arguments, "logprobs") || argument_integer(arguments, "top-logprobs", 0);
  if (with_logprobs && !as_json)
    fail_usage("--logprobs and --top-logprobs need --json, whose output holds them");
  note_idle_sampling(arguments);
  TextBuffer prompt = read_prompt(arguments, false);
  minf_options *options = options_from(arguments);
  if (with_logprobs) set_option(options, "logprobs", "on");
  if (wants_profile(arguments)) set_option(options, "profile", "on");

  const double launched = seconds_now();
  RunResult run = {.model = open_model(arguments->model, options, true)};
  tokenizer_of(run.model, arguments->model);
  run.out.engine = open_engine(run.model, options);
  run.out.start = seconds_now();
  run.load_seconds = run.out.start - launched;
  check(minf_submit_text(run.out.engine, options, prompt.bytes, prompt.length, &run.out.request));
  check(generate(&run.out, as_json ? STREAM_NOTHING : STREAM_EXACT));
  note_empty_answer(&run, arguments);

  json_object *model = describe_model(run.model);
  json_object *engine = describe_engine(run.out.engine);
  const bool shows_profile = argument_on(arguments, "profile");
  if (wants_profile(arguments)) run.profile = take_profile(run.out.engine);
  if (as_json) print_json(&run, model, engine, with_logprobs, shows_profile);
  if (!as_json) report_run(&run, engine);
  if (!as_json && shows_profile) report_profile(&run);
  Trace trace = {0};
  if (argument(arguments, "trace")) trace_add(&trace, arguments->model, run.profile);
  trace_finish(&trace, arguments);
  json_object_put(run.profile);
  json_object_put(model);
  json_object_put(engine);
  minf_request_free(run.out.request);
  minf_engine_close(run.out.engine);
  minf_model_close(run.model);
  minf_options_free(options);
  buffer_free(&run.out.text);
  buffer_free(&prompt);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {TEXT_FLAGS, TRACE_FLAG, JSON_FLAG, {0}};

const Command run_command = {
    .name = "run",
    .usage = "[-p TEXT | -f FILE] [FLAGS]",
    .summary = "Continue a prompt: the text goes to stdout, speed and memory to stderr.",
    .example = "mini-infer run -p \"The capital of France is\" -n 40 --temperature 0.8",
    .flags = flags,
    .options =
        "model engine text request -chat-template -prefix-reuse -sequences -cache-tokens -cache-sizing "
        "-score-from "
        "-distributions -job-tokens -private",
    .run = command_run,
};
