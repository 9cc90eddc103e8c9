#include "engine/pages.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/memory.h"

enum { PAGE_TOKEN_BYTES = PAGE_TOKENS * sizeof(int32_t) };

bool pages_open(PagePool *pool, int count, Error *error) {
  *pool = (PagePool){.count = count, .free = count};
  pool->pages = allocate((size_t)count + 1, sizeof *pool->pages, error);
  if (!pool->pages) return false;
  for (int i = 0; i <= count; i++)
    pool->pages[i] = (CachePage){.older = i ? i - 1 : count, .newer = i < count ? i + 1 : 0};
  pool->tokens = allocate_aligned(count, PAGE_TOKEN_BYTES, error);
  pool->buckets = allocate(count, sizeof *pool->buckets, error);
  if (!pool->tokens || !pool->buckets) return false;
  for (int i = 0; i < count; i++) pool->buckets[i] = NO_PAGE;
  return true;
}

void pages_close(PagePool *pool) {
  free(pool->pages);
  free(pool->tokens);
  free(pool->buckets);
}

void pages_hold(PagePool *pool, int32_t page) {
  CachePage *held = &pool->pages[page];
  if (held->holders++) return;
  pool->pages[held->older].newer = held->newer;
  pool->pages[held->newer].older = held->older;
  pool->free--;
}

void pages_release(PagePool *pool, int32_t page) {
  CachePage *freed = &pool->pages[page];
  if (--freed->holders) return;
  freed->older = freed->prefix ? pool->pages[pool->count].older : pool->count;
  freed->newer = pool->pages[freed->older].newer;
  pool->pages[freed->older].newer = pool->pages[freed->newer].older = page;
  pool->free++;
}

void pages_take_back(PagePool *pool, int32_t page) {
  CachePage *taken = &pool->pages[page];
  pages_hold(pool, page);
  if (!taken->prefix) return;
  int32_t *link = &pool->buckets[taken->bucket];
  while (*link != page) link = &pool->pages[*link].next_in_bucket;
  *link = taken->next_in_bucket;
  taken->prefix = EMPTY_PREFIX;
}

int32_t pages_take(PagePool *pool) {
  const int32_t page = pool->pages[pool->count].newer;
  pages_take_back(pool, page);
  return page;
}

Prefix pages_new_prefix(PagePool *pool) { return ++pool->last_prefix; }

static int32_t bucket_of(const PagePool *pool, Prefix before, const int32_t *tokens) {
  uint64_t hash = sampling_mix(before);
  for (int i = 0; i < PAGE_TOKENS; i++) hash = sampling_mix(hash + (uint64_t)tokens[i]);
  return (int32_t)(hash % (uint64_t)pool->count);
}

static int32_t *tokens_of(const PagePool *pool, int32_t page) {
  return pool->tokens + (size_t)page * PAGE_TOKENS;
}

int32_t pages_find(const PagePool *pool, Prefix before, const int32_t *tokens) {
  int32_t page = pool->buckets[bucket_of(pool, before, tokens)];
  while (page != NO_PAGE &&
         (pool->pages[page].before != before || memcmp(tokens_of(pool, page), tokens, PAGE_TOKEN_BYTES) != 0))
    page = pool->pages[page].next_in_bucket;
  return page;
}

Prefix pages_index(PagePool *pool, int32_t page, Prefix before, const int32_t *tokens, uint64_t now) {
  const int32_t equal = pages_find(pool, before, tokens);
  if (equal != NO_PAGE) {  // which counts as a use
    pages_hold(pool, equal);
    pages_release(pool, equal);
    return pool->pages[equal].prefix;
  }
  CachePage *entered = &pool->pages[page];
  entered->prefix = pages_new_prefix(pool);
  entered->before = before;
  entered->indexed_at = now;
  entered->bucket = bucket_of(pool, before, tokens);
  entered->next_in_bucket = pool->buckets[entered->bucket];
  pool->buckets[entered->bucket] = page;
  memcpy(tokens_of(pool, page), tokens, PAGE_TOKEN_BYTES);
  return entered->prefix;
}
