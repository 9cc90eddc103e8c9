// Reports what each configuration of a model costs in accuracy against f32, on a text file.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/models/accuracy.h"

static const char usage[] =
    "usage: accuracy MODEL FILE [flags] [CONFIGURATION...]\n"
    "\n"
    "A configuration is a list of library options, such as dtype=bf16,kernels=unfused. The default is f32, "
    "f16,\n"
    "bf16, INT8 and 4 bits, each fused and unfused. The reference is f32, unfused, by prefill.\n"
    "\n"
    "  --with OPTIONS  for every configuration and the reference, such as device=cpu,sequences=8\n"
    "  --tokens N      use the file's first N tokens (8192)\n"
    "  --window N      tokens in a window (1024, or the model's context if that is less)\n"
    "  --feed HOW      prefill, decode (the true tokens, one a step) or both (the default)\n"
    "  --check         exit with 1 if a configuration is outside the bounds for its family\n"
    "  --json          one object a line, with every token's log-probability\n";

static const char *const default_configurations[] = {"dtype=f32",
                                                     "dtype=f32,kernels=unfused",
                                                     "dtype=f16",
                                                     "dtype=f16,kernels=unfused",
                                                     "dtype=bf16",
                                                     "dtype=bf16,kernels=unfused",
                                                     "quantize=int8",
                                                     "quantize=int8,kernels=unfused",
                                                     "quantize=int4",
                                                     "quantize=int4,kernels=unfused",
                                                     NULL};

typedef struct {
  const char *model, *file, *with, *feed;
  size_t tokens, window;
  bool check, json;
  const char *const *configurations;  // up to a NULL
} Arguments;

static void exit_with(int status, const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(status);
}

static void require(minf_status status) {
  if (status != MINF_OK) exit_with(status == MINF_ERROR_USAGE ? 2 : 1, minf_error_message());
}

static size_t parse_count(const char *text) {
  char *end = NULL;
  const long count = strtol(text, &end, 10);
  if (*end || count < 2) exit_with(2, "--tokens and --window take a whole number from 2 up");
  return count;
}

static void set_flag(Arguments *arguments, const char *flag, const char *value) {
  if (value && strcmp(flag, "--with") == 0) {
    arguments->with = value;
  } else if (value && strcmp(flag, "--tokens") == 0) {
    arguments->tokens = parse_count(value);
  } else if (value && strcmp(flag, "--window") == 0) {
    arguments->window = parse_count(value);
  } else if (value && strcmp(flag, "--feed") == 0 &&
             (strcmp(value, "prefill") == 0 || strcmp(value, "decode") == 0 || strcmp(value, "both") == 0)) {
    arguments->feed = value;
  } else {
    exit_with(2, usage);
  }
}

static Arguments parse_arguments(int argc, char **argv) {
  if (argc < 3) exit_with(2, usage);
  Arguments arguments = {.model = argv[1], .file = argv[2], .with = "", .feed = "both", .tokens = 8192};
  int i = 3;
  for (; i < argc && argv[i][0] == '-'; i++) {
    if (strcmp(argv[i], "--check") == 0) {
      arguments.check = true;
    } else if (strcmp(argv[i], "--json") == 0) {
      arguments.json = true;
    } else {
      set_flag(&arguments, argv[i], argv[i + 1]);
      i++;
    }
  }
  arguments.configurations = i < argc ? (const char *const *)argv + i : default_configurations;
  return arguments;
}

static Text read_text(const Arguments *arguments, const minf_model *model) {
  FILE *file = fopen(arguments->file, "rb");
  const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  char *bytes = size >= 0 && size < INT32_MAX ? malloc(size + 1) : NULL;
  if (!bytes || fseek(file, 0, SEEK_SET) != 0 || fread(bytes, 1, size, file) != (size_t)size) {
    perror(arguments->file);
    exit(1);
  }
  fclose(file);
  int32_t *ids = NULL;
  size_t count = 0;
  require(minf_tokenize(minf_model_tokenizer(model), NULL, bytes, size, &ids, NULL, &count));
  free(bytes);
  if (count < 2) exit_with(1, "the file has fewer than 2 tokens");
  const size_t context = minf_model_get(model, "context"), window = context < 1024 ? context : 1024;
  return (Text){ids, count < arguments->tokens ? count : arguments->tokens,
                arguments->window ? arguments->window : window};
}

static double reference_perplexity(const Reference *reference) {
  double sum = 0;
  for (size_t i = 0; i < reference->count; i++) sum -= reference->logprobs[i];
  return exp(sum / (double)reference->count);
}

static void print_json(const char *configuration, const char *feed, const Accuracy *accuracy, double bound,
                       bool within) {
  printf("{\"configuration\": \"");
  for (const unsigned char *c = (const unsigned char *)configuration; *c; c++) {
    printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  }
  printf("\", \"feed\": \"%s\", \"perplexity\": %.9g, \"mean_kl\": %.9g, \"same_top\": %.9g, ", feed,
         accuracy->perplexity, accuracy->mean_kl, accuracy->same_top);
  printf("\"kl_bound\": %g, \"within_bounds\": %s, \"logprobs\": [", bound, within ? "true" : "false");
  for (size_t i = 0; i < accuracy->count; i++) printf("%s%.9g", i ? ", " : "", accuracy->logprobs[i]);
  printf("]}\n");
}

// Returns whether it is within the bounds.
static bool report(const Arguments *arguments, const char *configuration, const char *feed, minf_model *model,
                   const minf_options *base, const Reference *reference, Text text) {
  minf_options *options = NULL;
  Accuracy accuracy;
  require(options_parse(&options, base, strcmp(feed, "decode") == 0 ? "chunk-tokens=1" : ""));
  require(accuracy_measure(&accuracy, reference, model, options, text));
  const double change = accuracy.perplexity / reference_perplexity(reference) - 1;
  const bool within = within_bounds(&accuracy, model) && change < perplexity_bound(model);
  if (arguments->json) {
    print_json(configuration, feed, &accuracy, kl_bound(model, accuracy.int8_cache), within);
  } else {
    printf("%-36s %-8s %10.4f %+7.3f%% %10.2e %8.2f%% %13.2e%s\n", configuration, feed, accuracy.perplexity,
           100 * change, accuracy.mean_kl, 100 * accuracy.same_top, accuracy.largest_difference,
           arguments->check && !within ? "  OUT OF BOUNDS" : "");
  }
  fflush(stdout);
  free(accuracy.logprobs);
  minf_options_free(options);
  return within;
}

static minf_model *open_model(minf_options **options, const Arguments *arguments, const char *configuration) {
  minf_options *common = NULL;
  minf_model *model = NULL;
  require(options_parse(&common, NULL, arguments->with));
  require(options_parse(options, common, configuration));
  require(minf_model_open(&model, arguments->model, *options));
  minf_options_free(common);
  return model;
}

int main(int argc, char **argv) {
  const Arguments arguments = parse_arguments(argc, argv);
  minf_options *options = NULL;
  minf_model *model = open_model(&options, &arguments,
                                 "dtype=f32,quantize=none,kv-dtype=auto,kernels=unfused,chunk-tokens=0");
  const Text text = read_text(&arguments, model);
  Reference reference;
  require(reference_measure(&reference, model, options, text));
  if (!arguments.json) {
    printf("%zu scored tokens in windows of %zu, on the %s; perplexity in f32 %.4f\n", reference.count,
           text.window, minf_model_get(model, "gpu") ? "GPU" : "CPU", reference_perplexity(&reference));
    printf("%-36s %-8s %10s %8s %10s %9s %13s\n", "configuration", "feed", "perplexity", "change", "mean KL",
           "same top", "worst logprob");
  }
  minf_model_close(model);
  minf_options_free(options);

  bool within = true;
  for (const char *const *configuration = arguments.configurations; *configuration; configuration++) {
    model = open_model(&options, &arguments, *configuration);
    if (strcmp(arguments.feed, "decode") != 0) {
      within &= report(&arguments, *configuration, "prefill", model, options, &reference, text);
    }
    if (strcmp(arguments.feed, "prefill") != 0) {
      within &= report(&arguments, *configuration, "decode", model, options, &reference, text);
    }
    minf_model_close(model);
    minf_options_free(options);
  }
  reference_free(&reference);
  minf_free((void *)text.ids);
  return ferror(stdout) || (arguments.check && !within);
}
