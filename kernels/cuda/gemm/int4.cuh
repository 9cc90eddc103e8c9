// 4-bit weights as a GPU holds them, laid out for the streaming GEMM.
//
// A matrix is [tiles of 128 rows, strips]. A strip is one group of each of a tile's rows: first its codes
// [128, 4] words, then int4_scale_and_zero [128]. So a stage of the ring is one unbroken copy, and a warp's
// reads of it have no bank conflicts. Word t of a group has what lane t of a quad gives mma: the pair j of
// codes from 8j + 2t lies at bits 4j and 16 + 4j. Rows and groups are padded with zeros to whole tiles and
// stages.
//
// A weight is taken as its group's scale times twice (code - zero), and its row's scale is half as large.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/select/candidates.cuh"

struct Int4Strip {
  alignas(16) uint32_t codes[STREAMING_COLUMNS][4];
  uint32_t words[STREAMING_COLUMNS];
};

constexpr int INT4_STAGE_STRIPS = 2 * TILE_K / INT4_GROUP;

__host__ __device__ constexpr size_t int4_tile_strips(int k) {
  return blocks_of(k, INT4_STAGE_STRIPS * INT4_GROUP) * INT4_STAGE_STRIPS;
}

// The strip that holds a weight of a matrix [n, k].
__host__ __device__ constexpr size_t int4_strip_index(int k, int row, int column) {
  return row / STREAMING_COLUMNS * int4_tile_strips(k) + column / INT4_GROUP;
}

// Stores one of a strip's rows.
inline void pack_int4_group(Int4Strip &strip, int row, const Int4Group &group) {
  for (int t = 0; t < 4; t++) {
    uint32_t word = 0;
    for (int j = 0; j < 4; j++)
      word |= (group.codes[8 * j + 2 * t] | uint32_t{group.codes[8 * j + 2 * t + 1]} << 16) << 4 * j;
    strip.codes[row][t] = word;
  }
  strip.words[row] = int4_scale_and_zero(&group);
}

// A group's constants as 16-bit pairs. A code moves into a mantissa whose steps are quarters, and so does the
// zero point. Their difference is exact, and only the product is rounded.
template <typename T>
struct Int4Dequantizer {
  static constexpr uint32_t EXPONENT =
      std::is_same_v<T, half> ? 0x5C : 0x42;  // the upper byte of 256, or of 32
  uint32_t scales, negated_zeros;

  // The zero point's byte is far below what the scale keeps.
  __device__ explicit Int4Dequantizer(uint32_t word) {
    scales = round_pair<T>(same_bits<float>(word), same_bits<float>(word));
    negated_zeros = __byte_perm(word, EXPONENT | 0x80, 0x4040);
  }

  __device__ uint32_t pair(uint32_t codes, int j) const {
    const uint32_t offset =
        mask_and_set(j ? codes >> (4 * j - 3) : codes << 3, 0x00780078, EXPONENT * 0x01000100);
    if constexpr (std::is_same_v<T, half>) {
      const half2 difference = __hadd2(same_bits<half2>(offset), same_bits<half2>(negated_zeros));
      return same_bits<uint32_t>(__hmul2(difference, same_bits<half2>(scales)));
    } else {
      return fma_bf16_pairs(fma_bf16_pairs(offset, 0x3F803F80U, negated_zeros), scales,
                            0x80008000U);  // 1 and -0
    }
  }
};

// N weights of a row of a matrix [n, k], from a column that N divides. A 4-bit one's scale is rounded to T.
template <typename T, int N, typename W>
__device__ inline void load_weights(float *out, const W *matrix, int k, int row, int column) {
  if constexpr (std::is_same_v<W, Int4Strip>) {
    const Int4Strip &strip = matrix[int4_strip_index(k, row, column)];
    const uint32_t word = strip.words[row % STREAMING_COLUMNS];
    const auto codes = *reinterpret_cast<const Pack<uint32_t, (N + 1) / 2> *>(
        &strip.codes[row % STREAMING_COLUMNS][column % 8 / 2]);
    const float scale = static_cast<T>(same_bits<float>(sizeof(T) == 2 ? word : word & ~0xFFU));
    UNROLL
    for (int i = 0; i < N; i++) {
      const uint32_t code =
          codes.at[i / 2] >> (column % INT4_GROUP / 8 * 4 + (N == 1 ? column : i) % 2 * 16) & 15;
      // In the mantissa of 2^21, whose steps are quarters too.
      out[i] =
          scale * (same_bits<float>(0x4A000000 | code << 3) - same_bits<float>(0x4A000000 | (word & 0xFF)));
    }
  } else {
    load_floats<N>(out, matrix + size_t(row) * k + column);
  }
}

// As with_weight_type, for the kernels that also read 4 bits.
template <typename T, typename Body>
void with_any_weight_type(DType type, Body body) {
  type == DTYPE_I4 ? body(Int4Strip{}) : with_weight_type<T>(type, body);
}
