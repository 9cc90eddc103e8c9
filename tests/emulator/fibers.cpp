// Runs a grid: each block in turn, each of its threads on a stack of its own until it has to wait.
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/emulator/emulator.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 256 * 1024;
constexpr unsigned MAX_THREADS = 1024;

struct Copy {
  uint4 *destination;
  const uint4 *source;
  size_t group;
};

struct Fiber {
  void *resume_at[5];
  bool running;
  const unsigned *waits_on;  // a meeting's round, until it is no longer `waits_past`
  unsigned waits_past;
  std::vector<Copy> copies;
  size_t committed_groups;
};

// Of a warp or a block. What one round gathers stays readable while the next one fills.
struct Meeting {
  unsigned expected, arrived, round;
  bool votes[2];
  Offer offers[2][32];

  void close_if_full() {
    if (arrived == 0 || arrived < expected) return;
    arrived = 0;
    votes[++round % 2] = false;
  }
};

Fiber fibers[MAX_THREADS];
Meeting block, warps[MAX_THREADS / 32];
void *scheduler[5];
const std::function<void()> *thread_body;
char *shared_memory;

// swapcontext makes a system call on every switch, which would be most of the run time. These do not.
__attribute__((noinline, no_sanitize("address", "undefined"))) void jump(void **to) {
  __builtin_longjmp(to, 1);
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void switch_fiber(void **from, void **to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

void fiber_main() {
  for (Fiber &self = fibers[threadIdx.x];; self.running = false) {
    switch_fiber(self.resume_at, scheduler);
    (*thread_body)();
    for (Meeting *meeting : {&block, &warps[threadIdx.x / 32]}) {
      meeting->expected--;
      meeting->close_if_full();
    }
  }
}

__attribute__((noinline, no_sanitize("address", "undefined"))) void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) abort();
  context.uc_stack = {stack, 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

void attend(Meeting &meeting) {
  Fiber &self = fibers[threadIdx.x];
  self.waits_on = &meeting.round;
  self.waits_past = meeting.round;
  meeting.arrived++;
  meeting.close_if_full();
  if (meeting.round == self.waits_past) switch_fiber(self.resume_at, scheduler);
}

// Each warp goes as far as it can before the next starts, which makes a missing barrier show.
bool run_warp(unsigned warp) {
  bool progressed = false;
  for (bool again = true; std::exchange(again, false);) {
    for (unsigned i = warp * 32; i < std::min(warp * 32 + 32, blockDim.x); i++) {
      Fiber &fiber = fibers[i];
      if (!fiber.running || (fiber.waits_on && *fiber.waits_on == fiber.waits_past)) continue;
      threadIdx.x = i;
      switch_fiber(scheduler, fiber.resume_at);
      progressed = again = true;
    }
  }
  return progressed;
}

void run_block() {
  block.expected = blockDim.x;
  block.votes[block.round % 2] = false;
  for (unsigned i = 0; i < blockDim.x; i++) {
    fibers[i].running = true;
    fibers[i].waits_on = nullptr;
    fibers[i].copies.clear();
    warps[i / 32].expected = i % 32 + 1;
  }
  while (block.expected > 0) {
    bool progressed = false;
    for (unsigned warp = 0; warp * 32 < blockDim.x; warp++) progressed |= run_warp(warp);
    if (progressed) continue;
    fputs("emulator: a block's threads wait at different barriers\n", stderr);
    abort();
  }
}

}  // namespace

cudaError_t run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
  static unsigned started = 0;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (gridDim.x * gridDim.y * gridDim.z == 0 || std::max(gridDim.y, gridDim.z) > 65535 || blockDim.x == 0 ||
      blockDim.x > MAX_THREADS || config.dynamicSmemBytes > MAX_SHARED_BYTES) {
    return cudaErrorInvalidConfiguration;
  }
  for (; started < blockDim.x; started++) {
    threadIdx.x = started;
    start_fiber();
  }
  thread_body = &thread;
  if (posix_memalign(reinterpret_cast<void **>(&shared_memory), 1024, config.dynamicSmemBytes) != 0) abort();
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        memset(shared_memory, 0xFF, config.dynamicSmemBytes);
        run_block();
      }
    }
  }
  free(shared_memory);
  return cudaSuccess;
}

char *dynamic_shared() { return shared_memory; }

bool sync_block(bool vote) {
  bool &votes = block.votes[block.round % 2];
  votes |= vote;
  attend(block);
  return votes;
}

const Offer *sync_warp(const void *offer, size_t bytes) {
  Meeting &warp = warps[threadIdx.x / 32];
  if (warp.expected != 32) {
    fputs("emulator: a warp-wide operation lacks some lanes\n", stderr);
    abort();
  }
  Offer *offers = warp.offers[warp.round % 2];
  memcpy(offers[threadIdx.x % 32].bytes, offer, bytes);
  attend(warp);
  return offers;
}

void queue_copy(void *destination, const void *source) {
  Fiber &self = fibers[threadIdx.x];
  memset(destination, 0xFF,
         sizeof(uint4));  // it may land at any time, so nobody may still need what was there
  self.copies.push_back(
      {static_cast<uint4 *>(destination), static_cast<const uint4 *>(source), self.committed_groups});
}

void commit_copies() { fibers[threadIdx.x].committed_groups++; }

void finish_copies(size_t pending_groups) {
  Fiber &self = fibers[threadIdx.x];
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group + pending_groups < self.committed_groups; ++copy) {
    *copy->destination = copy->source ? *copy->source : uint4{};
  }
  self.copies.erase(self.copies.begin(), copy);
}

}  // namespace emulator
