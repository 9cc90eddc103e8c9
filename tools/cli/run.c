// `mini-infer run`: continues a prompt, streaming the text, and reports speed and memory.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/profile.h"
#include "tools/cli/terminal.h"

typedef struct {
  minf_model *model;
  minf_engine *engine;
  minf_request *request;
  json_object *profile;  // or NULL
  Text text;             // the continuation so far
  double load_seconds, first_token_seconds, decode_seconds;
  size_t prompt_count, new_count;
  size_t decoded;  // tokens that came within decode_seconds
} Run;

// A model can write any character, and a terminal would obey an escape sequence.
static void add_for_terminal(Text *out, const char *bytes, size_t count) {
  for (size_t start = 0, at = 0; at <= count; at++) {
    if (at < count && bytes[at] != '\n' && bytes[at] != '\t') continue;
    text_add_visible(out, bytes + start, at - start);
    if (at < count) text_add(out, bytes + at, 1);
    start = at + 1;
  }
}

static void count_tokens(Run *run, double elapsed) {
  size_t count = 0;
  minf_request_tokens(run->request, &run->prompt_count, &count);
  const size_t arrived = count - run->prompt_count - run->new_count;
  if (!arrived) return;
  if (run->new_count) {
    run->decoded += arrived;
    run->decode_seconds = elapsed - run->first_token_seconds;
  } else {
    run->first_token_seconds = elapsed;
  }
  run->new_count += arrived;
}

static minf_status generate(Run *run, double start, bool streaming) {
  const bool terminal = isatty(STDOUT_FILENO);
  const bool shows_progress = !streaming || !terminal;
  Progress progress = {.due = start + 0.5};
  Text out = {0};
  minf_status status = MINF_OK;
  do {
    if (interrupted()) minf_request_cancel(run->request);
    const char *piece = NULL;
    size_t length = 0;
    status = minf_step(run->engine);
    if (status == MINF_OK) status = minf_request_read(run->request, &piece, &length);
    count_tokens(run, seconds_now() - start);
    text_add(&run->text, piece, length);
    if (streaming && length) {
      (terminal ? add_for_terminal : text_add)(&out, piece, length);
      write_output(&out);
    }
    // Streamed text may reach the terminal through a pipe, and progress would overwrite it.
    if (shows_progress && (!streaming || !run->text.length)) {
      progress_show(&progress, -1, "%zu tokens", run->new_count);
    }
  } while (status == MINF_OK && !minf_request_finish_reason(run->request));
  progress_clear(&progress);
  // Redirected output holds the continuation and nothing more.
  if (streaming && run->text.length && run->text.bytes[run->text.length - 1] != '\n') {
    if (terminal) text_put(&out, "\n");
    if (!terminal) report("%s", "");
  }
  write_output(&out);
  text_free(&out);
  return status;
}

static double prefill_rate(const Run *run) { return (double)run->prompt_count / run->first_token_seconds; }
static double decode_rate(const Run *run) { return (double)run->decoded / run->decode_seconds; }

static Figure memory(const Run *run, const char *key) {
  return figure_bytes((double)minf_engine_get(run->engine, key));
}

static void report_run(const Run *run, json_object *model, json_object *engine) {
  Text line = {0};
  add_model_line(&line, model);
  report("model    %s; %s kernels; loaded in %.2f s", line.bytes, field(engine, "kernels"),
         run->load_seconds);
  if (run->new_count) {
    report("prefill  %s token%s at %s tokens/s; first token after %s ms",
           figure_count((int64_t)run->prompt_count).text, plural(run->prompt_count),
           figure_rate(prefill_rate(run)).text, figure_rate(1e3 * run->first_token_seconds).text);
  }
  text_cut(&line, 0);
  if (run->decoded) {
    const double read = decode_rate(run) * (double)minf_engine_get(run->engine, "weight_bytes");
    text_format(&line, " at %s tokens/s, %s GB/s of weights", figure_rate(decode_rate(run)).text,
                figure_rate(read / 1e9).text);
  }
  report("decode   %s token%s%s; finish reason: %s", figure_count((int64_t)run->new_count).text,
         plural(run->new_count), line.bytes, minf_request_finish_reason(run->request));
  report("memory   weights %s, KV cache %s, scratch %s; measured peak %s", memory(run, "weight_bytes").text,
         memory(run, "kv_bytes").text, memory(run, "scratch_bytes").text, memory(run, "peak_bytes").text);
  text_free(&line);
}

static void report_profile(const Run *run) {
  Text table = {0};
  add_profile_table(&table, run->profile, false);
  report("%s", "");
  for (char *rest = table.bytes; *rest;) report("%s", strsep(&rest, "\n"));
  text_free(&table);
}

static void emit_logprobs(Text *json, const Run *run, const int32_t *ids) {
  const minf_tokenizer *tokenizer = minf_model_tokenizer(run->model);
  const int32_t *ranks = NULL;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(run->request, &ranks, &count);
  emit_open(json, "logprobs", '[');
  for (size_t i = 0; i < count; i++) {
    emit_open(json, NULL, '{');
    emit_token(json, tokenizer, ids[i]);
    emit_number(json, "logprob", logprobs[i]);
    emit_integer(json, "rank", ranks[i]);
    emit_top_tokens(json, tokenizer, run->request, i);
    emit_close(json, '}');
  }
  emit_close(json, ']');
}

static void print_json(const Run *run, json_object *model, json_object *engine, bool with_logprobs,
                       bool with_profile) {
  static const char *const sizes[] = {"weight_bytes", "kv_bytes", "scratch_bytes", "peak_bytes"};
  const int32_t *ids = minf_request_tokens(run->request, NULL, NULL);
  Text json = {0};
  emit_open(&json, NULL, '{');
  emit_bytes(&json, "text", run->text.bytes, run->text.length);
  emit_ids(&json, "tokens", ids + run->prompt_count, run->new_count);
  emit_ids(&json, "prompt_tokens", ids, run->prompt_count);
  emit_string(&json, "finish_reason", minf_request_finish_reason(run->request));
  if (with_logprobs) emit_logprobs(&json, run, ids + run->prompt_count);
  emit_setup(&json, model, engine);
  emit_number(&json, "load_seconds", run->load_seconds);
  emit_number(&json, "first_token_seconds", run->first_token_seconds);
  emit_number(&json, "prefill_tokens_per_s", prefill_rate(run));
  emit_number(&json, "decode_tokens_per_s", decode_rate(run));
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    emit_integer(&json, sizes[i], minf_engine_get(run->engine, sizes[i]));
  }
  if (with_profile) emit_profile(&json, "profile", run->profile);
  text_put(&json, "}\n");
  write_output(&json);
  text_free(&json);
}

static void note_idle_sampling(const Arguments *arguments) {
  static const char *const names[] = {"top-k", "top-p", "min-p", "seed"};
  for (size_t i = 0; !argument(arguments, "temperature") && i < COUNT_OF(names); i++) {
    if (!argument(arguments, names[i])) continue;
    note("--%s changes nothing: decoding is greedy without --temperature", names[i]);
    return;
  }
}

static int command_run(const Arguments *arguments) {
  const bool as_json = argument_on(arguments, "json");
  const bool with_logprobs =
      argument_on(arguments, "logprobs") || argument_integer(arguments, "top-logprobs", 0);
  if (with_logprobs && !as_json)
    fail_usage("--logprobs and --top-logprobs need --json, whose output holds them");
  note_idle_sampling(arguments);
  Text prompt = read_prompt(arguments, false);
  minf_options *options = options_from(arguments);
  if (with_logprobs) set_option(options, "logprobs", "on");
  if (wants_profile(arguments)) set_option(options, "profile", "on");

  const double launched = seconds_now();
  Run run = {.model = open_model(arguments->model, options, true),
             .first_token_seconds = NAN,
             .decode_seconds = NAN};
  tokenizer_of(run.model, arguments->model);
  run.engine = open_engine(run.model, options);
  const double start = seconds_now();
  run.load_seconds = start - launched;
  check(minf_submit_text(run.engine, options, prompt.bytes, prompt.length, &run.request));
  check(generate(&run, start, !as_json));

  json_object *model = describe_model(run.model);
  json_object *engine = describe_engine(run.engine);
  const bool shows_profile = argument_on(arguments, "profile");
  if (wants_profile(arguments)) run.profile = take_profile(run.engine);
  if (as_json) print_json(&run, model, engine, with_logprobs, shows_profile);
  if (!as_json) report_run(&run, model, engine);
  if (!as_json && shows_profile) report_profile(&run);
  Trace trace = {0};
  if (argument(arguments, "trace")) trace_add(&trace, arguments->model, run.profile);
  trace_finish(&trace, arguments);
  json_object_put(run.profile);
  json_object_put(model);
  json_object_put(engine);
  minf_request_free(run.request);
  minf_engine_close(run.engine);
  minf_model_close(run.model);
  minf_options_free(options);
  text_free(&run.text);
  text_free(&prompt);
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
        "model engine text request -chat-template -prefix-reuse -sequences -cache-tokens -score-from "
        "-distributions",
    .run = command_run,
};
