// Hopper's warpgroup matrix product: D[64 x N] += A[64 x 32 bytes] * B[32 bytes x N], from shared memory.
//
// Warp w of the four holds rows 16w to 16w + 15. Its d[n] is the 16 x 8 block of columns 8n to 8n + 7, laid out as
// in core/mma.cuh. These instructions exist only in code compiled for sm_90a, where JS_HOPPER is 1.
#pragma once

#include "core/mma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define JS_HOPPER 1
#else
#define JS_HOPPER 0
#endif

namespace jsparse {

// Describes a matrix whose rows are `RowBytes` long (64 or 128) and swizzled: 16-byte chunk c of a row lies at
// c ^ (bits 7 to 9 of the row's address), cut to the row's length. `panel_bytes` separates the 128-byte wide panels of
// a transposed operand.
template <int RowBytes>
JS_DEVICE uint64_t matrix_descriptor(uint32_t address, uint32_t panel_bytes = 16) {
  constexpr uint64_t kHigh = uint64_t(RowBytes == 128 ? 1 : 2) << 30 | 8 * RowBytes >> 4;
  return kHigh << 32 | panel_bytes >> 4 << 16 | (address & 0x3ffff) >> 4;
}

// `sum` is the constraint of a sum: "+f" or "+r".
#define JS_BLOCK(sum, n) sum(d[n][0]), sum(d[n][1]), sum(d[n][2]), sum(d[n][3])
#define JS_SUMS(sum, n) JS_BLOCK(sum, n), JS_BLOCK(sum, n + 1), JS_BLOCK(sum, n + 2), JS_BLOCK(sum, n + 3)
#define JS_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define JS_NAMES_64 JS_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define JS_NAMES_96 JS_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define JS_NAMES_128 JS_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define JS_NAMES_160 JS_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define JS_NAMES_192 JS_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define JS_NAMES_224 JS_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define JS_NAMES_256 JS_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define JS_SUMS_32(sum) JS_SUMS(sum, 0)
#define JS_SUMS_64(sum) JS_SUMS_32(sum), JS_SUMS(sum, 4)
#define JS_SUMS_96(sum) JS_SUMS_64(sum), JS_SUMS(sum, 8)
#define JS_SUMS_128(sum) JS_SUMS_96(sum), JS_SUMS(sum, 12)
#define JS_SUMS_160(sum) JS_SUMS_128(sum), JS_SUMS(sum, 16)
#define JS_SUMS_192(sum) JS_SUMS_160(sum), JS_SUMS(sum, 20)
#define JS_SUMS_224(sum) JS_SUMS_192(sum), JS_SUMS(sum, 24)
#define JS_SUMS_256(sum) JS_SUMS_224(sum), JS_SUMS(sum, 28)

// `operands` names A and B, whose numbers follow those of the N / 2 sums.
#define JS_WGMMA(N, types, operands, options, ...)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N types " {" JS_NAMES_##N "}, " operands ", 1, 1, 1" options \
               : JS_SUMS_##N("+f")                                                                               \
               : __VA_ARGS__)

// `same` and `turned` are the options for operands as they lie, and transposed.
#define JS_WGMMA_OF_TYPE(N, operands, same, turned, ...)                    \
  constexpr bool kHalf = std::is_same_v<T, __half>;                         \
  static_assert(sizeof(T) > 1, "int8 has sums in int32");                   \
  static_assert(sizeof(T) == 2 || !Transposed, "TF32 can't be transposed"); \
  if constexpr (sizeof(T) == 4)                                             \
    JS_WGMMA(N, "k8.f32.tf32.tf32", operands, ";", __VA_ARGS__);            \
  else if constexpr (kHalf && Transposed)                                   \
    JS_WGMMA(N, "k16.f32.f16.f16", operands, turned, __VA_ARGS__);          \
  else if constexpr (kHalf)                                                 \
    JS_WGMMA(N, "k16.f32.f16.f16", operands, same, __VA_ARGS__);            \
  else if constexpr (Transposed)                                            \
    JS_WGMMA(N, "k16.f32.bf16.bf16", operands, turned, __VA_ARGS__);        \
  else                                                                      \
    JS_WGMMA(N, "k16.f32.bf16.bf16", operands, same, __VA_ARGS__)

#define JS_WGMMA_SHARED(N, operands)                                                                         \
  template <class T, bool Transposed>                                                                        \
  JS_DEVICE void wgmma(float (&d)[N / 8][4], uint64_t a, uint64_t b) {                                       \
    JS_WGMMA_OF_TYPE(N, operands, ", 0, 0;", ", 1, 1;", "l"(a), "l"(b));                                     \
  }                                                                                                          \
  template <class T, bool Transposed>                                                                        \
  JS_DEVICE void wgmma(int (&d)[N / 8][4], uint64_t a, uint64_t b) {                                         \
    static_assert(std::is_same_v<T, int8_t> && !Transposed);                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k32.s32.s8.s8 {" JS_NAMES_##N "}, " operands ", 1;" \
                 : JS_SUMS_##N("+r")                                                                         \
                 : "l"(a), "l"(b));                                                                          \
  }

#define JS_WGMMA_REGISTERS(N, operands)                                                                \
  template <class T, bool Transposed>                                                                  \
  JS_DEVICE void wgmma(float (&d)[N / 8][4], const uint32_t (&a)[4], uint64_t b) {                     \
    JS_WGMMA_OF_TYPE(N, operands, ", 0;", ", 1;", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
  }

// Rows of A and B in memory run along the inner dimension, or across it if `Transposed`.
JS_WGMMA_SHARED(32, "%16, %17")
JS_WGMMA_SHARED(64, "%32, %33")
JS_WGMMA_SHARED(96, "%48, %49")
JS_WGMMA_SHARED(128, "%64, %65")
JS_WGMMA_SHARED(192, "%96, %97")
JS_WGMMA_SHARED(256, "%128, %129")

// A is in registers, laid out as in core/mma.cuh.
JS_WGMMA_REGISTERS(32, "{%16,%17,%18,%19}, %20")
JS_WGMMA_REGISTERS(64, "{%32,%33,%34,%35}, %36")
JS_WGMMA_REGISTERS(96, "{%48,%49,%50,%51}, %52")
JS_WGMMA_REGISTERS(128, "{%64,%65,%66,%67}, %68")

// Keeps the compiler from moving a use of the sums across this point.
template <class Sum, int Blocks>
JS_DEVICE void hold_sums(Sum (&d)[Blocks][4]) {
  JS_UNROLL
  for (int n = 0; n < Blocks; ++n)
    if constexpr (std::is_integral_v<Sum>)
      asm volatile("" : JS_BLOCK("+r", n)::"memory");
    else
      asm volatile("" : JS_BLOCK("+f", n)::"memory");
}

// Runs the products that `issue` starts, and returns when `d` holds their result.
template <class Sum, int Blocks, class F>
JS_DEVICE void wgmma_batch(Sum (&d)[Blocks][4], F issue) {
  hold_sums(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  hold_sums(d);
}

}  // namespace jsparse
