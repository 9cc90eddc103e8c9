// The input is a config.json, and also serves as the generation_config.json. What is accepted must be within
// the limits that the kernels rely on.
#include <math.h>

#include "models/load/model_config.h"
#include "tests/fuzz/fuzz.h"

static bool within(int value, int min, int max) { return value >= min && value <= max; }

static void check_config(const ModelConfig *config) {
  const PlanShape *shape = &config->shape;
  REQUIRE(within(shape->layers, 1, MAX_LAYERS) && within(shape->width, 1, MAX_WIDTH));
  REQUIRE(within(shape->heads, 1, MAX_WIDTH) && within(shape->head_size, 1, MAX_WIDTH / shape->heads));
  REQUIRE(within(shape->kv_heads, 1, shape->heads) && shape->heads % shape->kv_heads == 0);
  REQUIRE(within(shape->vocabulary, 1, MAX_VOCABULARY) && within(config->context, 1, MAX_CONTEXT));
  REQUIRE(within(config->hidden, 1, MAX_HIDDEN));
  REQUIRE(isfinite(config->epsilon) && config->epsilon >= 0);
  REQUIRE(within(config->rope.width, 0, shape->head_size) && config->rope.width % 2 == 0);
  REQUIRE(isfinite(config->score_scale) && config->score_scale > 0 && isfinite(config->rope.score_scale));
  const SpecialTokens *tokens = &config->tokens;
  REQUIRE(within(tokens->bos, -1, shape->vocabulary - 1) &&
          within(tokens->eos_count, 0, CONFIG_MAX_EOS_TOKENS));
  for (int i = 0; i < tokens->eos_count; i++) REQUIRE(within(tokens->eos[i], 0, shape->vocabulary - 1));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const Notices notices = {check_message, NULL};
  Json json;
  ModelConfig config;
  Error error = {0};
  if (json_parse(&json, "config.json", (const char *)data, size, &error) &&
      model_config_parse(&config, &json, &notices, &error) &&
      config_read_tokens(&config.tokens, &json, false, config.shape.vocabulary, &notices, &error)) {
    check_config(&config);
  } else {
    check_refusal(&error, "config.json");
  }
  json_close(&json);
  return 0;
}
