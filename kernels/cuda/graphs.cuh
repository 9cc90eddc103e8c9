// Which steps replay as CUDA graphs. A graph serves one exact shape, holds hundreds of kilobytes, and costs
// the host several plain steps to capture. A server's steps come in thousands of shapes, so few are kept, and
// those are seldom replaced.
#pragma once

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
  static constexpr int KEPT = 64, REMEMBERED = 128;
  static constexpr int STEADY_STEPS = 32;  // of one shape in a row, which earn the place of another's graph

  Graph kept[KEPT];
  StepShape remembered[REMEMBERED];  // a ring of those that last ran plainly
  StepShape last;
  uint64_t steps, misses, steady;

  // The graph for a step, which the caller captures if it has no executable; or NULL to launch plainly. A
  // shape's first step always is, which loads its kernels outside a capture and keeps no first token waiting.
  Graph *find(const StepShape &shape) {
    steps++;
    steady = same_shape(shape, last) ? steady + 1 : 1;
    last = shape;
    Graph *oldest = kept;
    for (Graph &graph : kept) {
      if (same_shape(graph.shape, shape)) {
        graph.last_use = steps;
        return &graph;
      }
      if (graph.last_use < oldest->last_use) oldest = &graph;
    }
    if (oldest->executable ? steady < STEADY_STEPS : !seen_before(shape)) return nullptr;
    if (oldest->executable) cudaGraphExecDestroy(oldest->executable);
    return &(*oldest = {shape, nullptr, 0, steps});
  }

  bool seen_before(const StepShape &shape) {
    for (const StepShape &seen : remembered) {
      if (same_shape(seen, shape)) return true;
    }
    remembered[misses++ % REMEMBERED] = shape;
    return false;
  }

  void forget() {
    for (const Graph &graph : kept) {
      if (graph.executable) cudaGraphExecDestroy(graph.executable);
    }
    memset(this, 0, sizeof *this);
  }
};
