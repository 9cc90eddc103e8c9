// Causal attention, a tile of queries against a page at a time. STAGE_ATTENTION folds each page into a
// running softmax. STAGE_SCORES and STAGE_WEIGHTED_SUM make the same products, but through BUFFER_SCORES.
#pragma once

#include "kernels/cpu/ops/tile.h"

typedef struct {
  const Pass *pass;
  int run_count;
} Attention;

// One head of up to TILE_ROWS rows of one sequence.
typedef struct {
  const Pass *pass;
  int head, first, count;
  int rows;        // that the products compute: 1 or TILE_ROWS, the spare ones from zeros
  float *queries;  // [head_size, TILE_ROWS], scaled
  float *sums;     // [rows, value_stride]
  float largest[TILE_ROWS];
  Vec totals[TILE_ROWS];
  _Alignas(64) float scores[TILE_ROWS * PAGE_TOKENS];
} QueryTile;

INLINE void page_product_tile(float *out, size_t stride, bool add, Tile tile, Left left, Right right,
                              int depth) {
  Vec sums[MAX_SUMS];
  tile_clear(sums, tile);
  if (add) tile_load(sums, tile, out, stride);
  UNROLL_BY(2)
  for (int k = 0; k < depth; k++) {
    if (tile.rows == 1) {
      UNROLL
      for (size_t at = 0; at < (size_t)tile.vectors * LANES * dtype_bytes(tile.type); at += 64)
        __builtin_prefetch(right.data + k * right.step + at + (size_t)2 * PREFETCH_BYTES);
    }
    tile_step(sums, tile, left, right, k);
  }
  tile_store(out, stride, sums, tile);
}

// out [rows, width] = or += left [rows, depth] x matrix [depth, width]
INLINE void page_product_as(float *out, int rows, int width, bool add, Left left, const char *matrix,
                            int depth, DType type) {
  const size_t bytes = dtype_bytes(type);
  for (int first = 0; first < width;) {
    const Right right = {matrix + first * bytes, PANEL * bytes, width * bytes};
    const bool wide = rows == 1 && width - first >= GROUP;
    if (wide) {
      page_product_tile(out + first, width, add, (Tile){1, GROUP_VECTORS, type}, left, right, depth);
    } else if (rows == 1) {
      page_product_tile(out + first, width, add, (Tile){1, PANEL_VECTORS, type}, left, right, depth);
    } else {
      page_product_tile(out + first, width, add, (Tile){TILE_ROWS, PANEL_VECTORS, type}, left, right, depth);
    }
    first += wide ? GROUP : PANEL;
  }
}

INLINE void page_product(float *out, int rows, int width, bool add, Left left, const char *matrix, int depth,
                         DType type) {
  switch (type) {
    case DTYPE_F32: page_product_as(out, rows, width, add, left, matrix, depth, DTYPE_F32); break;
    case DTYPE_F16: page_product_as(out, rows, width, add, left, matrix, depth, DTYPE_F16); break;
    default: page_product_as(out, rows, width, add, left, matrix, depth, DTYPE_BF16);
  }
}

// How many tokens of the page from position `start` a row may see.
static int visible(const QueryTile *tile, int row, int start) {
  return max_int(0, min_int(pass_place(tile->pass, tile->first + row).position + 1 - start, PAGE_TOKENS));
}

static const char *page_of(const QueryTile *tile, int start) {
  const Pass *pass = tile->pass;
  const int page = pass_place(pass, tile->first).sequence->pages[start / PAGE_TOKENS];
  return cached_head(pass, pass->stage->layer, page, tile->head / (pass->shape.heads / pass->shape.kv_heads));
}

static float *scores_of(const QueryTile *tile, int row, int start) {
  return pass_row(tile->pass, BUFFER_SCORES, tile->first + row) + (size_t)tile->head * tile->pass->context +
         start;
}

static void load_queries(QueryTile *tile) {
  const size_t size = tile->pass->shape.head_size;
  const float scale = tile->pass->stage->score_scale;
  if (tile->count < tile->rows) memset(tile->queries, 0, size * TILE_ROWS * sizeof(float));
  for (int row = 0; row < tile->count; row++) {
    const float *query = pass_row(tile->pass, BUFFER_QUERY, tile->first + row) + tile->head * size;
    for (size_t i = 0; i < size; i++) tile->queries[i * TILE_ROWS + row] = query[i] * scale;
  }
}

// Scores of tokens that a row may not see are whatever the page's stale keys give.
static void score_page(QueryTile *tile, int start) {
  page_product(tile->scores, tile->rows, PAGE_TOKENS, false, (Left){tile->queries, 1, TILE_ROWS},
               page_of(tile, start), tile->pass->shape.head_size, tile->pass->cache.type);
}

static void weigh_page(QueryTile *tile, int start) {
  const Cache *cache = &tile->pass->cache;
  page_product(tile->sums, tile->rows, cache->value_stride, true, (Left){tile->scores, PAGE_TOKENS, 1},
               page_of(tile, start) + cache->key_bytes, visible(tile, tile->count - 1, start), cache->type);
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
  float *out = pass_row(tile->pass, BUFFER_ATTENDED, tile->first + row) + (size_t)tile->head * size;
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
  tile.head = task / job->run_count;
  tile.sums = pass->scratch + worker * pass->scratch_floats;
  tile.queries = tile.sums + (size_t)TILE_ROWS * pass->cache.value_stride;
  for (tile.first = run.first; tile.first < run.first + run.count; tile.first += TILE_ROWS) {
    tile.count = min_int(TILE_ROWS, run.first + run.count - tile.first);
    tile.rows = tile.count == 1 ? 1 : TILE_ROWS;
    memset(tile.sums, 0, sizeof(float) * tile.rows * pass->cache.value_stride);
    const int end = pass_place(pass, tile.first + tile.count - 1).position + 1;
    switch (pass->stage->kind) {
      case STAGE_SCORES: score_tile(&tile, end); break;
      case STAGE_WEIGHTED_SUM: weigh_tile(&tile, end); break;
      default: attend_tile(&tile, end);
    }
  }
}

static void run_attention(const Pass *pass) {
  Attention job = {.pass = pass};
  for (int i = 0; i < pass->count; i++) {
    if (i == 0 || pass_place(pass, i).sequence != pass_place(pass, i - 1).sequence ||
        pass->runs[job.run_count - 1].count == RUN_TILES * TILE_ROWS)
      pass->runs[job.run_count++] = (Run){i, 0};
    pass->runs[job.run_count - 1].count++;
  }
  pool_run(pass->pool, pass->shape.heads * job.run_count, attend_run, &job);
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
