// A program written for version 0.1, which later versions must build and run unchanged: program MODEL
#include <mini_infer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(minf_status status) {
  if (status == MINF_OK) return;
  fprintf(stderr, "%s\n", minf_error_message());
  exit(1);
}

int main(int count, char **words) {
  minf_options *options = NULL, *scoring = NULL;
  minf_model *model = NULL;
  minf_engine *engine = NULL;
  check(minf_options_create(&options, NULL));
  check(minf_options_set(options, "dtype", "f32"));
  check(minf_options_set(options, "sequences", "2"));
  check(minf_options_set(options, "stop", ","));
  check(minf_options_create(&scoring, options));
  check(minf_options_set(scoring, "score-from", "1"));
  check(minf_options_set(scoring, "max-tokens", "0"));
  check(minf_model_open(&model, words[count - 1], options));
  check(minf_engine_open(&engine, model, options));

  const char *prompt = "Elizabeth was", *text = NULL;
  int32_t *ids = NULL;
  size_t tokens = 0, length = 0;
  minf_request *generated = NULL, *scored = NULL;
  check(minf_tokenize(minf_model_tokenizer(model), NULL, prompt, strlen(prompt), &ids, NULL, &tokens));
  check(minf_submit(engine, scoring, ids, tokens, &scored));
  check(minf_submit_text(engine, options, prompt, strlen(prompt), &generated));
  while (minf_engine_get(engine, "requests") > 0) check(minf_step(engine));
  minf_model_close(model);
  minf_engine_close(engine);

  check(minf_request_read(generated, &text, &length));
  printf("%.*s|%s\n", (int)length, text, minf_request_finish_reason(generated));
  const float *logprobs = minf_request_logprobs(scored, NULL, &tokens);
  for (size_t i = 0; i < tokens; i++) printf("%d %.1f\n", ids[i + 1], logprobs[i]);
  printf("%s\n", minf_options_set(options, "top-p", "2") == MINF_ERROR_USAGE ? "refused" : "accepted");

  minf_request_free(generated);
  minf_request_free(scored);
  minf_free(ids);
  minf_options_free(scoring);
  minf_options_free(options);
  return 0;
}
