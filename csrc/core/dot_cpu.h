// Matrix products of narrow numbers on the CPU. A 32-bit word holds neighbours along the inner dimension, and a Dot
// adds the products of each lane's two words to the lane's sum:
//
//   Operand, Sum, Sums       the types of a word's parts, of a sum, and of a vector of sums
//   kUnsigned                whether the first factors must be from 0 to 128
//   kSpareRows               rows of sums to give up, for registers that it needs itself
//   add(sums, a, b)
//
// The products are written in assembly, so that one build serves the CPUs with and without VNNI and bfloat16.
#pragma once

#include <cstdlib>

#include "core/dtype.h"
#include "core/microkernel_cpu.h"

#if defined(__AVX2__) && !defined(JSPARSE_VECTOR_BYTES)
#define JS_AVX 1
#else
#define JS_AVX 0
#endif
#define JS_VNNI (JS_AVX && __GNUC__ >= 11)
#if JS_VNNI && defined(__AVX512F__)
#define JS_BFLOAT16_DOT 1
#else
#define JS_BFLOAT16_DOT 0
#endif

namespace jsparse {

typedef int32_t WordVector __attribute__((vector_size(kVectorBytes), may_alias));
typedef float FloatVector __attribute__((vector_size(kVectorBytes), may_alias));

// JSPARSE_CPU_LEVEL names all the instructions to use.
inline bool may_exceed_level() {
  static const bool unlimited = !std::getenv("JSPARSE_CPU_LEVEL");
  return unlimited;
}

// Four bytes. Neighbouring products are added in 16 bits, where they would saturate if a factor were above 128.
struct ByteDot {
  using Operand = int8_t;
  using Sum = int32_t;
  using Sums = WordVector;
  static constexpr bool kUnsigned = true;
  static constexpr int kSpareRows = 2;

  static JS_INLINE Sums add(Sums sums, WordVector a, WordVector b) {
#if JS_AVX
    constexpr int kTwoOnes = 0x10001;
    WordVector pairs, fours;
    asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
    asm("vpmaddwd %2, %1, %0" : "=v"(fours) : "v"(pairs), "v"(WordVector{} + kTwoOnes));
    sums += fours;
    asm("" : "+v"(sums));  // or GCC regroups the sums of an unrolled loop, and runs out of registers
#else
    typedef int16_t Halves __attribute__((vector_size(kVectorBytes)));
    const WordVector pairs =
        WordVector((Halves(a) & 255) * (Halves(b) << 8 >> 8) + (Halves(a) >> 8 & 255) * (Halves(b) >> 8));
    sums += (pairs << 16 >> 16) + (pairs >> 16);
#endif
    return sums;
  }
};

#if JS_VNNI
struct VnniDot : ByteDot {
  static constexpr int kSpareRows = 0;

#ifdef __AVX512F__
  static bool is_available() { return may_exceed_level() && __builtin_cpu_supports("avx512vnni"); }

  static JS_INLINE Sums add(Sums sums, WordVector a, WordVector b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
#else
  static bool is_available() { return may_exceed_level() && __builtin_cpu_supports("avxvnni"); }

  static JS_INLINE Sums add(Sums sums, WordVector a, WordVector b) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
  }
#endif
};
#endif

// One float32, for narrow floats that the CPU has no product of.
struct FloatDot {
  using Operand = float;
  using Sum = float;
  using Sums = FloatVector;
  static constexpr bool kUnsigned = false;
  static constexpr int kSpareRows = 0;

  static JS_INLINE Sums add(Sums sums, WordVector a, WordVector b) { return sums + Sums(a) * Sums(b); }
};

#if JS_BFLOAT16_DOT
// Two bfloat16. Subnormal numbers count as zero.
struct Bfloat16Dot : FloatDot {
  using Operand = bfloat16;

  // On Intel's cores the instruction is slower than the two multiply-adds in float32 that it replaces.
  static bool is_available() {
    return may_exceed_level() && __builtin_cpu_supports("avx512bf16") && !__builtin_cpu_is("intel");
  }

  static JS_INLINE Sums add(Sums sums, WordVector a, WordVector b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};
#endif

// As `multiply`, on rows of `depth` words that follow each other in `a`. Vectors are aligned.
template <class Dot, int Rows, int Vectors>
JS_INLINE void multiply_words(const void* a, const void* b, int64_t depth, typename Dot::Sum* const (&c)[Rows],
                              bool subtracts) {
  typedef int32_t Word __attribute__((may_alias));
  using Sums = typename Dot::Sums;
  const Word* words = static_cast<const Word*>(a);
  const WordVector* row = static_cast<const WordVector*>(b);
  Sums sums[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Sums{};
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, row += Vectors) {
#pragma GCC unroll 12
    for (int r = 0; r < Rows; ++r) {
      const WordVector word = WordVector{} + words[r * depth + k];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Dot::add(sums[r][v], word, row[v]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    Sums& to = reinterpret_cast<Sums*>(c[i / Vectors])[i % Vectors];
    to = subtracts ? to - sums[i / Vectors][i % Vectors] : to + sums[i / Vectors][i % Vectors];
  }
}

}  // namespace jsparse
