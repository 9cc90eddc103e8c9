// Continues a prompt: generate MODEL PROMPT
#include <mini_infer.h>
#include <stdio.h>
#include <string.h>

static int print(void *file, const char *text, size_t length) {
  return fwrite(text, 1, length, file) != length || fflush(file) != 0;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: generate MODEL PROMPT\n");
    return 2;
  }
  minf_options *options = NULL;
  minf_model *model = NULL;
  minf_engine *engine = NULL;
  minf_status status = minf_options_create(&options, NULL);
  if (!status) status = minf_options_set(options, "max-tokens", "20");
  if (!status) status = minf_model_open(&model, argv[1], options);
  if (!status) status = minf_engine_open(&engine, model, options);
  if (!status) status = minf_generate(engine, options, argv[2], strlen(argv[2]), print, stdout);
  if (status) fprintf(stderr, "%s\n", minf_error_message());
  minf_engine_close(engine);
  minf_model_close(model);
  minf_options_free(options);
  return status != MINF_OK;
}
