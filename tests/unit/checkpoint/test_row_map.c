// Row maps, on the layouts that checkpoints use. A stored row holds its own number, so a weight lists them.
#include "engine/base/memory.h"
#include "models/load/rows.h"
#include "tests/unit/checkpoint/support.h"

enum { MAX_ROWS = 64, MAX_PARTS = 3 };

typedef struct {
  Extent outputs;
  RowMap map;
} Part;

// Rows are numbered through all the parts. The same order must hold for a matrix and for its bias.
static void check_order(const ModelConfig *config, const Part *parts, const float *expected, int outputs) {
  float numbers[MAX_ROWS];
  for (int i = 0; i < MAX_ROWS; i++) numbers[i] = (float)i;
  for (int is_vector = 0; is_vector < 2; is_vector++) {
    TensorSpec specs[MAX_PARTS];
    Tensor tensors[MAX_PARTS];
    Source sources[MAX_PARTS];
    int count = 0;
    for (int first = 0; count < MAX_PARTS && parts[count].outputs; count++) {
      const int size = family_extent(config, parts[count].outputs);
      specs[count] =
          (TensorSpec){.rows = is_vector ? EXTENT_ONE : parts[count].outputs, .map = parts[count].map};
      tensors[count] = (Tensor){.type = DTYPE_F32, .data = (const unsigned char *)(numbers + first)};
      sources[count] = (Source){.spec = &specs[count],
                                .rows = is_vector ? 1 : size,
                                .columns = is_vector ? size : 1,
                                .tensor = &tensors[count]};
      first += size;
    }
    const Join join = join_at(sources, count, config);
    assert_int_equal(join.outputs, outputs);
    float order[MAX_ROWS];
    join_read_all(&join, order);
    assert_memory_equal(order, expected, outputs * sizeof(float));
  }
}

static void separate_and_fused_qkv_pair_the_halves_of_queries_and_keys(void **state) {
  (void)state;
  const ModelConfig gqa = {.shape = {.heads = 2, .kv_heads = 1, .head_size = 4}, .rope = {.width = 4}};
  static const float expected[] = {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 13, 14, 15};
  const Part separate[MAX_PARTS] = {{EXTENT_QUERIES, {.rotary = EXTENT_QUERIES}},
                                    {EXTENT_KEYS, {.rotary = EXTENT_KEYS}},
                                    {EXTENT_KEYS, {0}}};
  const Part fused[MAX_PARTS] = {{EXTENT_QKV, {.rotary = EXTENT_QUERIES_AND_KEYS}}};
  check_order(&gqa, separate, expected, COUNT_OF(expected));
  check_order(&gqa, fused, expected, COUNT_OF(expected));
}

static void separate_and_fused_gate_and_up_take_turns(void **state) {
  (void)state;
  const ModelConfig config = {.shape = {.head_size = 4}, .hidden = 3, .rope = {.width = 4}};
  static const float expected[] = {0, 3, 1, 4, 2, 5};
  const RowMap map = {.interleaved_slices = 2};
  const Part separate[MAX_PARTS] = {{EXTENT_HIDDEN, map}, {EXTENT_HIDDEN, map}};
  const Part fused[MAX_PARTS] = {{EXTENT_GATE_AND_UP, map}};
  check_order(&config, separate, expected, COUNT_OF(expected));
  check_order(&config, fused, expected, COUNT_OF(expected));
}

static void qkv_stored_by_head_is_gathered_with_partial_rope(void **state) {
  (void)state;
  const ModelConfig config = {.shape = {.heads = 2, .kv_heads = 2, .head_size = 6}, .rope = {.width = 4}};
  static const float expected[] = {0,  2,  1,  3,  4,  5,  18, 20, 19, 21, 22, 23,   // queries
                                   6,  8,  7,  9,  10, 11, 24, 26, 25, 27, 28, 29,   // keys
                                   12, 13, 14, 15, 16, 17, 30, 31, 32, 33, 34, 35};  // values
  const Part fused[MAX_PARTS] = {{EXTENT_QKV, {.per_head_slices = 3, .rotary = EXTENT_QUERIES_AND_KEYS}}};
  check_order(&config, fused, expected, COUNT_OF(expected));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(separate_and_fused_qkv_pair_the_halves_of_queries_and_keys),
      cmocka_unit_test(separate_and_fused_gate_and_up_take_turns),
      cmocka_unit_test(qkv_stored_by_head_is_gathered_with_partial_rope),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
