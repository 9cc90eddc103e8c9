// mma.m16n8k16 on the host, from the operand layout that kernels/cuda/common/ptx.cuh describes.
#include "tests/emulator/emulator.h"

extern "C" {
#include "engine/base/dtype.h"
}

namespace emulator {

void mma(float *sums, const uint32_t (&operands)[6], bool bf16) {
  // A warp leaves a meeting before any other runs, so one lane multiplies for all and the rest read its
  // result.
  static float product[16][8];
  static unsigned readers = 0;
  const Offer *offers = sync_warp(operands, sizeof operands);
  if (readers++ % 32 == 0) {
    float lanes[32][sizeof(Offer) / 2], a[16][16], b[16][8];
    dtype_to_f32(&lanes[0][0], offers, bf16 ? DTYPE_BF16 : DTYPE_F16, 32 * sizeof(Offer) / 2);
    for (int lane = 0; lane < 32; lane++) {
      const int g = lane / 4, t = lane % 4;
      for (int i = 0; i < 8; i++) a[g + i / 2 % 2 * 8][2 * t + i % 2 + i / 4 * 8] = lanes[lane][i];
      for (int i = 0; i < 4; i++) b[2 * t + i % 2 + i / 2 * 8][g] = lanes[lane][8 + i];
    }
    for (int row = 0; row < 16; row++) {
      for (int column = 0; column < 8; column++) {
        float sum = 0;
        for (int k = 0; k < 16; k++) sum += a[row][k] * b[k][column];
        product[row][column] = sum;
      }
    }
  }
  for (unsigned i = 0; i < 4; i++)
    sums[i] += product[threadIdx.x % 32 / 4 + i / 2 * 8][threadIdx.x % 4 * 2 + i % 2];
}

}  // namespace emulator
