// Sizes are awkward on purpose. Widths that are multiples of 64 reach the Tensor-Core kernels, and the others
// the general ones.
#include "tools/lab/harness/cases.h"

#include "engine/base/memory.h"

#define ROWS "1; 3; 1*2; 17; 1*8; 65; 130"
#define FEW_ROWS "1; 3; 17"
#define EVERY_TILE "1*2; 1*3; 1*4; 1*5; 1*6; 1*7; 1*8; 1*10; 1*12; 1*14; 1*16"
#define RAGGED "1; 1@63; 1@64 1@5 1@127; 17@60; 1@3*9; 65; 70@30 1@64 3@126 1@1 55"
#define CONTEXTS "1; 3; 17@60; 65; 1@63 1@64 1@0 1@127 1@128; 1@640; 1@700 1@2; 66@30 1@64 3@126 1@610 9"
#define FEW_CONTEXTS "1@64; 1@610 1@0 1@63; 19@50 1@5 3"
#define REAL_ROWS "1; 1*2; 1*3; 1*4; 5; 1*8; 9; 1*16; 17; 1*32; 33; 48; 1*64; 90; 150; 200; 1024"
#define LONG_CONTEXTS "1@1023; 1@4000 1@100; 1@300*33; 200@900 1@2047 70"
#define OTHER_SIZES_ROWS "1@9; 1*5; 1*20; 1*64; 130"
// Windows that start in, at and just past the edge of a page, of a span and of a tile of rows.
#define WINDOWS "1@3 1@132; 1@133; 1@600 1@580 1@581; 19@570 1@200 3; 70@100"
#define SESSION "5 66n 1 | c 3 c | c c 0 | c c c | 0 c 2 | !c c c; 3 | c | c | c | c | c"

#define HEADS(queries, keys, size) .heads = (queries), .kv_heads = (keys), .head_size = (size)
#define KV8 .int8_cache = true
#define GELU .activation = ACTIVATION_GELU_TANH
#define GPT2 .width = 768, .hidden = 3072, HEADS(12, 12, 64), GELU, .size = OP_SIZE_LARGE
#define NARROW .width = 50, .hidden = 72, HEADS(2, 1, 20), GELU
#define ALIGNED .width = 64, .hidden = 128, HEADS(2, 2, 32), GELU

// The Llama family's cases all have "llama" in their names, and those at a real model's shapes "llama-real".
#define LATE "1@4100; 5@2045 1@1"
#define FAMILY_ROWS "1@300; 1*3; 1@70*5; 1@9*20; 130"
#define LLAMA_WITH(more) \
  .activation = ACTIVATION_SILU, .traits = TRAIT_RMS | TRAIT_GATED | TRAIT_ROPE | TRAIT_NO_OTHER_BIAS | (more)
#define LLAMA LLAMA_WITH(TRAIT_NO_QKV_BIAS)
#define QWEN2 LLAMA_WITH(0)
#define QWEN3 LLAMA_WITH(TRAIT_NO_QKV_BIAS | TRAIT_HEAD_NORM)
#define GEMMA GELU, .traits = TRAIT_RMS | TRAIT_GATED | TRAIT_ROPE | TRAIT_HEAD_NORM | TRAIT_BRANCH_NORM
#define SMOLLM2 .width = 576, .hidden = 1536, HEADS(9, 3, 64), LLAMA
#define REAL(name, ...) \
  { "llama-real-" name, BLOCKS, FAMILY_ROWS, __VA_ARGS__, .vocabulary = 43, .size = OP_SIZE_LARGE }
// One GEMM of Qwen3-4B or 8B, with every size of the streaming GEMM's tile.
#define WIDE(name, parts, ...)                                                                         \
  {                                                                                                    \
    "llama-wide-" name, parts, "1; 1*9; 21; 31; 45; 50; 70; 90; 100; 150; 190; 210; 250", __VA_ARGS__, \
        QWEN3, .heavy = true, .size = OP_SIZE_LARGE                                                    \
  }

enum {
  MLP = PART_UP | PART_DOWN,
  BLOCKS = PART_EMBED | PART_QKV | PART_ATTENTION | PART_PROJECT | MLP,
  SCORING = PART_HEAD | PART_SAMPLE,
};

const OpCase op_cases[] = {
    {"embed", PART_EMBED, RAGGED, .width = 50, .vocabulary = 203},
    {"embed", PART_EMBED, RAGGED, .width = 192, .vocabulary = 131},
    {"embed-bare", PART_EMBED, FEW_ROWS, .width = 72, .vocabulary = 203, .bare = true},

    {"qkv", PART_QKV, RAGGED, NARROW},
    {"qkv", PART_QKV, RAGGED, ALIGNED},
    {"qkv", PART_QKV, FEW_CONTEXTS, .width = 128, HEADS(4, 2, 64)},
    {"qkv", PART_QKV, FEW_CONTEXTS, .width = 72, HEADS(1, 1, 96)},
    {"qkv-bare", PART_QKV, FEW_CONTEXTS, .width = 64, HEADS(2, 1, 128), .bare = true},
    {"project", PART_PROJECT, ROWS, NARROW},
    {"project", PART_PROJECT, ROWS, .width = 72, HEADS(2, 2, 64)},
    {"up", PART_UP, ROWS, NARROW},
    {"up", PART_UP, ROWS, .width = 128, .hidden = 200, GELU},
    {"up", PART_UP, FEW_ROWS, .width = 1600, .hidden = 67, GELU},
    {"up-erf", PART_UP, FEW_ROWS, .width = 64, .hidden = 72, .activation = ACTIVATION_GELU_ERF},
    {"up-sigmoid", PART_UP, FEW_ROWS, .width = 64, .hidden = 72, .activation = ACTIVATION_GELU_SIGMOID},
    {"up-relu", PART_UP, FEW_ROWS, .width = 64, .hidden = 72, .activation = ACTIVATION_RELU},
    {"up-silu", PART_UP, FEW_ROWS, .width = 64, .hidden = 72, .activation = ACTIVATION_SILU},
    {"up-bare", PART_UP, FEW_ROWS, .width = 64, .hidden = 51, .bare = true},
    {"up-bare", PART_UP, ROWS, .width = 64, .hidden = 72, .bare = true},
    {"down", PART_DOWN, ROWS, .width = 72, .hidden = 51},
    {"down", PART_DOWN, ROWS, .width = 128, .hidden = 192},
    {"down", PART_DOWN, FEW_ROWS, .width = 50, .hidden = 3136},
    {"down", PART_DOWN, EVERY_TILE, .width = 72, .hidden = 600},
    {"down-bare", PART_DOWN, FEW_ROWS, ALIGNED, .bare = true},
    {"head", PART_HEAD, "1; 5; 3 1n 7 2; 2*17; 1*65", .width = 50, .vocabulary = 203},
    {"head", PART_HEAD, "1; 5; 3 1n 7 2; 2*17; 1*65", .width = 64, .vocabulary = 331},

    {"attention", PART_ATTENTION, CONTEXTS, HEADS(3, 1, 20)},
    {"attention", PART_ATTENTION, CONTEXTS, HEADS(4, 2, 32)},
    {"attention", PART_ATTENTION, CONTEXTS "; 130", HEADS(2, 2, 64)},
    {"attention", PART_ATTENTION, CONTEXTS, HEADS(1, 1, 96)},
    {"attention", PART_ATTENTION, CONTEXTS, HEADS(2, 1, 128)},

    {"norm", PART_UP, ROWS, NARROW, .alone = STAGE_NORM},
    {"matmul", PART_DOWN, FEW_ROWS, NARROW, .alone = STAGE_MATMUL},
    {"matmul-exact", PART_DOWN, FEW_ROWS, .width = 67, .hidden = 1024, .alone = STAGE_MATMUL,
     .values = VALUES_INTEGERS},
    {"bias", PART_UP, FEW_ROWS, NARROW, .alone = STAGE_BIAS},
    {"add", PART_DOWN, FEW_ROWS, NARROW, .alone = STAGE_ADD},
    {"append", PART_QKV, RAGGED, NARROW, .alone = STAGE_APPEND},
    {"activation-tanh", PART_UP, FEW_ROWS, NARROW, .alone = STAGE_ACTIVATION},
    {"activation-erf", PART_UP, "17", .hidden = 203, .alone = STAGE_ACTIVATION,
     .activation = ACTIVATION_GELU_ERF},
    {"activation-sigmoid", PART_UP, "17", .hidden = 51, .alone = STAGE_ACTIVATION,
     .activation = ACTIVATION_GELU_SIGMOID},
    {"activation-relu", PART_UP, "17", .hidden = 51, .alone = STAGE_ACTIVATION,
     .activation = ACTIVATION_RELU},
    {"activation-silu", PART_UP, "17", .hidden = 51, .alone = STAGE_ACTIVATION,
     .activation = ACTIVATION_SILU},
    {"scores", PART_ATTENTION, FEW_CONTEXTS, NARROW, .alone = STAGE_SCORES},
    {"softmax", PART_ATTENTION, FEW_CONTEXTS, NARROW, .alone = STAGE_SOFTMAX},
    {"weighted-sum", PART_ATTENTION, FEW_CONTEXTS, NARROW, .alone = STAGE_WEIGHTED_SUM},

    {"choose", PART_SAMPLE, "1; 1@9*96; !2@70*20", .vocabulary = 203, .cuts = true},
    {"choose", PART_SAMPLE, "1; !1@3*16", .vocabulary = 5003, .cuts = true},
    {"choose-ties", PART_SAMPLE, "1; 1@9*96; !1*20", .vocabulary = 203, .cuts = true, .values = VALUES_TIED},
    {"choose-ties", PART_SAMPLE, "1; !1*16", .vocabulary = 5003, .cuts = true, .values = VALUES_TIED},
    {"choose-masked", PART_SAMPLE, "1; 1@9*52; !2@70*13", .vocabulary = 203, .cuts = true,
     .values = VALUES_MASKED},
    {"choose-masked", PART_SAMPLE, "1|c|c|c; 1@3*16", .vocabulary = 5003, .cuts = true,
     .values = VALUES_MASKED},
    {"choose-masked-penalty", PART_EMBED | PART_SAMPLE, "20*26", .width = 50, .vocabulary = 43, .cuts = true,
     .values = VALUES_MASKED},
    {"choose-few", PART_SAMPLE, "!1*32", .vocabulary = 11, .cuts = true},
    {"choose-nan", PART_SAMPLE, "1; 1*20; !1*9", .vocabulary = 1031, .cuts = true,
     .values = VALUES_NOT_FINITE},
    {"choose-penalty", PART_EMBED | PART_SAMPLE, "20*48; !70*8", .width = 50, .vocabulary = 43, .cuts = true},
    {"choose-penalty", PART_EMBED | PART_SAMPLE, "!40*10", .width = 50, .vocabulary = 8203, .cuts = true},
    {"llama-choose-penalty", PART_EMBED | PART_SAMPLE, "20*48", .width = 50, .vocabulary = 43, .cuts = true,
     LLAMA},
    {"choose-penalty-bare", PART_EMBED | PART_SAMPLE, "20*48", .vocabulary = 43, .cuts = true, .bare = true},
    {"score", SCORING, "17s; !30s 1 5n 9s; 130s; 4n", .width = 50, .vocabulary = 203},
    {"score", SCORING, "17s; !30s 1 5n 9s; 130s; 4n", .width = 64, .vocabulary = 331},
    {"session", PART_EMBED | SCORING, SESSION "; 9*12 | c*12 | c*12", .width = 64, .vocabulary = 43},
    {"session-nan", PART_EMBED | SCORING, "6 8s 2 | c c c | c c c | !c c c", .width = 64, .vocabulary = 43,
     .values = VALUES_NOT_FINITE},
    // Over 32 rows, the head takes the argmax itself. Few tokens make it likely that one may not be sampled.
    {"greedy", SCORING, "1*33; 1*65; !1*70 3s", .width = 64, .vocabulary = 1031, .greedy = true},
    {"greedy", PART_EMBED | SCORING, "1*130 | c*130", .width = 64, .vocabulary = 131, .greedy = true},
    {"greedy-nan", PART_EMBED | SCORING, "7 8 1*68 | c*70", .width = 64, .vocabulary = 43, .greedy = true,
     .values = VALUES_NOT_FINITE},

    {"mlp", PART_EMBED | MLP, ROWS, ALIGNED, .vocabulary = 43},
    {"blocks", BLOCKS, FEW_CONTEXTS, NARROW, .vocabulary = 43, .layers = 2},
    {"blocks", BLOCKS, FEW_CONTEXTS "; 1@9*17; 67", ALIGNED, .vocabulary = 43, .layers = 2},
    {"model", BLOCKS | SCORING, SESSION "; !20s 7n 3", NARROW, .vocabulary = 203, .layers = 2},
    {"model", BLOCKS | SCORING, SESSION "; !20s 7n 3", .width = 64, .hidden = 128, HEADS(1, 1, 64), GELU,
     .vocabulary = 203, .layers = 2},

    {"llama-embed", PART_EMBED, FEW_ROWS, .width = 72, .vocabulary = 203, LLAMA},
    {"llama-qkv", PART_QKV, RAGGED, .width = 50, HEADS(3, 1, 20), LLAMA},
    {"llama-qkv", PART_QKV, RAGGED "; " LATE, .width = 64, HEADS(3, 1, 64), LLAMA},
    {"llama-qkv-bias", PART_QKV, FEW_CONTEXTS, .width = 128, HEADS(7, 1, 32), QWEN2},
    {"llama-qkv-normed", PART_QKV, FEW_CONTEXTS "; 70", .width = 64, HEADS(2, 1, 128), QWEN3},
    {"llama-qkv-normed", PART_QKV, FEW_CONTEXTS, .width = 64, HEADS(2, 2, 64), QWEN3},
    {"llama-qkv-normed", PART_QKV, FEW_CONTEXTS, .width = 50, HEADS(2, 1, 22), LLAMA_WITH(TRAIT_HEAD_NORM)},
    {"llama-qkv-normed", PART_QKV, FEW_ROWS, .width = 72, HEADS(2, 1, 96), QWEN3},
    {"llama-qkv-normed", PART_QKV, FEW_ROWS, .width = 64, HEADS(1, 1, 200), QWEN3},
    {"llama-project", PART_PROJECT, FEW_ROWS, .width = 64, HEADS(3, 1, 64), LLAMA},
    {"llama-up", PART_UP, ROWS, .width = 50, .hidden = 51, LLAMA},
    {"llama-up", PART_UP, ROWS, .width = 128, .hidden = 96, LLAMA},
    {"llama-up", PART_UP, FEW_ROWS, .width = 576, .hidden = 36, LLAMA},
    {"llama-up-bias", PART_UP, FEW_ROWS "; 65", .width = 64, .hidden = 100, GELU,
     .traits = TRAIT_RMS | TRAIT_GATED},
    {"llama-up-erf", PART_UP, FEW_ROWS, .width = 64, .hidden = 72, .activation = ACTIVATION_GELU_ERF,
     .traits = TRAIT_RMS | TRAIT_GATED},
    {"llama-down", PART_DOWN, "1; 1*9; 17", .width = 32, .hidden = 4864, LLAMA},
    {"llama-down", PART_DOWN, "1; 1*9; 17", .width = 32, .hidden = 8192, LLAMA},
    {"llama-head", PART_HEAD, "1; 3 1n 7 2; 2*17; 1*65", .width = 64, .vocabulary = 331, LLAMA},
    {"llama-head", PART_HEAD, "1*2; 1*4; 1*6", .width = 320, .vocabulary = 67, LLAMA},
    {"llama-attention", PART_ATTENTION, FEW_CONTEXTS "; 65", HEADS(6, 2, 64)},
    {"llama-attention", PART_ATTENTION, FEW_CONTEXTS, HEADS(7, 1, 64)},
    {"llama-attention", PART_ATTENTION, FEW_CONTEXTS, HEADS(4, 1, 128)},
    {"llama-attention", PART_ATTENTION, FEW_CONTEXTS, HEADS(9, 1, 32)},
    {"llama-attention-many", PART_ATTENTION, "1@70*9; 1@1100 1@3; 1@900 17@3 1@64", HEADS(10, 2, 128)},
    {"llama-attention-spans", PART_ATTENTION, "1@511; 1@512; 5@510 1@1100 1@3; 20@500", HEADS(3, 1, 32)},
    {"llama-norm", PART_UP, FEW_ROWS, .width = 50, .hidden = 8, LLAMA, .alone = STAGE_NORM},
    {"llama-gate", PART_UP, FEW_ROWS, .hidden = 51, LLAMA, .alone = STAGE_ACTIVATION},
    {"llama-head-norm", PART_QKV, FEW_ROWS, HEADS(3, 1, 22), QWEN3, .alone = STAGE_HEAD_NORM},
    {"llama-head-norm", PART_QKV, FEW_ROWS, HEADS(2, 1, 128), QWEN3, .alone = STAGE_HEAD_NORM},
    {"llama-rotate", PART_QKV, FEW_CONTEXTS "; " LATE, HEADS(3, 1, 22), LLAMA, .alone = STAGE_ROTATE},
    {"llama-blocks", BLOCKS, FEW_CONTEXTS "; 67", .width = 64, .hidden = 64, HEADS(3, 1, 64), QWEN2,
     .vocabulary = 43, .layers = 2},
    {"llama-blocks-normed", BLOCKS, FEW_CONTEXTS, .width = 64, .hidden = 64, HEADS(4, 1, 128), QWEN3,
     .vocabulary = 43, .layers = 2},
    {"llama-model", BLOCKS | SCORING, SESSION "; !20s 7n 3", .width = 50, .hidden = 36, HEADS(3, 1, 20),
     LLAMA, .vocabulary = 203, .layers = 2, .bare = true},
    {"llama-model", BLOCKS | SCORING, SESSION "; !20s 7n 3", .width = 64, .hidden = 64, HEADS(2, 1, 64),
     QWEN3, .vocabulary = 203, .layers = 2, .bare = true},

    {"window", PART_ATTENTION, WINDOWS, HEADS(3, 1, 20), .window = 70},
    {"window", PART_ATTENTION, WINDOWS "; 1@150*9", HEADS(2, 2, 64), .window = 70},
    {"window", PART_ATTENTION, WINDOWS "; 1@150*17", HEADS(2, 1, 128), .window = 5},
    {"window-of-one", PART_ATTENTION, "1@64; 1@70*17; 66 1@9", HEADS(2, 1, 32), .window = 1},
    {"window-long", PART_ATTENTION, "1@1000; 1@1700; 3@1020 1@1100", HEADS(5, 1, 32), .window = 900},
    {"window-softmax", PART_ATTENTION, WINDOWS, NARROW, .window = 70, .alone = STAGE_SOFTMAX},
    {"wide-heads", PART_ATTENTION, "1@300 1@2; 66@30 1@64", HEADS(2, 1, 256)},
    {"wide-heads-window", PART_ATTENTION, "1@300; 9@190 1@64", HEADS(3, 1, 200), .window = 70},
    {"gemma-down", PART_DOWN, "1; 3; 65", .width = 50, .hidden = 72, GEMMA},
    {"gemma-down", PART_DOWN, "1; 1*9; 65", .width = 64, .hidden = 128, GEMMA},
    {"gemma-down", PART_DOWN, "2", .width = 4136, .hidden = 8, GEMMA},
    {"gemma-blocks", BLOCKS, "1@300 1@15", .width = 64, .hidden = 64, HEADS(9, 1, 200), GEMMA,
     .vocabulary = 43},
    {"gemma-model", BLOCKS | SCORING, "5 20n | c 1 | !c c; !9s 7n 3; 1@130", .width = 64, .hidden = 64,
     HEADS(2, 1, 64), GEMMA, .vocabulary = 43, .layers = 2, .window = 6},

    {"kv8-qkv", PART_QKV, "1@64 1@5; 19@50 3", .width = 50, HEADS(2, 2, 48), KV8},
    {"kv8-qkv", PART_QKV, "1@64; 1*9; 66", .width = 64, HEADS(1, 1, 64), KV8},
    {"kv8-llama-qkv", PART_QKV, "1@300; 17@60", .width = 64, HEADS(2, 1, 128), QWEN3, KV8},
    {"kv8-llama-qkv", PART_QKV, "3@63", .width = 64, HEADS(1, 1, 256), QWEN2, KV8},
    {"kv8-attention", PART_ATTENTION, FEW_CONTEXTS "; 1@70*9", HEADS(2, 2, 64), KV8},
    {"kv8-attention", PART_ATTENTION, FEW_CONTEXTS "; 1@1100", HEADS(2, 1, 128), KV8},
    {"kv8-attention", PART_ATTENTION, "1@300 1@2; 66@90 1@64", HEADS(9, 1, 80), .window = 70, KV8},
    {"kv8-attention", PART_ATTENTION, "1@300 1@2; 9@60", HEADS(2, 1, 256), KV8},
    {"kv8-blocks", BLOCKS, "1@300 1@31; 1@64*9", .width = 64, .hidden = 64, HEADS(2, 2, 48), GELU,
     .vocabulary = 43, KV8},
    {"kv8-model", BLOCKS | SCORING, "5 20n | c 1 | !c c; !9s 7n 3", .width = 64, .hidden = 64,
     HEADS(2, 1, 32), QWEN3, .vocabulary = 43, .layers = 2, KV8},

    {"embed", PART_EMBED, "1; 1024", GPT2, .vocabulary = 1031},
    {"qkv", PART_QKV, REAL_ROWS, GPT2},
    {"project", PART_PROJECT, REAL_ROWS, GPT2},
    {"up", PART_UP, REAL_ROWS, GPT2},
    {"down", PART_DOWN, REAL_ROWS, GPT2},
    {"qkv", PART_QKV, "1; 1*5; 1*17", .width = 1600, HEADS(25, 25, 64), .size = OP_SIZE_LARGE},
    {"up", PART_UP, "1; 1*5; 1*17", .width = 1600, .hidden = 6400, GELU, .size = OP_SIZE_LARGE},
    {"down", PART_DOWN, "1; 1*4; 33; 130", .width = 1600, .hidden = 6400, .size = OP_SIZE_LARGE},
    // On an H100, a few columns are left over from one wave of tiles.
    {"up-rest", PART_UP, "150; 250", .width = 512, .hidden = 17416, GELU, .heavy = true,
     .size = OP_SIZE_LARGE},
    // There its tiles split an odd number of steps, and the last tile has few columns.
    {"down-split", PART_DOWN, "100; 131; 256", .width = 2504, .hidden = 4160, .heavy = true,
     .size = OP_SIZE_LARGE},
    {"score", SCORING, "1; !1*3; 1*17; 70s", GPT2, .vocabulary = 50257},
    {"greedy", SCORING, "1*65; 1*150", .width = 128, .vocabulary = 50257, .greedy = true, .heavy = true,
     .size = OP_SIZE_LARGE},
    {"choose", PART_SAMPLE, "1; !1*32", .vocabulary = 50257, .cuts = true, .size = OP_SIZE_LARGE},
    {"attention", PART_ATTENTION, "1@383; 1@1023; 1@300*40; 1@130*64; 1024", GPT2},
    {"attention", PART_ATTENTION, LONG_CONTEXTS, HEADS(4, 2, 64), .size = OP_SIZE_LARGE},
    {"attention", PART_ATTENTION, LONG_CONTEXTS, HEADS(2, 1, 128), .size = OP_SIZE_LARGE},
    {"blocks", BLOCKS, "2048; 1000 1047@1", .width = 128, .hidden = 512, HEADS(2, 2, 64), GELU,
     .vocabulary = 1031, .layers = 2, .size = OP_SIZE_LARGE},
    {"blocks-many", BLOCKS, "1024*17", .width = 256, .hidden = 1024, HEADS(4, 4, 64), GELU,
     .vocabulary = 1031, .layers = 1, .heavy = true, .size = OP_SIZE_LARGE},
    {"model", BLOCKS | SCORING, "!1@200; !1@70*33; !200s 3; 3 | c | c | c | c", GPT2, .vocabulary = 1031,
     .layers = 2},
    {"wider", BLOCKS, OTHER_SIZES_ROWS, .width = 1024, .hidden = 4096, HEADS(16, 16, 64), GELU,
     .vocabulary = 43, .size = OP_SIZE_LARGE},
    {"wider", BLOCKS, OTHER_SIZES_ROWS, .width = 1280, .hidden = 5120, HEADS(20, 20, 64), GELU,
     .vocabulary = 43, .size = OP_SIZE_LARGE},
    {"longest", PART_ATTENTION, "1@32767; 70@32698", HEADS(2, 1, 64), .size = OP_SIZE_LARGE},

    REAL("smollm2", SMOLLM2),
    // Its matrices are small enough for the skinny GEMM at this many rows.
    {"llama-real-stretched", BLOCKS, "40; 70; 110; 190", SMOLLM2, .vocabulary = 43, .heavy = true,
     .size = OP_SIZE_LARGE},
    REAL("qwen2", .width = 896, .hidden = 4864, HEADS(14, 2, 64), QWEN2, .heavy = true),
    REAL("qwen3", .width = 1024, .hidden = 3072, HEADS(16, 8, 128), QWEN3, .heavy = true),
    REAL("llama3", .width = 2048, .hidden = 8192, HEADS(32, 8, 64), LLAMA, .heavy = true),
    REAL("gemma3", .width = 1152, .hidden = 6912, HEADS(4, 1, 256), GEMMA, .window = 64, .heavy = true),
    {"window", PART_ATTENTION, LONG_CONTEXTS "; 700*8", HEADS(4, 2, 64), .window = 300,
     .size = OP_SIZE_LARGE},
    {"window", PART_ATTENTION, LONG_CONTEXTS "; 700*8", HEADS(4, 1, 128), .window = 37,
     .size = OP_SIZE_LARGE},
    {"wide-heads", PART_ATTENTION, LONG_CONTEXTS, HEADS(4, 1, 256), .window = 512, .size = OP_SIZE_LARGE},
    REAL("qwen3-kv8", .width = 1024, .hidden = 3072, HEADS(16, 8, 128), QWEN3, KV8, .heavy = true),
    {"kv8-attention", PART_ATTENTION, LONG_CONTEXTS "; 1@200*150", HEADS(4, 2, 128), KV8,
     .size = OP_SIZE_LARGE},
    WIDE("qkv", PART_QKV, .width = 2560, HEADS(32, 8, 128)),
    WIDE("project", PART_PROJECT, .width = 4096, HEADS(32, 8, 128)),
    WIDE("up", PART_UP, .width = 2560, .hidden = 9728),
    WIDE("down", PART_DOWN, .width = 2560, .hidden = 9728),
    {"llama-real-batch", PART_ATTENTION, "1@200*100; 1@7000*2 16 1@90", HEADS(32, 8, 128), .heavy = true,
     .size = OP_SIZE_LARGE},
    {"llama-real-late", PART_QKV, "1@32767; 70@32698", HEADS(2, 1, 64), LLAMA, .heavy = true,
     .size = OP_SIZE_LARGE},
    {"llama-real-long", PART_ATTENTION, "1@8191; 1@1000*3", HEADS(32, 8, 64), .heavy = true,
     .size = OP_SIZE_LARGE},
    {"choose-masked", PART_SAMPLE, "1|c|c|c; 1*150|c*150", .vocabulary = 49157, .cuts = true,
     .values = VALUES_MASKED, .size = OP_SIZE_LARGE},
    {"llama-real-choose", PART_SAMPLE, "1; !1*16", .vocabulary = 151936, .cuts = true, .size = OP_SIZE_LARGE},
    {"llama-real-score", SCORING, "1; !1*3", .vocabulary = 151936, LLAMA, .bare = true, .heavy = true,
     .size = OP_SIZE_LARGE},
};
const size_t op_case_count = COUNT_OF(op_cases);
