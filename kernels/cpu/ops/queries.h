// A tile of queries, and the steps that take it through one page: scores, softmax and weighted sum.
#pragma once

#include "kernels/cpu/ops/page_gemm.h"

typedef struct {
  int index, head, position;  // the index is in Pass.rows
} Query;

// Up to TILE_ROWS queries of one sequence, in order of position. They share a KV head, and so its reads.
typedef struct {
  const Pass *pass;
  int kv_head, count;
  int begin;  // the first position of the first page that any of them sees
  int rows;   // that the GEMMs compute: 1, FEW_ROWS or TILE_ROWS, the spare ones from zeros
  Query members[TILE_ROWS];
  const char *following;  // the page that this thread most likely reads after their last
  float *queries;         // [head_size, TILE_ROWS], scaled
  float *sums;            // [rows, value_stride]
  float largest[TILE_ROWS];
  Vec totals[TILE_ROWS];
  _Alignas(64) float scores[TILE_ROWS * PAGE_TOKENS];
} QueryTile;

static int first_seen(const Pass *pass, Query query) { return stage_first_seen(pass->stage, query.position); }

// Of the page from position `start`, a row sees the tokens from hidden() up to visible().
static int hidden(const QueryTile *tile, int row, int start) {
  return max_int(0, min_int(first_seen(tile->pass, tile->members[row]) - start, PAGE_TOKENS));
}

static int visible(const QueryTile *tile, int row, int start) {
  return max_int(0, min_int(tile->members[row].position + 1 - start, PAGE_TOKENS));
}

static const char *page_of(const QueryTile *tile, int start) {
  const Pass *pass = tile->pass;
  const int page = pass_place(pass, tile->members[0].index).sequence->pages[start / PAGE_TOKENS];
  return cached_head(pass, pass->stage->layer, page, tile->kv_head);
}

static const char *page_after(const QueryTile *tile, int start) {
  const bool last = visible(tile, tile->count - 1, start + PAGE_TOKENS) == 0;
  return last ? tile->following : page_of(tile, start + PAGE_TOKENS);
}

// A query's part of a buffer that gives each head `width` values.
INLINE float *part_of(const Pass *pass, Query query, Buffer buffer, size_t width) {
  return pass_row(pass, buffer, query.index) + query.head * width;
}

static float *scores_of(const QueryTile *tile, int row, int start) {
  return part_of(tile->pass, tile->members[row], BUFFER_SCORES, tile->pass->context) + start;
}

static void load_queries(QueryTile *tile) {
  const size_t size = tile->pass->shape.head_size;
  const float scale = tile->pass->stage->score_scale;
  if (tile->count < tile->rows) memset(tile->queries, 0, size * TILE_ROWS * sizeof(float));
  for (int row = 0; row < tile->count; row++) {
    const float *query = part_of(tile->pass, tile->members[row], BUFFER_QUERY, size);
    for (size_t i = 0; i < size; i++) tile->queries[i * TILE_ROWS + row] = query[i] * scale;
  }
}

// The GEMMs take an INT8 page's codes, so a token's scales go into its score and its weight.
static void apply_scales(QueryTile *tile, int start, bool of_values) {
  const CpuCache *cache = &tile->pass->cache;
  if (cache->type != DTYPE_I8) return;
  const float *scales = cached_scales(cache, page_of(tile, start), of_values),
              *next = cached_scales(cache, page_after(tile, start), of_values);
  for (int i = 0; i < PAGE_TOKENS; i += LANES) {
    __builtin_prefetch(next + i, 0, 2);
    for (float *at = tile->scores + i; at < tile->scores + (size_t)tile->count * PAGE_TOKENS;
         at += PAGE_TOKENS)
      vec_store(at, vec_load(at) * vec_load(scales + i));
  }
}

// Scores of tokens that a row may not see are whatever the page's stale keys give.
static void score_page(QueryTile *tile, int start) {
  const CpuCache *cache = &tile->pass->cache;
  const char *next = page_after(tile, start);
  gemm_page((PageGemm){.out = tile->scores,
                       .m = tile->rows,
                       .n = PAGE_TOKENS,
                       .k = tile->pass->shape.head_size,
                       .left = {tile->queries, 1, TILE_ROWS},
                       .matrix = page_of(tile, start),
                       .next_keys = next,
                       .next_values = next + cache->key_bytes},
            cache->type);
  apply_scales(tile, start, false);
}

static void weigh_page(QueryTile *tile, int start) {
  apply_scales(tile, start, true);
  const CpuCache *cache = &tile->pass->cache;
  const char *next = page_after(tile, start) + cache->key_bytes / 2;
  gemm_page((PageGemm){.out = tile->sums,
                       .m = tile->rows,
                       .n = cache->value_stride,
                       .k = visible(tile, tile->count - 1, start),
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
  const int first = hidden(tile, row, start);
  if (first == PAGE_TOKENS) {
    memset(scores, 0, PAGE_TOKENS * sizeof *scores);
    return;
  }
  for (int i = 0; i < first; i++) scores[i] = -INFINITY;
  for (int i = visible(tile, row, start); i < PAGE_TOKENS; i++) scores[i] = -INFINITY;
  Vec most = vec_all(tile->largest[row]);
  for (int i = 0; i < PAGE_TOKENS; i += LANES) most = vec_max(most, vec_load(scores + i));
  const float largest = vec_largest(most);
  Vec total = tile->totals[row];
  if (start % SPAN_TOKENS > 0 && largest > tile->largest[row]) {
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

static void store_sums(const Pass *pass, Query query, const float *sums, float factor) {
  const int size = pass->shape.head_size;
  float *out = part_of(pass, query, BUFFER_ATTENDED, size);
  for (int i = 0; i < size; i += LANES) vec_store_some(out + i, size - i, vec_load(sums + i) * factor);
}
