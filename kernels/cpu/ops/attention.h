// Causal attention, a tile of queries against a page at a time. STAGE_ATTENTION folds each page into a
// running softmax. STAGE_SCORES and STAGE_WEIGHTED_SUM make the same GEMMs, but through BUFFER_SCORES.
//
// The softmax starts afresh in each span of SPAN_TOKENS, and the spans are joined in order. So a long decode
// can give its spans to different threads, and get the same bits as one thread does.
#pragma once

#include "kernels/cpu/ops/queries.h"

typedef struct {
  const Pass *pass;
  int run_count;
  int spans;  // tasks for each run of a KV head: 1, or one for each span of the longest sequence
} AttentionJob;

// What a query has gathered from one or more spans. It takes gathered_floats().
typedef struct {
  float largest;
  _Alignas(64) float totals[16];  // LANES of them
  float sums[];
} Gathered;

static Gathered *gathered_at(float *list, const Pass *pass, size_t index) {
  return (Gathered *)(list + index * gathered_floats(&pass->shape));
}

static Gathered *shared_span(const AttentionJob *job, Query query, int span) {
  const Pass *pass = job->pass;
  return gathered_at(pass->gathered, pass,
                     ((size_t)query.index * pass->shape.heads + query.head) * job->spans + span);
}

static void keep_row(Gathered *out, const QueryTile *tile, int row) {
  const size_t stride = tile->pass->cache.value_stride;
  out->largest = tile->largest[row];
  vec_store(out->totals, tile->totals[row]);
  memcpy(out->sums, tile->sums + row * stride, stride * sizeof(float));
}

static void join_span(Gathered *all, const Gathered *span, int stride) {
  const float largest = fmaxf(all->largest, span->largest);
  const Vec shrink = vec_exp(vec_all(all->largest - largest)),
            weight = vec_exp(vec_all(span->largest - largest));
  all->largest = largest;
  vec_store(all->totals, vec_fma(vec_load(span->totals), weight, vec_load(all->totals) * shrink));
  for (int i = 0; i < stride; i += LANES)
    vec_store(all->sums + i, vec_fma(vec_load(span->sums + i), weight, vec_load(all->sums + i) * shrink));
}

static void store_gathered(const Pass *pass, Query query, const Gathered *all) {
  store_sums(pass, query, all->sums, 1 / vec_sum(vec_load(all->totals)));
}

static void clear_sums(QueryTile *tile) {
  memset(tile->sums, 0, sizeof(float) * tile->rows * tile->pass->cache.value_stride);
}

// A row that sees nothing of the span is left with nothing of use.
static void attend_span(QueryTile *tile, int first, int end) {
  clear_sums(tile);
  for (int row = 0; row < tile->count; row++) {
    tile->largest[row] = -INFINITY;
    tile->totals[row] = vec_all(0);
  }
  for (int start = max_int(first, tile->begin); start < min_int(first + SPAN_TOKENS, end);
       start += PAGE_TOKENS) {
    score_page(tile, start);
    for (int row = 0; row < tile->count; row++) soften_page(tile, row, start);
    weigh_page(tile, start);
  }
}

// `scratch` holds TILE_ROWS + 1 of Gathered.
static void attend_tile(QueryTile *tile, int end, float *scratch) {
  const Pass *pass = tile->pass;
  Gathered *span = gathered_at(scratch, pass, TILE_ROWS);
  for (int first = tile->begin / SPAN_TOKENS * SPAN_TOKENS; first < end; first += SPAN_TOKENS) {
    attend_span(tile, first, end);
    for (int row = 0; row < tile->count; row++) {
      const int from = first_seen(pass, tile->members[row]);
      if (tile->members[row].position < first || from >= first + SPAN_TOKENS) continue;
      keep_row(from < first ? span : gathered_at(scratch, pass, row), tile, row);
      if (from < first) join_span(gathered_at(scratch, pass, row), span, pass->cache.value_stride);
    }
  }
  for (int row = 0; row < tile->count; row++)
    store_gathered(pass, tile->members[row], gathered_at(scratch, pass, row));
}

static void attend_shared_span(QueryTile *tile, int end, const AttentionJob *job, int span) {
  attend_span(tile, span * SPAN_TOKENS, end);
  for (int row = 0; row < tile->count; row++) keep_row(shared_span(job, tile->members[row], span), tile, row);
}

static void join_shared_spans(void *context, int task, int worker) {
  (void)worker;
  const AttentionJob *job = context;
  const Pass *pass = job->pass;
  const int index = task / pass->shape.heads;
  const Query query = {index, task % pass->shape.heads, pass_place(pass, index).position};
  const int first = first_seen(pass, query) / SPAN_TOKENS;
  Gathered *all = shared_span(job, query, first);
  for (int span = first + 1; span <= query.position / SPAN_TOKENS; span++)
    join_span(all, shared_span(job, query, span), pass->cache.value_stride);
  store_gathered(pass, query, all);
}

static void score_tile(QueryTile *tile, int end) {
  for (int start = tile->begin; start < end; start += PAGE_TOKENS) {
    score_page(tile, start);
    for (int row = 0; row < tile->count; row++)
      memcpy(scores_of(tile, row, start), tile->scores + (size_t)row * PAGE_TOKENS,
             visible(tile, row, start) * sizeof(float));
  }
}

static void weigh_tile(QueryTile *tile, int end) {
  clear_sums(tile);
  for (int start = tile->begin; start < end; start += PAGE_TOKENS) {
    memset(tile->scores, 0, sizeof(float) * tile->rows * PAGE_TOKENS);
    for (int row = 0; row < tile->count; row++) {
      const int first = hidden(tile, row, start);
      memcpy(tile->scores + (size_t)row * PAGE_TOKENS + first, scores_of(tile, row, start) + first,
             (visible(tile, row, start) - first) * sizeof(float));
    }
    weigh_page(tile, start);
  }
  for (int row = 0; row < tile->count; row++)
    store_sums(tile->pass, tile->members[row], tile->sums + (size_t)row * tile->pass->cache.value_stride, 1);
}

// A head's tasks are neighbours, so that its pages stay in the cache, and its longest come first.
static RowRun run_of_task(const AttentionJob *job, int task) {
  return job->pass->runs[job->run_count - 1 - task / job->spans % job->run_count];
}

static int kv_head_of_task(const AttentionJob *job, int task) {
  return task / job->spans / job->run_count % job->pass->shape.kv_heads;
}

static const char *first_page_of_task(const AttentionJob *job, int task) {
  const Pass *pass = job->pass;
  const Place place = pass_place(pass, run_of_task(job, task).first);
  const int page = place.sequence->pages[stage_first_seen(pass->stage, place.position) / PAGE_TOKENS];
  return cached_head(pass, pass->stage->layer, page, kv_head_of_task(job, task));
}

static void attend_run(void *context, int task, int worker) {
  const AttentionJob *job = context;
  const Pass *pass = job->pass;
  const RowRun run = run_of_task(job, task);
  QueryTile tile;
  tile.pass = pass;
  const int group = pass->shape.heads / pass->shape.kv_heads, queries = run.count * group;
  tile.kv_head = kv_head_of_task(job, task);
  tile.following = first_page_of_task(job, task + job->spans);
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
    tile.begin = first_seen(pass, tile.members[0]) / PAGE_TOKENS * PAGE_TOKENS;
    if (pass->stage->kind != STAGE_WEIGHTED_SUM) load_queries(&tile);
    if (pass->stage->kind == STAGE_SCORES) {
      score_tile(&tile, end);
    } else if (pass->stage->kind == STAGE_WEIGHTED_SUM) {
      weigh_tile(&tile, end);
    } else if (job->spans > 1) {
      attend_shared_span(&tile, end, job, task % job->spans);
    } else {
      attend_tile(&tile, end, tile.queries + (size_t)TILE_ROWS * pass->cache.value_stride);
    }
  }
}

// Returns the number of passes.
static int run_attention(const Pass *pass) {
  AttentionJob job = {.pass = pass, .spans = 1};
  const int most = TILE_ROWS * max_int(1, RUN_TILES * pass->shape.kv_heads / pass->shape.heads);
  int spans = 1;
  for (int i = 0; i < pass->count; i++) {
    if (i == 0 || pass_place(pass, i).sequence != pass_place(pass, i - 1).sequence ||
        pass->runs[job.run_count - 1].count == most)
      pass->runs[job.run_count++] = (RowRun){i, 0};
    pass->runs[job.run_count - 1].count++;
    spans = max_int(spans, pass_place(pass, i).position / SPAN_TOKENS + 1);
  }
  const int tasks = pass->shape.kv_heads * job.run_count, threads = pool_threads(pass->pool);
  const bool uneven = tasks < 4 * threads && tasks % threads != 0;
  if (uneven && pass->stage->kind == STAGE_ATTENTION && pass->count <= SHARED_ROWS) job.spans = spans;
  pool_run(pass->pool, tasks * job.spans, attend_run, &job);
  if (job.spans == 1) return 1;
  pool_run(pass->pool, pass->count * pass->shape.heads, join_shared_spans, &job);
  return 2;
}

static void softmax_row(const Pass *pass, int index) {
  const int position = pass_place(pass, index).position, first = stage_first_seen(pass->stage, position);
  const int count = position + 1 - first;
  for (int head = 0; head < pass->shape.heads; head++) {
    float *scores = pass_row(pass, BUFFER_SCORES, index) + (size_t)head * pass->context + first;
    const float inverse = 1 / row_exp(scores, scores, count, row_largest(scores, count), 1);
    for (int i = 0; i < count; i += LANES)
      vec_store_some(scores + i, count - i, vec_load_some(scores + i, count - i, 0) * inverse);
  }
}
