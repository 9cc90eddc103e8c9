// Conversions between the number formats, vector loads and stores, and reductions.
#pragma once

#include <cstring>

#include "kernels/cuda/common/ptx.cuh"

#define UNROLL _Pragma("unroll")

constexpr unsigned ALL_LANES = 0xFFFFFFFFU;
constexpr float LOG2_E = 1.4426950408889634F;

template <typename Integer>
__host__ __device__ constexpr Integer blocks_of(Integer count, int size) {
  return (count + size - 1) / size;
}

template <typename To, typename From>
__device__ inline To same_bits(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void *>(&to), &from, sizeof to);
  return to;
}

// N values that move as one access, or as several of 16 bytes.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <typename T>
__device__ inline uint32_t round_pair(float low, float high) {
  if constexpr (std::is_same_v<T, half>) {
    return same_bits<uint32_t>(__floats2half2_rn(low, high));
  } else {
    return same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
  }
}

// An INT8 code q as a GPU holds it: the byte q + 128, which stands for q / 128. Its row's scale is 128
// times as large.
struct Int8 {
  uint8_t biased;

  __device__ explicit operator float() const { return (biased - 128) * 0x1p-7F; }
};

// Bytes `low` and `high` of four, as an exact 16-bit pair. A byte is permuted into a mantissa, and one more
// instruction takes the bias off: several times faster than a conversion.
template <typename T>
__device__ inline uint32_t dequantize_int8_pair(uint32_t bytes, int low, int high) {
  const uint32_t selector = 0x4040 + low + 256 * high;
  if constexpr (std::is_same_v<T, half>) {
    const half2 above_eight = same_bits<half2>(__byte_perm(bytes, 0x48U, selector));
    return same_bits<uint32_t>(__hsub2(above_eight, same_bits<half2>(0x48804880U)));  // 9
  } else {
    // Eight bits do not fit a mantissa, but the subnormals and the first normals are evenly spaced, by
    // 2^-133.
    return fma_bf16_pairs(__byte_perm(bytes, 0, selector), 0x7E807E80U, 0xBF80BF80U);  // 2^126 and -1
  }
}

template <typename T>
__device__ inline uint2 dequantize_int8(uint32_t bytes) {
  return make_uint2(dequantize_int8_pair<T>(bytes, 0, 1), dequantize_int8_pair<T>(bytes, 2, 3));
}

template <int N, typename T>
__device__ inline void load_floats(float *out, const T *source) {
  const Pack<T, N> pack = *reinterpret_cast<const Pack<T, N> *>(source);
  UNROLL
  for (int i = 0; i < N; i++) out[i] = static_cast<float>(pack.at[i]);
}

template <int N, typename T>
__device__ inline void store_floats(T *destination, const float *values) {
  if constexpr (sizeof(T) == 2 && N % 2 == 0) {
    Pack<uint32_t, N / 2> pairs;
    UNROLL
    for (int i = 0; i < N / 2; i++) pairs.at[i] = round_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Pack<uint32_t, N / 2> *>(destination) = pairs;
  } else {
    Pack<T, N> pack;
    UNROLL
    for (int i = 0; i < N; i++) pack.at[i] = static_cast<T>(values[i]);
    *reinterpret_cast<Pack<T, N> *>(destination) = pack;
  }
}

// To global memory, 8 or 16 bytes.
template <int N, typename T>
__device__ inline void store_floats_if(bool wanted, T *destination, const float *values) {
  std::conditional_t<sizeof(T) * N == 16, uint4, uint2> bits;
  Pack<uint32_t, sizeof bits / 4> words;
  UNROLL
  for (size_t i = 0; i < sizeof bits / 4; i++) {
    if constexpr (sizeof(T) == 2) {
      words.at[i] = round_pair<T>(values[2 * i], values[2 * i + 1]);
    } else {
      words.at[i] = same_bits<uint32_t>(values[i]);
    }
  }
  store_if(wanted, destination, same_bits<decltype(bits)>(words));
}

// 8 bytes, or a multiple of 16, that no other thread of the multiprocessor needs.
template <typename V>
__device__ inline V load_once(const void *source) {
  if constexpr (sizeof(V) == 8) {
    return same_bits<V>(load_streaming_half(source));
  } else {
    Pack<uint4, sizeof(V) / 16> pieces;
    UNROLL
    for (size_t i = 0; i < sizeof(V) / 16; i++)
      pieces.at[i] = load_streaming(static_cast<const uint4 *>(source) + i);
    return same_bits<V>(pieces);
  }
}

struct Sum {
  template <typename V>
  __device__ V operator()(V a, V b) const {
    return a + b;
  }
};

struct Max {
  template <typename V>
  __device__ V operator()(V a, V b) const {
    return a > b ? a : b;
  }
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Reduces over each run of LANES lanes. The whole warp calls it, and every lane gets its run's result.
template <int LANES = 32, typename V, typename Op = Sum>
__device__ inline V reduce_lanes(V value, Op op = {}) {
  UNROLL
  for (int gap = LANES / 2; gap > 0; gap /= 2) value = op(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

// Every thread gets the result. `nothing` is the operation's neutral value.
template <typename V, typename Op = Sum>
__device__ inline V reduce_block(V value, V nothing = 0, Op op = {}) {
  __shared__ V partial[32];
  const unsigned lane = threadIdx.x % 32;
  value = reduce_lanes(value, op);
  __syncthreads();  // an earlier call's readers are done
  if (lane == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return reduce_lanes(lane < blockDim.x / 32 ? partial[lane] : nothing, op);
}

// The assembler sinks loads below pdl_wait() unless something above it needs their values, which costs
// a third of decode speed. This is that need: a store to a word that nobody reads, taken once in 2^32 times.
struct EarlyLoads {
  uint32_t digest = 0;

  template <typename V>
  __device__ void hold(const V &value) {
    const auto words = same_bits<Pack<uint32_t, sizeof(V) / 4>>(value);
    UNROLL
    for (size_t i = 0; i < sizeof(V) / 4; i++) digest ^= words.at[i];
  }
  template <typename V, typename... Rest>
  __device__ void hold(const V &value, const Rest &...rest) {
    hold(value);
    hold(rest...);
  }
  __device__ void finish(uint32_t *sink) const {
    if (digest == 0x9E3779B9U) *sink = digest;
  }
};

// The assembler saves registers by issuing loads as they are needed, one round trip after another. It moves
// none below this.
__device__ inline void keep_loads_above() { __syncwarp(); }

// The sums of mma and wgmma. A warp holds 16 rows as fragments of 8 columns. Of each fragment a lane has four
// entries: two neighbouring columns in row lane_row(), and the same two 8 rows further down.
__device__ inline int lane_row() { return threadIdx.x % 32 / 4; }
__device__ inline int lane_col() { return threadIdx.x % 4 * 2; }
// Where a lane's entry i lies: in which half of the rows, and how far right of lane_col().
__device__ constexpr int frag_half(int i) { return i / 2 % 2; }
__device__ constexpr int frag_offset(int i) { return i / 4 * 8 + i % 2; }
__device__ constexpr int frag_index(int row_half, int fragment, int second) {
  return fragment * 4 + row_half * 2 + second;
}
// The same in a tile of which each warp has 16 rows.
__device__ inline int frag_row(int i) { return threadIdx.x / 32 * 16 + lane_row() + frag_half(i) * 8; }
__device__ inline int frag_col(int i) { return frag_offset(i) + lane_col(); }

// Tiles in shared memory have rows of 64 16-bit values, in eight 16-byte pieces whose order changes with the
// row. It keeps ldmatrix free of bank conflicts, and is the layout that wgmma and TMA call 128-byte swizzle.
constexpr int TILE_K = 64, TILE_ROW_BYTES = 128;

__device__ inline int swizzled(int row, int piece) { return row * TILE_ROW_BYTES + (piece ^ (row % 8)) * 16; }

// mma's b operands for rows first_row to first_row + 15 of a tile, at depths 16 * step to 16 * step + 15.
__device__ inline void load_b_operands(uint32_t (&out)[4], const char *tile, int first_row, int step) {
  const int lane = threadIdx.x % 32;
  load_matrices<false>(out, tile + swizzled(first_row + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
}
