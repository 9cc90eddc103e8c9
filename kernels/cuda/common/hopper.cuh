// The PTX that only sm_90a has, or that only its kernels use: wgmma, TMA, mbarrier and clusters.
#pragma once

#include <cuda.h>

#include "kernels/cuda/launch.cuh"

#ifndef __CUDACC_RTC__
// Describes 16-bit data to TMA, which delivers it in the 128-byte swizzle. `sizes` and `box` count elements
// from the innermost dimension; `strides` counts bytes from the second.
inline CUtensorMap tensor_map(Stream &stream, const void *data, int rank, const cuuint64_t *sizes,
                              const cuuint64_t *strides, const cuuint32_t *box) {
  static const auto encode = [] {
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint32_t every_element[] = {1, 1, 1, 1, 1};
  CUtensorMap map = {};
  if (!encode ||
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, const_cast<void *>(data), sizes, strides, box,
             every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    stream.note(cudaErrorNotSupported);
  }
  return map;
}
#endif

#if BUILT_FOR_HOPPER

// A tile in shared memory in the 128-byte swizzle, for wgmma. Adding n moves it on by 16 * n bytes.
__device__ inline uint64_t tile_descriptor(const void *tile) {
  constexpr uint64_t EIGHT_ROWS = 8 * TILE_ROW_BYTES / 16, SWIZZLE_128 = 1;
  return (shared_address(tile) & 0x3FFFF) / 16 | EIGHT_ROWS << 16 | EIGHT_ROWS << 32 | SWIZZLE_128 << 62;
}

__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING_GROUPS>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING_GROUPS) : "memory");
}

// Keeps the compiler from moving uses of `sums` across the wait that completes them.
template <int N>
__device__ inline void wgmma_settle(float (&sums)[N]) {
  UNROLL
  for (float &sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Makes this thread's writes to shared memory visible to wgmma.
__device__ inline void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// wgmma names every accumulator, so its operand lists are spelt out, eight registers at a time.
// clang-format off
#define NAMES_4 "%0,%1,%2,%3"
#define NAMES_8 NAMES_4 ",%4,%5,%6,%7"
#define NAMES_12 NAMES_8 ",%8,%9,%10,%11"
#define NAMES_16 NAMES_12 ",%12,%13,%14,%15"
#define NAMES_24 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_32 NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_40 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_48 NAMES_40 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_64 NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_80 NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_96 NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_112 NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_128 NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define EIGHT(i) FOUR(i), FOUR(i + 4)
#define SUMS_4 FOUR(0)
#define SUMS_8 EIGHT(0)
#define SUMS_12 EIGHT(0), FOUR(8)
#define SUMS_16 EIGHT(0), EIGHT(8)
#define SUMS_24 SUMS_16, EIGHT(16)
#define SUMS_32 SUMS_24, EIGHT(24)
#define SUMS_40 SUMS_32, EIGHT(32)
#define SUMS_48 SUMS_40, EIGHT(40)
#define SUMS_64 SUMS_48, EIGHT(48), EIGHT(56)
#define SUMS_80 SUMS_64, EIGHT(64), EIGHT(72)
#define SUMS_96 SUMS_80, EIGHT(80), EIGHT(88)
#define SUMS_112 SUMS_96, EIGHT(96), EIGHT(104)
#define SUMS_128 SUMS_112, EIGHT(112), EIGHT(120)

#define WGMMA_TYPED(type, columns, count, adds, operands, ...)                                        \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds ", 0;"                                    \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type                  \
               " {" NAMES_##count "}, " operands "; }" : SUMS_##count : __VA_ARGS__)
#define WGMMA(...)                                                   \
  if constexpr (std::is_same_v<T, half>) WGMMA_TYPED("f16", __VA_ARGS__); \
  else WGMMA_TYPED("bf16", __VA_ARGS__)

// sums [64, columns] = a [64, 16] x b [columns, 16], added to the old sums if `adds`. Each warp holds 16 rows,
// laid out as mma's sums for one run of eight columns after another.
// wgmma_registers has `a` in registers as for mma, and with TRANSPOSE takes b as [16, columns]. The macro's last
// arguments are the names of the seven operands after the sums.
#define DEFINE_WGMMA(columns, count, n0, n1, n2, n3, n4, n5, n6)                                                 \
  template <typename T>                                                                                          \
  __device__ inline void wgmma(float (&sums)[count], uint64_t a, uint64_t b, bool adds) {                        \
    WGMMA(columns, count, n2, n0 ", " n1 ", adds, 1, 1, 0, 0", "l"(a), "l"(b), "r"(int{adds}));                  \
  }                                                                                                              \
  template <typename T, bool TRANSPOSE>                                                                          \
  __device__ inline void wgmma_registers(float (&sums)[count], const uint32_t (&a)[4], uint64_t b, bool adds) {  \
    WGMMA(columns, count, n5, "{" n0 "," n1 "," n2 "," n3 "}, " n4 ", adds, 1, 1, " n6,                          \
          "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{adds}), "n"(int{TRANSPOSE}));              \
  }
DEFINE_WGMMA(8, 4, "%4", "%5", "%6", "%7", "%8", "%9", "%10")
DEFINE_WGMMA(16, 8, "%8", "%9", "%10", "%11", "%12", "%13", "%14")
DEFINE_WGMMA(24, 12, "%12", "%13", "%14", "%15", "%16", "%17", "%18")
DEFINE_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
DEFINE_WGMMA(48, 24, "%24", "%25", "%26", "%27", "%28", "%29", "%30")
DEFINE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
DEFINE_WGMMA(80, 40, "%40", "%41", "%42", "%43", "%44", "%45", "%46")
DEFINE_WGMMA(96, 48, "%48", "%49", "%50", "%51", "%52", "%53", "%54")
DEFINE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
DEFINE_WGMMA(160, 80, "%80", "%81", "%82", "%83", "%84", "%85", "%86")
DEFINE_WGMMA(192, 96, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
DEFINE_WGMMA(224, 112, "%112", "%113", "%114", "%115", "%116", "%117", "%118")
DEFINE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
// clang-format on

// An mbarrier in shared memory. Its phase ends when all arrivals, and all expected bytes, have come.
struct Barrier {
  uint64_t state;

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  __device__ void arrive_in_block(int rank) {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }
  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  __device__ void wait(int phase) {
    asm volatile(
        "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra AGAIN; }" ::"r"(shared_address(this)),
        "r"(phase)
        : "memory");
  }
};

__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void wait_for_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ inline void sync_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

// To the same place in the shared memory of the cluster's block `rank`, whose `full` counts the 16 bytes.
__device__ inline void send_to_block(int rank, float *shared, const float *four, Barrier &full) {
  asm volatile(
      "{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, "
      "%2;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [barrier]; "
      "}" ::"r"(shared_address(shared)),
      "r"(shared_address(&full)), "r"(rank), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
      : "memory");
}

// Named barriers, for a part of a block.
__device__ inline void sync_threads(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
__device__ inline void signal_threads(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

template <int REGISTERS>
__device__ inline void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
template <int REGISTERS>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

__device__ inline void prefetch_tensor_map(const void *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ inline void tma_load_2d(void *tile, const void *map, int inner, int outer, Barrier &full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(shared_address(tile)),
      "l"(map), "r"(shared_address(&full)), "r"(inner), "r"(outer)
      : "memory");
}

__device__ inline void tma_load_2d(void *tile, const void *map, int inner, int outer, Barrier &full,
                                   uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, "
      "{%3, %4}], "
      "[%2], %5;" ::"r"(shared_address(tile)),
      "l"(map), "r"(shared_address(&full)), "r"(inner), "r"(outer), "l"(policy)
      : "memory");
}

// For bytes that are read once. `bytes` is a multiple of 16.
__device__ inline void copy_bulk(void *shared, const void *source, uint32_t bytes, Barrier &full,
                                 uint64_t policy = l2_policy()) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(shared_address(shared)),
      "l"(source), "r"(bytes), "r"(shared_address(&full)), "l"(policy)
      : "memory");
}

// The three middle coordinates are 0. The tile lands in BLOCKS blocks of the cluster, from `first_rank`.
// Unless it `evicts` first it gets no policy at all, since evict_normal here slows the kernels that follow.
template <int BLOCKS>
__device__ inline void tma_load_5d(void *tile, const void *map, int inner, int outer, Barrier &full,
                                   bool evicts, int first_rank) {
#define TMA_LOAD(modifiers, operands)                                                                  \
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" modifiers \
               " [%0], [%1, {%3, %5, %5, %5, %4}], [%2]" operands ";" ::"r"(shared_address(tile)),     \
               "l"(map), "r"(shared_address(&full)), "r"(inner), "r"(outer), "r"(0),                   \
               "h"(static_cast<uint16_t>(((1 << BLOCKS) - 1) << first_rank)), "l"(l2_policy())         \
               : "memory")
  if (BLOCKS > 1 && evicts) TMA_LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
  if (BLOCKS > 1 && !evicts) TMA_LOAD(".multicast::cluster", ", %6");
  if (BLOCKS == 1 && evicts) TMA_LOAD(".L2::cache_hint", ", %7");
  if (BLOCKS == 1 && !evicts) TMA_LOAD("", "");
#undef TMA_LOAD
}

#endif
