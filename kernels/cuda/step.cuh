// A batch as kernels see it. It lives in device memory, so that one captured graph serves every step of its
// shape.
#pragma once

#include "kernels/cuda/launch.cuh"

struct alignas(16) StepRow {
  int token, position, sequence;
  int slot;  // where its sampled token goes: slot_rows for each of the batch's slots, so a draft has its own
};

struct alignas(16) StepOutput {
  int row, sequence, target;
  int result;  // where its TokenResult goes in the host's ring
};

// Consecutive rows of one sequence, which one block of tiled attention takes.
struct alignas(16) StepTile {
  int first_row, rows, position, sequence;
};

struct alignas(16) StepSpan {
  int row, rows;
  int result;  // where its sum goes in the host's ring
  int unused;
};

// A sequence that has drafts or follows. For any other, `rows` is 0.
struct alignas(16) StepDrafts {
  int first_row, rows, follows;
  int first_result;
};

inline int slot_rows(const RunnerConfig &config) { return 1 + config.max_drafts; }

// All that decides a step's launches. It has no padding, and compares as bytes.
struct StepShape {
  int rows, sequences, outputs, spans, tiles, tile_rows, splits, top_count;
  int long_context;  // 1 if a decoding sequence is past LONG_CONTEXT
  int singles;       // sequences of one row that attend without tiles
  int tuning;        // from Workspace::find_tuning
  int adjusts;       // 1 if some output samples with a penalty, a bias or a mask
  int speculates;    // 1 if some sequence has drafts or follows
  bool samples;      // some output samples a token
  bool draws;        // at a temperature above 0
  bool scored;
  bool advances;  // a decode step that leaves the next one's description behind, so the host uploads nothing

  __host__ __device__ bool decodes() const { return rows == sequences; }
  __host__ __device__ int listed_tiles() const { return tiles + (decodes() ? 0 : singles); }
};

struct Step {
  StepShape shape;
  StepRow *rows;
  StepOutput *outputs;
  StepSpan *spans;
  Sampling *sampling;  // [sequences]
  StepTile *tiles;     // in the order that they should start; then the singles, unless all rows are
  int *places;         // [rows]: page * PAGE_TOKENS + the place in it
  int *pages;          // [sequences, pages_per_sequence]
  int pages_per_sequence;

  __device__ int single_row(int index) const {
    return shape.decodes() ? index : tiles[shape.tiles + index].first_row;
  }
  // [sequences], if the step speculates.
  __host__ __device__ StepDrafts *drafts() const {
    return reinterpret_cast<StepDrafts *>(sampling) - shape.sequences;
  }
  __host__ __device__ const int *pages_of(int sequence) const {
    return pages + size_t(sequence) * pages_per_sequence;
  }
  // They come last, so that their number is no part of the shape. A sequence's start at its first_bias.
  __host__ __device__ TokenBias *biases() const {
    return reinterpret_cast<TokenBias *>(pages + size_t(shape.sequences) * pages_per_sequence);
  }
  // A sequence's masks follow its biases.
  __host__ __device__ uint32_t *mask_of(const Sampling &sequence) const {
    return reinterpret_cast<uint32_t *>(biases() + sequence.first_bias + sequence.bias_count);
  }
  // A step advanced past the end of its context never runs, so any page does for it.
  __host__ __device__ int place_of(const StepRow &row) const {
    return pages_of(row.sequence)[row.position / PAGE_TOKENS % pages_per_sequence] * PAGE_TOKENS +
           row.position % PAGE_TOKENS;
  }
};

// One layer's keys and values: [pages, keys then values, kv_heads, PAGE_TOKENS, head_size].
struct Cache {
  void *data;
  int kv_heads, head_size;

  __host__ __device__ int head_elements() const { return PAGE_TOKENS * head_size; }
  __host__ __device__ int values_offset() const { return kv_heads * head_elements(); }
  __host__ __device__ size_t page_elements() const { return size_t{2} * values_offset(); }
  // Where the first head's key of a token starts.
  __device__ size_t offset(unsigned place) const {
    return place / PAGE_TOKENS * page_elements() + place % PAGE_TOKENS * head_size;
  }
  __device__ size_t offset(const int *pages, int position) const {
    return pages[position / PAGE_TOKENS] * page_elements() + position % PAGE_TOKENS * head_size;
  }
};

// What an advancing step does to a row's description: the device to its own, the host to its copy.
struct NextRow {
  StepRow row;
  StepOutput output;
  int place;

  __host__ __device__ NextRow(const Step &step, int index, int max_rows)
      : row(step.rows[index]), output(step.outputs[index]) {
    row.token = TOKEN_SAMPLED;
    row.position++;
    output.result = (output.result + max_rows) % (MAX_STEPS_IN_FLIGHT * max_rows);  // the ring's next turn
    place = step.place_of(row);
  }
  __host__ __device__ void write(const Step &step, int index) const {
    step.rows[index] = row;
    step.outputs[index] = output;
    step.places[index] = place;
  }
};

// Writing a Step, on the host. `tile_rows` is 0 where attention needs no tiles, and `singles` is none or all
// of the sequences of one row.
StepShape step_shape(const Batch &batch, int tile_rows, int singles);
size_t step_bytes(const StepShape &shape, int context);
Step step_at(char *memory, const StepShape &shape, int context);
// Returns the bytes of biases and masks that it wrote past step_bytes.
size_t step_write(const Step &step, const Batch &batch, int first_result, int first_sum, int vocabulary,
                  int slot_rows);
