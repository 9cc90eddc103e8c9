// `mini-infer perplexity`: one text's perplexity by sliding windows, each token scored at most once.
#include <math.h>
#include <stdlib.h>

#include "tools/cli/score/scorer.h"
#include "tools/common/terminal.h"

typedef struct {
  size_t tokens, scored, windows;
  size_t reached;  // the position after the last one scored
  double logprob, start, seconds;
  Progress progress;
} TextScore;

static double perplexity(const TextScore *tally) { return exp(-tally->logprob / (double)tally->scored); }

static void take_window(void *context, const Scored *scored) {
  TextScore *tally = context;
  if (scored->failure) fail("%s", scored->failure);
  if (!scored->request) return;
  size_t count = 0;
  const float *logprobs = minf_request_logprobs(scored->request, NULL, &count);
  for (size_t i = 0; i < count; i++) tally->logprob += logprobs[i];
  tally->scored += count;
  tally->reached = scored->first + count;
  tally->windows++;
}

static void show_progress(void *context) {
  TextScore *tally = context;
  progress_show(&tally->progress, (double)tally->reached / (double)tally->tokens,
                "%s of %s tokens, perplexity so far %s", figure_count((int64_t)tally->reached).text,
                figure_count((int64_t)tally->tokens).text, figure_rate(perplexity(tally)).text);
}

static void add_result(TextBuffer *out, const Scorer *scorer, const TextScore *tally, bool as_json) {
  json_object *model = describe_model(scorer->model);
  json_object *engine = describe_engine(scorer->engine);
  const double rate = (double)tally->scored / tally->seconds;
  const Phrase convention =
      phrase("window %zu, stride %zu, %s; line ends count as text; %s", scorer->window, scorer->stride,
             scorer->adds_bos ? "BOS before the text" : "no BOS added",
             scorer->stride < scorer->window ? "each token after the first is scored once"
                                             : "each token is scored once, but no window's first");
  if (as_json) {
    json_begin(out, NULL, '{');
    json_put_number(out, "perplexity", perplexity(tally));
    json_put_number(out, "logprob", tally->logprob);
    json_put_integer(out, "scored_tokens", (int64_t)tally->scored);
    json_put_integer(out, "total_tokens", (int64_t)tally->tokens);
    json_put_integer(out, "windows", (int64_t)tally->windows);
    json_put_integer(out, "window", (int64_t)scorer->window);
    json_put_integer(out, "stride", (int64_t)scorer->stride);
    json_put_bool(out, "bos_added", scorer->adds_bos);
    json_put_string(out, "convention", convention.text);
    emit_setup(out, model, engine);
    json_put_number(out, "seconds", tally->seconds);
    json_put_number(out, "tokens_per_s", rate);
    buffer_put(out, "}\n");
  } else {
    buffer_format(
        out,
        "perplexity  %.4f\nscored      %s of %s tokens in %.2f s, %s tokens/s\nconvention  %s\nmodel       ",
        perplexity(tally), figure_count((int64_t)tally->scored).text,
        figure_count((int64_t)tally->tokens).text, tally->seconds, figure_rate(rate).text, convention.text);
    TextBuffer setup = setup_line(scorer->model, scorer->engine);
    buffer_format(out, "%s\n", setup.bytes);
    buffer_free(&setup);
  }
  json_object_put(model);
  json_object_put(engine);
}

static int command_perplexity(const Arguments *arguments) {
  TextBuffer text = read_prompt(arguments, !argument_on(arguments, "keep-cr"));
  TextScore tally = {0};
  Scorer scorer = scorer_open(arguments, false, (ScorerClient){take_window, show_progress, &tally});
  tally.start = seconds_now();
  int32_t *ids = NULL;
  check(minf_tokenize(scorer.tokenizer, scorer.options, text.bytes, text.length, &ids, NULL, &tally.tokens));
  buffer_free(&text);
  if (tally.tokens < 2) fail("perplexity needs at least 2 tokens, and the text has %zu", tally.tokens);

  scorer_add(&scorer, ids, tally.tokens, 1, NULL, 0);
  scorer_drain(&scorer);
  tally.seconds = seconds_now() - tally.start;
  progress_clear(&tally.progress);
  add_result(&text, &scorer, &tally, argument_on(arguments, "json"));
  write_output(&text);
  buffer_free(&text);
  minf_free(ids);
  scorer_close(&scorer);
  return EXIT_SUCCESS;
}

static const Flag flags[] = {
    TEXT_FLAGS, KEEP_CR_FLAG, SCORER_FLAGS, JSON_FLAG, {0},
};

const Command perplexity_command = {
    .name = "perplexity",
    .usage = "-f FILE [--window N] [--stride N] [FLAGS]",
    .summary = "Measure a text's perplexity with a sliding window.",
    .example = "mini-infer perplexity -f book.txt --window 1024 --stride 512",
    .flags = flags,
    .options = "model engine -chat-template -prefix-reuse -speculate -profile -cache-sizing",
    .run = command_perplexity,
};
