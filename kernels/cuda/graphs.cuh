// Which steps replay as CUDA graphs. A graph serves one exact shape, and capturing it costs the host as much
// as several plain steps, so captures are rationed: a server's steps come in thousands of shapes.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/cuda/step.cuh"

inline bool same_shape(const StepShape &a, const StepShape &b) { return memcmp(&a, &b, sizeof a) == 0; }

struct Graph {
  StepShape shape;
  cudaGraphExec_t executable;
  uint64_t launches, last_use;
};

// Starts zeroed.
struct Graphs {
  static constexpr int KEPT = 256, REMEMBERED = 128;
  // A capture adds to a debt, and every step pays off 1. Prompts seldom repeat, and so have less credit.
  static constexpr int CAPTURE_COST = 32, DECODE_CREDIT = 128 * CAPTURE_COST,
                       PROMPT_CREDIT = 16 * CAPTURE_COST;

  Graph kept[KEPT];
  StepShape remembered[REMEMBERED];  // a ring of those that last ran plainly, which so evict no graph
  uint64_t steps, misses;
  int debt;

  // The graph for a step, which the caller captures if it has no executable; or NULL to launch plainly. A
  // shape's first step always is, which loads its kernels outside a capture and keeps no first token waiting.
  Graph *find(const StepShape &shape) {
    steps++;
    debt -= debt > 0;
    Graph *oldest = kept;
    for (Graph &graph : kept) {
      if (same_shape(graph.shape, shape)) return graph.last_use = steps, &graph;
      if (graph.last_use < oldest->last_use) oldest = &graph;
    }
    if (std::none_of(remembered, remembered + REMEMBERED,
                     [&](const StepShape &seen) { return same_shape(seen, shape); })) {
      remembered[misses++ % REMEMBERED] = shape;
      return nullptr;
    }
    if (debt > (shape.decodes() ? DECODE_CREDIT : PROMPT_CREDIT)) return nullptr;
    debt += CAPTURE_COST;
    if (oldest->executable) cudaGraphExecDestroy(oldest->executable);
    return &(*oldest = {shape, nullptr, 0, steps});
  }

  void forget() {
    for (const Graph &graph : kept) {
      if (graph.executable) cudaGraphExecDestroy(graph.executable);
    }
    memset(this, 0, sizeof *this);
  }
};
