#include "tools/server/queue.h"

static void join(Chain *chain, Chain more) {
  *(chain->first ? &chain->last->next : &chain->first) = more.first;
  chain->last = more.last;
  chain->last->next = NULL;
}

void chain_add(Chain *chain, Link *link) { join(chain, (Chain){link, link}); }

void *chain_take(Chain *chain) {
  Link *link = chain->first;
  if (link) chain->first = link->next;
  return link;
}

bool queue_add(Queue *queue, Chain chain) {
  pthread_mutex_lock(&queue->lock);
  const bool was_empty = !queue->chain.first;
  join(&queue->chain, chain);
  pthread_mutex_unlock(&queue->lock);
  pthread_cond_signal(&queue->changed);
  return was_empty;
}

void queue_add_one(Queue *queue, Link *link) { queue_add(queue, (Chain){link, link}); }

Chain queue_take(Queue *queue, bool wait) {
  pthread_mutex_lock(&queue->lock);
  while (wait && !queue->chain.first && !queue->closed) pthread_cond_wait(&queue->changed, &queue->lock);
  const Chain chain = queue->chain;
  queue->chain = (Chain){0};
  pthread_mutex_unlock(&queue->lock);
  return chain;
}

void queue_close(Queue *queue) {
  pthread_mutex_lock(&queue->lock);
  queue->closed = true;
  pthread_mutex_unlock(&queue->lock);
  pthread_cond_signal(&queue->changed);
}
