// Asks the shared library what it has: compat_probe MODEL [WORD...]
// Prints the option table, then each WORD that is a key of a getter, or an OPTION=VALUE that is accepted.
#include <mini_infer.h>
#include <stdio.h>
#include <string.h>

static void print_options(void) {
  for (size_t i = 0; minf_option_field(i, "name"); i++) {
    printf("option\t%s\t%s\t%s\t%s\t%s\n", minf_option_field(i, "name"), minf_option_field(i, "scope"),
           minf_option_field(i, "type"), minf_option_field(i, "default"), minf_option_field(i, "values"));
  }
}

int main(int count, char **words) {
  minf_options *options = NULL;
  minf_model *model = NULL;
  minf_engine *engine = NULL;
  minf_request *request = NULL;
  const int failed =
      count < 2 || minf_options_create(&options, NULL) || minf_options_set(options, "device", "cpu") ||
      minf_model_open(&model, words[1], options) || minf_engine_open(&engine, model, options) ||
      minf_submit(engine, options, NULL, 0, &request);
  print_options();
  for (int i = 2; i < count && !failed; i++) {
    if (minf_model_get(model, words[i]) != -1) printf("key\tminf_model_get\t%s\n", words[i]);
    if (minf_engine_get(engine, words[i]) != -1) printf("key\tminf_engine_get\t%s\n", words[i]);
    if (minf_request_get(request, words[i]) != -1) printf("key\tminf_request_get\t%s\n", words[i]);
    char *value = strchr(words[i], '=');
    if (!value) continue;
    *value++ = '\0';
    if (minf_options_set(options, words[i], value) == MINF_OK) printf("accepted\t%s\t%s\n", words[i], value);
  }
  minf_request_free(request);
  minf_engine_close(engine);
  minf_model_close(model);
  minf_options_free(options);
  return failed;
}
