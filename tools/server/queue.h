// A first-in, first-out queue between threads.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// The first member of whatever is queued.
typedef struct Link {
  struct Link *next;
} Link;

// Start from {0}.
typedef struct {
  Link *first, *last;
} Chain;

void chain_add(Chain *chain, Link *link);
void *chain_take(Chain *chain);  // NULL if it is empty

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  Chain chain;
  bool closed;
} Queue;

#define EMPTY_QUEUE \
  { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER }

// Appends a chain that is not empty. Returns whether the queue was.
bool queue_add(Queue *queue, Chain chain);
void queue_add_one(Queue *queue, Link *link);

// Takes all there is. If told to `wait`, it gives nothing only once the queue is closed.
Chain queue_take(Queue *queue, bool wait);
void queue_close(Queue *queue);
