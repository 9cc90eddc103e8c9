#include "models/rope.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "engine/base/memory.h"
#include "loaders/checkpoint/config.h"

static float llama3_frequency(const Rope *rope, float plain) {
  const float wavelength = 1 / plain * 6.28318530717958648F, factor = (float)rope->factor;
  if (wavelength > (float)(rope->trained_context / rope->low)) return plain / factor;
  if (wavelength < (float)(rope->trained_context / rope->high)) return plain;
  const float turns = 1 / wavelength * (float)rope->trained_context;
  const float kept = (turns - (float)rope->low) / (float)(rope->high - rope->low);
  return (1 - kept) * plain / factor + kept * plain;
}

static float yarn_frequency(const Rope *rope, int pair, float period) {
  const float ramp = ((float)pair - (float)rope->low) / (float)(rope->high - rope->low);
  const float kept = 1 - fminf(fmaxf(ramp, 0), 1);
  return 1 / ((float)rope->factor * period) * (1 - kept) + 1 / period * kept;
}

// Every step rounds to f32 where transformers' does, since positions multiply any difference.
float rope_frequency(const Rope *rope, int pair) {
  const float exponent = (float)(2 * pair) / (float)rope->width;
  const float period = (float)pow((double)(float)rope->theta, (double)exponent);  // positions for one radian
  switch (rope->type) {
    case ROPE_LLAMA3: return llama3_frequency(rope, 1 / period);
    case ROPE_YARN: return yarn_frequency(rope, pair, period);
    case ROPE_LONG: return 1 / (rope->pair_factors[pair] * period);
    default: return 1 / period / (float)rope->factor;
  }
}

// Each reader gets the object that holds its fields. `factor` starts as context / trained_context.
static bool read_linear(Rope *rope, const Json *fields, Error *error) {
  rope->factor = 0;
  return config_get_positive(&rope->factor, fields, "factor", error);
}

static bool read_llama3(Rope *rope, const Json *fields, Error *error) {
  return read_linear(rope, fields, error) &&
         config_get_positive(&rope->low, fields, "low_freq_factor", error) &&
         config_get_positive(&rope->high, fields, "high_freq_factor", error) &&
         (rope->high - rope->low >= 1e-6 ||
          JSON_FAIL(error, ERROR_FILE, fields, "high_freq_factor", "must be above low_freq_factor"));
}

static bool read_attention_factor(Rope *rope, const Json *fields, double factor, Error *error) {
  if (!config_get_positive(&factor, fields, "attention_factor", error)) return false;
  rope->score_scale = (float)(factor * factor);
  return true;
}

static double yarn_magnitude(const Rope *rope, double weight) {
  return 1 + 0.1 * weight * log(fmax(rope->factor, 1));
}

// The pair, as a fraction, that turns so many times within the trained context.
static double pair_with_turns(const Rope *rope, double turns) {
  return rope->width * log(rope->trained_context / (turns * 2 * M_PI)) / (2 * log(rope->theta));
}

static bool read_yarn(Rope *rope, const Json *fields, Error *error) {
  double fast = 32, slow = 1, above = 0, below = 0;
  bool truncates = true;
  if (!config_get_positive(&rope->factor, fields, "factor", error) ||
      !config_get_positive(&fast, fields, "beta_fast", error) ||
      !config_get_positive(&slow, fields, "beta_slow", error) ||
      !json_get_double(&above, fields, "mscale", error) ||
      !json_get_double(&below, fields, "mscale_all_dim", error) ||
      !json_get_bool(&truncates, fields, "truncate", error)) {
    return false;
  }
  if (rope->theta <= 1) return JSON_FAIL(error, ERROR_FILE, fields, NULL, "YaRN needs a rope_theta above 1");
  const double low = pair_with_turns(rope, fast), high = pair_with_turns(rope, slow);
  rope->low = fmax(truncates ? floor(low) : low, 0);
  rope->high = fmin(truncates ? ceil(high) : high, rope->width - 1);
  if (rope->high == rope->low) rope->high += 0.001;
  const double magnitude = above != 0 && below != 0
                               ? yarn_magnitude(rope, above) / yarn_magnitude(rope, below)
                               : yarn_magnitude(rope, 1);
  return read_attention_factor(rope, fields, magnitude, error);
}

// long_factor is for texts past the trained context, which are not run.
static bool read_long(Rope *rope, const Json *fields, Error *error) {
  const Json factors = json_field(fields, "short_factor");
  const int pairs = rope->width / 2;
  if (pairs > MAX_STRETCHED_PAIRS || json_count(&factors) != (size_t)pairs) {
    return JSON_FAIL(error, ERROR_FILE, &factors, NULL,
                     "must list a number for each of the %d pairs that RoPE turns, and at most %d", pairs,
                     MAX_STRETCHED_PAIRS);
  }
  for (int i = 0; i < pairs; i++) {
    const Json item = json_item(&factors, (size_t)i);
    double factor = 0;
    if (!config_get_positive(&factor, &item, NULL, error)) return false;
    rope->pair_factors[i] = (float)factor;
  }
  return config_get_positive(&rope->factor, fields, "factor", error) &&
         read_attention_factor(
             rope, fields, rope->factor > 1 ? sqrt(1 + log(rope->factor) / log(rope->trained_context)) : 1,
             error);
}

static bool refuse_variants(const Json *json, const RopeStyle *style, Error *error) {
  double share = 1;
  bool interleaved = false;
  if (!json_get_double(&share, json, "partial_rotary_factor", error) ||
      !json_get_bool(&interleaved, json, "rope_interleaved", error)) {
    return false;
  }
  const char *key = NULL;
  if (json_field(json, "full_attention").value) key = "full_attention";
  if (interleaved) key = "rope_interleaved";
  if (share != 1 && !style->share_key) key = "partial_rotary_factor";
  return !key || JSON_FAIL(error, ERROR_UNSUPPORTED, json, key, "this form of RoPE is not supported");
}

static bool read_width(Rope *rope, const Json *config, const Json *fields, const RopeStyle *style,
                       int head_size, Error *error) {
  rope->width = head_size;
  if (head_size == 0 || head_size % 2 != 0) {
    return JSON_FAIL(error, ERROR_FILE, config, "head_dim",
                     "comes to %d, but RoPE needs a positive even number", head_size);
  }
  if (!style->share_key) return true;
  const Json inner = json_field(fields, "partial_rotary_factor");
  const Json field = inner.value ? inner : json_field(config, style->share_key);
  double share = style->share;
  if (!json_get_double(&share, &field, NULL, error)) return false;
  rope->width = share > 0 && share <= 1 ? (int)(head_size * share) : 0;
  return (rope->width > 0 && rope->width % 2 == 0) ||
         JSON_FAIL(error, ERROR_UNSUPPORTED, &field, NULL,
                   "%g of a head of %d is not a positive even number of its elements", share, head_size);
}

static bool read_trained_context(Rope *rope, const Json *config, const Json *fields, const RopeStyle *style,
                                 int context, Error *error) {
  rope->trained_context = style->trained_context ? style->trained_context : context;
  if ((!style->trained_context &&
       !json_get_int(&rope->trained_context, fields, ROPE_TRAINED_CONTEXT, 1, INT_MAX, error)) ||
      !json_get_int(&rope->trained_context, config, ROPE_TRAINED_CONTEXT, 1, INT_MAX, error))
    return false;
  rope->factor = (double)context / rope->trained_context;
  return true;
}

static bool find_parameters(Json *parameters, const Json *config, const RopeStyle *style, Error *error) {
  const Json all = json_field(config, "rope_parameters");
  *parameters = all;
  if (all.value && !json_require(&all, NULL, json_type_object, error)) return false;
  if (!style->by_layer_type) return true;
  if (json_field(&all, "rope_type").value || json_field(&all, "rope_theta").value)
    return JSON_FAIL(error, ERROR_FILE, &all, NULL,
                     "must have its fields under full_attention and sliding_attention");
  *parameters = json_field(&all, style->local ? "sliding_attention" : "full_attention");
  return !parameters->value || json_require(parameters, NULL, json_type_object, error);
}

// transformers 4 writes rope_theta and rope_scaling; 5 writes both within rope_parameters.
bool rope_read(Rope *rope, const Json *config, const RopeStyle *style, int head_size, int context,
               Error *error) {
  static const struct {
    const char *name;
    RopeType type;
    bool (*read)(Rope *rope, const Json *fields, Error *error);
  } types[] = {{"linear", ROPE_LINEAR, read_linear},
               {"llama3", ROPE_LLAMA3, read_llama3},
               {"yarn", ROPE_YARN, read_yarn},
               {"longrope", ROPE_LONG, read_long}};
  const Json scaling = json_field(config, "rope_scaling");
  Json parameters;
  if ((scaling.value && !json_require(&scaling, NULL, json_type_object, error)) ||
      !find_parameters(&parameters, config, style, error)) {
    return false;
  }
  const Json *fields = json_count(&scaling) && !style->local ? &scaling : &parameters;
  const char *type = "default", *type_key = json_field(fields, "rope_type").value ? "rope_type" : "type";
  *rope = (Rope){.theta = style->theta, .factor = 1, .score_scale = 1};
  if (!read_width(rope, config, fields, style, head_size, error) || !refuse_variants(config, style, error) ||
      !refuse_variants(fields, style, error) ||
      !config_get_positive(&rope->theta, config, style->theta_key, error) ||
      (style->by_layer_type && !config_get_positive(&rope->theta, &parameters, "rope_theta", error)) ||
      !config_get_positive(&rope->theta, fields, "rope_theta", error) ||
      !json_get_text(&type, NULL, fields, type_key, error)) {
    return false;
  }
  if (strcmp(type, "default") == 0) return true;
  if (style->yarn_is_long && (strcmp(type, "yarn") == 0 || strcmp(type, "su") == 0)) type = "longrope";
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    if (strcmp(type, types[i].name) != 0) continue;
    rope->type = types[i].type;
    return read_trained_context(rope, config, fields, style, context, error) &&
           types[i].read(rope, fields, error);
  }
  return JSON_FAIL(error, ERROR_UNSUPPORTED, fields, type_key,
                   "\"%s\" is not supported; supported RoPE types: default, linear, llama3, yarn, longrope",
                   json_excerpt(type).text);
}
