// Who holds each page of the KV cache, and an index of whole pages by the tokens that lead up to their ends.
//
// A page that nobody holds is free, but stays in the index until it is taken again. Free pages outside the
// index are taken first, then the others from the least recently used.
#pragma once

#include "kernels/backend.h"

// Names a run of whole pages from position 0. No name is given twice, so a page whose predecessor has been
// evicted can never be found.
typedef uint64_t Prefix;
enum { EMPTY_PREFIX = 0, NO_PAGE = -1 };

typedef struct {
  int holders;
  int32_t older, newer;  // in the ring of free pages
  Prefix prefix;         // that it ends; EMPTY_PREFIX outside the index
  Prefix before;         // that it follows
  int32_t bucket, next_in_bucket;
  uint64_t indexed_at;  // by the caller's clock
} CachePage;

typedef struct {
  int count, free;
  CachePage *pages;  // [count + 1]; the last is the head of the ring
  int32_t *tokens;   // [count, PAGE_TOKENS]
  int32_t *buckets;  // [count]
  Prefix last_prefix;
} PagePool;

// Close it after a failure too.
bool pages_open(PagePool *pool, int count, Error *error);
void pages_close(PagePool *pool);

// A page to write to, held once. There must be a free one; the first is page 0.
int32_t pages_take(PagePool *pool);
// The same for one free page, which leaves the index and keeps its contents.
void pages_take_back(PagePool *pool, int32_t page);
void pages_hold(PagePool *pool, int32_t page);
void pages_release(PagePool *pool, int32_t page);

// A prefix that no page ends. Only who has it can find the pages that follow it.
Prefix pages_new_prefix(PagePool *pool);
// The page with exactly tokens [PAGE_TOKENS] after `before`, or NO_PAGE.
int32_t pages_find(const PagePool *pool, Prefix before, const int32_t *tokens);
// Enters a held page, which nobody may write to again, unless its equal is there. Returns the prefix it ends.
Prefix pages_index(PagePool *pool, int32_t page, Prefix before, const int32_t *tokens, uint64_t now);
