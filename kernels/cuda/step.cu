// Lays a Batch out as a Step: one block of bytes, uploaded with one copy.
#include <algorithm>
#include <tuple>

#include "kernels/cuda/step.cuh"

static bool speculates(const BatchSequence &sequence) { return sequence.drafts > 0 || sequence.follows; }
static size_t drafts_bytes(const StepShape &shape) {
  return shape.speculates ? shape.sequences * sizeof(StepDrafts) : 0;
}

StepShape step_shape(const Batch &batch, int tile_rows, int singles) {
  StepShape shape = {};
  shape.rows = batch.row_count;
  shape.sequences = batch.sequence_count;
  shape.outputs = batch.output_count;
  shape.spans = batch.span_count;
  shape.tile_rows = tile_rows;
  shape.singles = singles;
  shape.top_count = batch.top_count;
  shape.scored = batch.scored;
  for (int i = 0; tile_rows > 0 && i < batch.sequence_count; i++) {
    if (singles == 0 || batch.sequences[i].rows > 1)
      shape.tiles += blocks_of(batch.sequences[i].rows, tile_rows);
  }
  shape.speculates = std::any_of(batch.sequences, batch.sequences + batch.sequence_count, speculates);
  for (int i = 0; i < batch.output_count; i++) {
    if (batch.outputs[i].target != TARGET_SAMPLE) continue;
    const Sampling &sampling = batch.sequences[batch.outputs[i].sequence].sampling;
    shape.samples = true;
    shape.draws |= sampling.temperature > 0;
    shape.adjusts |= sampling_adjusts(&sampling);
  }
  shape.advances = shape.decodes() && shape.outputs == shape.rows && !shape.scored && !shape.speculates;
  return shape;
}

size_t step_bytes(const StepShape &shape, int context) {
  return shape.rows * (sizeof(StepRow) + sizeof(int)) + shape.outputs * sizeof(StepOutput) +
         shape.spans * sizeof(StepSpan) + shape.listed_tiles() * sizeof(StepTile) + drafts_bytes(shape) +
         shape.sequences * (sizeof(Sampling) + blocks_of(context, PAGE_TOKENS) * sizeof(int));
}

Step step_at(char *memory, const StepShape &shape, int context) {
  Step step = {};
  step.shape = shape;
  step.rows = reinterpret_cast<StepRow *>(memory);
  step.outputs = reinterpret_cast<StepOutput *>(step.rows + shape.rows);
  step.spans = reinterpret_cast<StepSpan *>(step.outputs + shape.outputs);
  step.tiles = reinterpret_cast<StepTile *>(step.spans + shape.spans);
  step.sampling = reinterpret_cast<Sampling *>(reinterpret_cast<char *>(step.tiles + shape.listed_tiles()) +
                                               drafts_bytes(shape));
  step.places = reinterpret_cast<int *>(step.sampling + shape.sequences);
  step.pages = step.places + shape.rows;
  step.pages_per_sequence = blocks_of(context, PAGE_TOKENS);
  return step;
}

static void write_drafts(const Step &step, const Batch &batch) {
  std::fill_n(step.drafts(), batch.sequence_count, StepDrafts{});
  for (const StepOutput *output = step.outputs; output < step.outputs + batch.output_count; output++) {
    const BatchSequence &sequence = batch.sequences[output->sequence];
    StepDrafts &drafts = step.drafts()[output->sequence];
    if (speculates(sequence) && drafts.rows == 0)
      drafts = {output->row, sequence.rows, sequence.follows, output->result};
  }
}

size_t step_write(const Step &step, const Batch &batch, int first_result, int first_sum, int vocabulary,
                  int slot_rows) {
  const int tile_rows = step.shape.tile_rows;
  StepTile *tile = step.tiles, *single = step.tiles + step.shape.tiles;
  int biases = 0;
  for (int index = 0, row = 0; index < batch.sequence_count; index++) {
    const BatchSequence &sequence = batch.sequences[index];
    for (int i = 0; tile_rows > 0 && i < sequence.rows; i += tile_rows) {
      *(sequence.rows == 1 && step.shape.singles ? single++ : tile++) = {
          row + i, std::min(tile_rows, sequence.rows - i), sequence.position + i, index};
    }
    for (int i = 0; i < sequence.rows; i++, row++) {
      const int position = sequence.position + i;
      step.rows[row] = {batch.tokens[row], position, index,
                        sequence.slot * slot_rows + (sequence.drafts ? i : 0)};
      step.places[row] = sequence.pages[position / PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS;
    }
    step.sampling[index] = sequence.sampling;
    step.sampling[index].first_bias = biases;
    std::copy_n(sequence.biases, sequence.sampling.bias_count, step.biases() + biases);
    const int words = sequence.sampling.masked ? (1 + sequence.drafts) * mask_words(vocabulary) : 0;
    std::copy_n(sequence.mask, words, step.mask_of(step.sampling[index]));
    biases += sequence.sampling.bias_count + words * sizeof(uint32_t) / sizeof(TokenBias);
    int *pages = step.pages + size_t(index) * step.pages_per_sequence;
    const int used = blocks_of(sequence.position + sequence.rows, PAGE_TOKENS);
    std::fill(std::copy_n(sequence.pages, used, pages), pages + step.pages_per_sequence, 0);
  }
  // The longest tiles start first, so that short ones fill the GPU at the end. That holds within groups of
  // sequences, each small enough for its keys and values to stay in L2 while its tiles share them.
  constexpr int GROUP_ROWS = 8192;
  const auto order = [&](const StepTile &a) {
    const int sequence_row = a.first_row - (a.position - batch.sequences[a.sequence].position);
    return std::make_tuple(sequence_row / GROUP_ROWS, -a.position, a.first_row);
  };
  std::sort(step.tiles, tile, [&](const StepTile &a, const StepTile &b) { return order(a) < order(b); });
  for (int i = 0; i < batch.output_count; i++) {
    const BatchOutput &output = batch.outputs[i];
    step.outputs[i] = {output.row, output.sequence, output.target, first_result + i};
  }
  for (int i = 0; i < batch.span_count; i++)
    step.spans[i] = {batch.spans[i].row, batch.spans[i].rows, first_sum + i, 0};
  if (step.shape.speculates) write_drafts(step, batch);
  return biases * sizeof(TokenBias);
}
