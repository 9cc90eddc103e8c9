// Speculation's two ends of a step, as kernels/batch.h defines them. The first kernel completes the step's
// description from what earlier steps accepted, and the last one leaves that behind for the next step.
#include "kernels/cuda/launchers.cuh"
#include "kernels/lookup.h"

constexpr int DRAFT_THREADS = 512;

// One block a sequence.
__global__ void __launch_bounds__(DRAFT_THREADS) settle_kernel(const __grid_constant__ Drafting op) {
  pdl_wait();
  const Step &step = op.step;
  const int sequence = blockIdx.x;
  const StepDrafts about = step.drafts()[sequence];
  if (about.rows == 0) return;
  StepRow first = step.rows[about.first_row];
  const bool looks_up = about.rows > 1 && step.rows[about.first_row + 1].token == TOKEN_LOOKUP;
  if (about.follows) first.position = op.next_positions[first.slot];
  if (threadIdx.x == 0 && first.token == TOKEN_SAMPLED) first.token = op.sampled[first.slot];
  if (threadIdx.x == 0) op.page_tokens[step.place_of(first)] = first.token;
  __syncthreads();

  const LookupText text = {op.page_tokens, step.pages_of(sequence), first.position + 1};
  unsigned long long key = 0;
  if (looks_up) {
    for (int source = threadIdx.x; source < text.length; source += DRAFT_THREADS)
      key = Max{}(key, static_cast<unsigned long long>(lookup_key(&text, source)));
    key = reduce_block(key, 0ULL, Max{});
  }
  if (const int index = threadIdx.x; index < about.rows) {
    StepRow &row = step.rows[about.first_row + index];
    row.position = first.position + index;
    if (row.token == TOKEN_LOOKUP) row.token = lookup_draft(&text, key, index - 1);
    step.places[about.first_row + index] = step.place_of(row);
  }
  for (int i = threadIdx.x; i < step.shape.listed_tiles(); i += DRAFT_THREADS) {
    if (step.tiles[i].sequence == sequence) step.tiles[i].position = first.position;  // it has at most one
  }
}

// One warp a sequence, and one lane a row.
__global__ void accept_kernel(const __grid_constant__ Drafting op) {
  static_assert(MAX_DRAFTS < 32);
  pdl_wait();
  const StepDrafts about = op.step.drafts()[blockIdx.x];
  if (about.rows == 0) return;
  const StepRow *rows = op.step.rows + about.first_row;
  const int index = threadIdx.x, slot = rows[0].slot;
  const int token = index < about.rows ? op.sampled[slot + index] : 0;
  const bool goes_on = index + 1 < about.rows && rows[index + 1].token == token;
  const int last = -reduce_lanes(goes_on ? -32 : -index, Max{});  // of the rows that count
  if (index > last && index < about.rows) op.results[about.first_result + index].token = TOKEN_REJECTED;
  if (index != last) return;
  op.sampled[slot] = token;
  op.next_positions[slot] = rows[index].position + 1;
}

// Later kernels read the description before their PDL wait, so the next may start only once this has ended.
void settle_drafts(Stream &stream, const Drafting &op) {
  launch(stream, settle_kernel, {dim3(op.step.shape.sequences), DRAFT_THREADS}, op);
  stream.follows_kernel = false;
}

void accept_drafts(Stream &stream, const Drafting &op) {
  launch(stream, accept_kernel, {dim3(op.step.shape.sequences), 32}, op);
}
