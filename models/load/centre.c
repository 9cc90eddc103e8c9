#include "models/load/centre.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/memory.h"

// Any tokens serve, since what is sought is the part of a key that does not depend on them.
static bool fill_first_page(Runner *runner, int rows, int vocabulary, Error *error) {
  enum { TOKEN_STRIDE = 97 };
  int32_t tokens[PAGE_TOKENS];
  for (int i = 0; i < rows; i++) tokens[i] = (i + 1) * TOKEN_STRIDE % vocabulary;
  const int32_t page = 0;
  const BatchSequence sequence = {.rows = rows, .pages = &page};
  const Batch batch = {.sequence_count = 1, .row_count = rows, .sequences = &sequence, .tokens = tokens};
  return runner->submit(runner, &batch, error) && runner->collect(runner, NULL, NULL, error);
}

// keys is [kv_heads, PAGE_TOKENS, head_size], and bias [kv_heads, head_size].
static void subtract_mean(float *bias, const float *keys, int rows, const ModelConfig *config) {
  const size_t size = (size_t)config->shape.head_size;
  for (int head = 0; head < config->shape.kv_heads; head++, bias += size, keys += PAGE_TOKENS * size) {
    for (size_t i = (size_t)config->rope.width; i < size; i++) {
      double sum = 0;
      for (int row = 0; row < rows; row++) sum += keys[row * size + i];
      if (isfinite(sum)) bias[i] -= (float)(sum / rows);  // an overflow is for a request to report
    }
  }
}

bool centre_keys(float *biases, Backend *backend, const Plan *plan, DType dtype, const ModelConfig *config,
                 Error *error) {
  const int rows = min_int(PAGE_TOKENS, config->context);
  const RunnerConfig settings = {
      .dtype = dtype, .kv_type = dtype, .max_rows = rows, .max_sequences = 1, .context = rows, .pages = 1};
  Plan runnable;
  if (!plan_expand(&runnable, plan, false, !backend->fuses_attention(backend, plan->shape.head_size), error))
    return false;
  float *page = allocate((size_t)2 * PAGE_TOKENS * family_extent(config, EXTENT_KEYS), sizeof *page, error);
  Runner *runner = page ? backend->open_runner(backend, &runnable, &settings, error) : NULL;
  bool centred = runner && fill_first_page(runner, rows, plan->shape.vocabulary, error);
  for (int layer = 0; centred && layer < plan->shape.layers;
       layer++, biases += family_extent(config, EXTENT_QKV)) {
    centred = runner->read_page(runner, layer, 0, page, error);
    if (centred) subtract_mean(biases + family_extent(config, EXTENT_QUERIES), page, rows, config);
  }
  if (runner) runner->close(runner);
  free(page);
  plan_free(&runnable);
  return centred;
}
