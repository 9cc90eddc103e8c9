// Causal attention, a tile of queries against a page at a time. STAGE_ATTENTION folds each page into a
// running softmax. STAGE_SCORES and STAGE_WEIGHTED_SUM make the same products, but through BUFFER_SCORES.
#pragma once

#include "kernels/cpu/ops/tile.h"

typedef struct {
  const Pass *pass;
  int run_count;
} Attention;

// The tile for decode with grouped heads. A larger one would mostly multiply zeros.
enum { FEW_ROWS = TILE_ROWS / 2 < 4 ? TILE_ROWS / 2 : 4 };

typedef struct {
  int index, head, position;  // the index is in Pass.rows
} Query;

// Up to TILE_ROWS queries of one sequence, in order of position. They share a KV head, and so its reads.
typedef struct {
  const Pass *pass;
  int kv_head, count;
  int rows;  // that the products compute: 1, FEW_ROWS or TILE_ROWS, the spare ones from zeros
  Query members[TILE_ROWS];
  float *queries;  // [head_size, TILE_ROWS], scaled
  float *sums;     // [rows, value_stride]
  float largest[TILE_ROWS];
  Vec totals[TILE_ROWS];
  _Alignas(64) float scores[TILE_ROWS * PAGE_TOKENS];
} QueryTile;

// out [rows, width] = or += left [rows, depth] x matrix [depth, width]
typedef struct {
  float *out;
  int rows, width, depth;
  bool add;
  Left left;
  const char *matrix;
  // Decode waits for memory, so it asks meanwhile for half of the next page's keys and half of its values.
  const char *next_keys, *next_values;
} PageProduct;

INLINE void multiply_page_tile(PageProduct product, Tile tile, int first) {
  const size_t bytes = dtype_bytes(tile.type), half_bytes = bytes * tile.vectors * LANES / 2;
  const Right right = {product.matrix + first * bytes, PANEL * bytes, product.width * bytes};
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  if (product.add) tile_load(sums, tile, product.out + first, product.width);
  size_t ahead = first * bytes * product.depth / 2;
  UNROLL_BY(2)
  for (int k = 0; k < product.depth; k++, ahead += half_bytes) {
    for (size_t at = 0; tile.rows < TILE_ROWS && at < half_bytes; at += 64) {
      __builtin_prefetch(product.next_keys + ahead + at, 0, 2);
      __builtin_prefetch(product.next_values + ahead + at, 0, 2);
    }
    tile_step(sums, tile, product.left, right, k);
  }
  tile_store(product.out + first, product.width, sums, tile);
}

INLINE void multiply_page_rows(PageProduct product, Tile widest) {
  int first = 0;
  for (; widest.vectors > PANEL_VECTORS && first + widest.vectors * LANES <= product.width;
       first += widest.vectors * LANES)
    multiply_page_tile(product, widest, first);
  for (; first < product.width; first += PANEL)
    multiply_page_tile(product, (Tile){widest.rows, PANEL_VECTORS, widest.type}, first);
}

INLINE void multiply_page_as(PageProduct product, DType type) {
  switch (product.rows) {
    case 1: multiply_page_rows(product, (Tile){1, GROUP_VECTORS, type}); break;
    case FEW_ROWS: multiply_page_rows(product, (Tile){FEW_ROWS, 2 * PANEL_VECTORS, type}); break;
    default: multiply_page_rows(product, (Tile){TILE_ROWS, PANEL_VECTORS, type});
  }
}

INLINE void multiply_page(PageProduct product, DType type) {
  switch (type) {
    case DTYPE_F32: multiply_page_as(product, DTYPE_F32); break;
    case DTYPE_F16: multiply_page_as(product, DTYPE_F16); break;
    default: multiply_page_as(product, DTYPE_BF16);
  }
}

// How many tokens of the page from position `start` a row may see.
static int visible(const QueryTile *tile, int row, int start) {
  return max_int(0, min_int(tile->members[row].position + 1 - start, PAGE_TOKENS));
}

static const char *page_of(const QueryTile *tile, int start) {
  const Pass *pass = tile->pass;
  const int page = pass_place(pass, tile->members[0].index).sequence->pages[start / PAGE_TOKENS];
  return cached_head(pass, pass->stage->layer, page, tile->kv_head);
}

// After the last page, this thread most likely takes the next head.
static const char *page_after(const QueryTile *tile, int start) {
  const bool last = visible(tile, tile->count - 1, start + PAGE_TOKENS) == 0;
  return last ? page_of(tile, 0) + tile->pass->cache.head_bytes : page_of(tile, start + PAGE_TOKENS);
}

// A query's part of a buffer that gives each head `width` values.
INLINE float *part_of(const QueryTile *tile, int row, Buffer buffer, size_t width) {
  return pass_row(tile->pass, buffer, tile->members[row].index) + tile->members[row].head * width;
}

static float *scores_of(const QueryTile *tile, int row, int start) {
  return part_of(tile, row, BUFFER_SCORES, tile->pass->context) + start;
}

static void load_queries(QueryTile *tile) {
  const size_t size = tile->pass->shape.head_size;
  const float scale = tile->pass->stage->score_scale;
  if (tile->count < tile->rows) memset(tile->queries, 0, size * TILE_ROWS * sizeof(float));
  for (int row = 0; row < tile->count; row++) {
    const float *query = part_of(tile, row, BUFFER_QUERY, size);
    for (size_t i = 0; i < size; i++) tile->queries[i * TILE_ROWS + row] = query[i] * scale;
  }
}

// Scores of tokens that a row may not see are whatever the page's stale keys give.
static void score_page(QueryTile *tile, int start) {
  const Cache *cache = &tile->pass->cache;
  const char *next = page_after(tile, start);
  multiply_page((PageProduct){.out = tile->scores,
                              .rows = tile->rows,
                              .width = PAGE_TOKENS,
                              .depth = tile->pass->shape.head_size,
                              .left = {tile->queries, 1, TILE_ROWS},
                              .matrix = page_of(tile, start),
                              .next_keys = next,
                              .next_values = next + cache->key_bytes},
                cache->type);
}

static void weigh_page(QueryTile *tile, int start) {
  const Cache *cache = &tile->pass->cache;
  const char *next = page_after(tile, start) + cache->key_bytes / 2;
  multiply_page((PageProduct){.out = tile->sums,
                              .rows = tile->rows,
                              .width = cache->value_stride,
                              .depth = visible(tile, tile->count - 1, start),
                              .add = true,
                              .left = {tile->scores, PAGE_TOKENS, 1},
                              .matrix = page_of(tile, start) + cache->key_bytes,
                              .next_keys = next,
                              .next_values = next + cache->key_bytes},
                cache->type);
}

// Turns a row's scores into weights relative to its largest score so far, and rescales what came before.
static void soften_page(QueryTile *tile, int row, int start) {
  float *scores = tile->scores + (size_t)row * PAGE_TOKENS;
  for (int i = visible(tile, row, start); i < PAGE_TOKENS; i++) scores[i] = -INFINITY;
  Vec most = vec_all(tile->largest[row]);
  for (int i = 0; i < PAGE_TOKENS; i += LANES) most = vec_max(most, vec_load(scores + i));
  const float largest = vec_largest(most);
  Vec total = tile->totals[row];
  if (start > 0 && largest > tile->largest[row]) {
    const Vec shrink = vec_exp(vec_all(tile->largest[row] - largest));
    const int stride = tile->pass->cache.value_stride;
    float *sums = tile->sums + (size_t)row * stride;
    for (int i = 0; i < stride; i += LANES) vec_store(sums + i, vec_load(sums + i) * shrink);
    total *= shrink;
  }
  for (int i = 0; i < PAGE_TOKENS; i += LANES) {
    const Vec weights = vec_exp(vec_load(scores + i) - largest);
    vec_store(scores + i, weights);
    total += weights;
  }
  tile->largest[row] = largest;
  tile->totals[row] = total;
}

static void store_sums(const QueryTile *tile, int row, float factor) {
  const int size = tile->pass->shape.head_size;
  const float *sums = tile->sums + (size_t)row * tile->pass->cache.value_stride;
  float *out = part_of(tile, row, BUFFER_ATTENDED, size);
  for (int i = 0; i < size; i += LANES) vec_store_some(out + i, size - i, vec_load(sums + i) * factor);
}

static void attend_tile(QueryTile *tile, int end) {
  load_queries(tile);
  for (int row = 0; row < tile->count; row++) {
    tile->largest[row] = -INFINITY;
    tile->totals[row] = vec_all(0);
  }
  for (int start = 0; start < end; start += PAGE_TOKENS) {
    score_page(tile, start);
    for (int row = 0; row < tile->count; row++) soften_page(tile, row, start);
    weigh_page(tile, start);
  }
  for (int row = 0; row < tile->count; row++) store_sums(tile, row, 1 / vec_sum(tile->totals[row]));
}

static void score_tile(QueryTile *tile, int end) {
  load_queries(tile);
  for (int start = 0; start < end; start += PAGE_TOKENS) {
    score_page(tile, start);
    for (int row = 0; row < tile->count; row++)
      memcpy(scores_of(tile, row, start), tile->scores + (size_t)row * PAGE_TOKENS,
             visible(tile, row, start) * sizeof(float));
  }
}

static void weigh_tile(QueryTile *tile, int end) {
  for (int start = 0; start < end; start += PAGE_TOKENS) {
    memset(tile->scores, 0, sizeof(float) * tile->rows * PAGE_TOKENS);
    for (int row = 0; row < tile->count; row++)
      memcpy(tile->scores + (size_t)row * PAGE_TOKENS, scores_of(tile, row, start),
             visible(tile, row, start) * sizeof(float));
    weigh_page(tile, start);
  }
  for (int row = 0; row < tile->count; row++) store_sums(tile, row, 1);
}

// A head's tasks are neighbours, so that its pages stay in the cache, and its longest come first.
static void attend_run(void *context, int task, int worker) {
  const Attention *job = context;
  const Pass *pass = job->pass;
  const Run run = pass->runs[job->run_count - 1 - task % job->run_count];
  QueryTile tile;
  tile.pass = pass;
  const int group = pass->shape.heads / pass->shape.kv_heads, queries = run.count * group;
  tile.kv_head = task / job->run_count;
  tile.sums = pass->scratch + worker * pass->scratch_floats;
  tile.queries = tile.sums + (size_t)TILE_ROWS * pass->cache.value_stride;
  for (int first = 0; first < queries; first += TILE_ROWS) {
    tile.count = min_int(TILE_ROWS, queries - first);
    tile.rows = tile.count == 1 ? 1 : tile.count <= FEW_ROWS ? FEW_ROWS : TILE_ROWS;
    int end = 0;
    for (int row = 0; row < tile.count; row++) {
      const int index = run.first + (first + row) / group;
      end = pass_place(pass, index).position + 1;
      tile.members[row] = (Query){index, tile.kv_head * group + (first + row) % group, end - 1};
    }
    memset(tile.sums, 0, sizeof(float) * tile.rows * pass->cache.value_stride);
    switch (pass->stage->kind) {
      case STAGE_SCORES: score_tile(&tile, end); break;
      case STAGE_WEIGHTED_SUM: weigh_tile(&tile, end); break;
      default: attend_tile(&tile, end);
    }
  }
}

static void run_attention(const Pass *pass) {
  Attention job = {.pass = pass};
  const int most = TILE_ROWS * max_int(1, RUN_TILES * pass->shape.kv_heads / pass->shape.heads);
  for (int i = 0; i < pass->count; i++) {
    if (i == 0 || pass_place(pass, i).sequence != pass_place(pass, i - 1).sequence ||
        pass->runs[job.run_count - 1].count == most)
      pass->runs[job.run_count++] = (Run){i, 0};
    pass->runs[job.run_count - 1].count++;
  }
  pool_run(pass->pool, pass->shape.kv_heads * job.run_count, attend_run, &job);
}

static void softmax_row(const Pass *pass, int index) {
  const int count = pass_place(pass, index).position + 1;
  for (int head = 0; head < pass->shape.heads; head++) {
    float *scores = pass_row(pass, BUFFER_SCORES, index) + (size_t)head * pass->context;
    const float inverse = 1 / row_exp(scores, scores, count, row_largest(scores, count), 1);
    for (int i = 0; i < count; i += LANES)
      vec_store_some(scores + i, count - i, vec_load_some(scores + i, count - i, 0) * inverse);
  }
}
