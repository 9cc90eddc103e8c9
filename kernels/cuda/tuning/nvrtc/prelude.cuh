// The little that the kernels use of the standard library and of the toolkit's headers, which need not be
// installed where NVRTC runs.
#pragma once

using int8_t = signed char;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int16_t = short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;

#define UINT16_MAX 65535
#define INFINITY __int_as_float(0x7F800000)

namespace std {

template <typename A, typename B>
constexpr bool is_same_v = false;
template <typename A>
constexpr bool is_same_v<A, A> = true;

template <bool FIRST, typename A, typename B>
struct conditional {
  using type = A;
};
template <typename A, typename B>
struct conditional<false, A, B> {
  using type = B;
};
template <bool FIRST, typename A, typename B>
using conditional_t = typename conditional<FIRST, A, B>::type;

}  // namespace std

// The 16-bit types exist from sm_80 as far as conversions go, like the kernel that is specialised.
#define DEFINE_16_BIT_TYPE(name, ptx, round_two, widening)                              \
  struct name {                                                                         \
    uint16_t bits;                                                                      \
    name() = default;                                                                   \
    explicit name(float x) { asm("cvt.rn." ptx ".f32 %0, %1;" : "=h"(bits) : "f"(x)); } \
    explicit operator float() const {                                                   \
      float x;                                                                          \
      asm(widening : "=f"(x) : "h"(bits));                                              \
      return x;                                                                         \
    }                                                                                   \
  };                                                                                    \
  struct name##2 {                                                                      \
    uint32_t bits;                                                                      \
  };                                                                                    \
  inline name##2 round_two(float low, float high) {                                     \
    name##2 pair;                                                                       \
    asm("cvt.rn." ptx "x2.f32 %0, %1, %2;" : "=r"(pair.bits) : "f"(high), "f"(low));    \
    return pair;                                                                        \
  }

DEFINE_16_BIT_TYPE(half, "f16", __floats2half2_rn, "cvt.f32.f16 %0, %1;")
DEFINE_16_BIT_TYPE(nv_bfloat16, "bf16", __floats2bfloat162_rn, "mov.b32 %0, {0, %1};")

inline half2 __hsub2(half2 a, half2 b) {
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a.bits) : "r"(b.bits));
  return a;
}
