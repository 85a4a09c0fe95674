// A ring of shared-memory stages on sm_80, where every warp of a block both copies and multiplies.
#pragma once

#include "core/shared_memory.cuh"

namespace jsparse {

// Four matrices of 8 rows of 16 bytes. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i, and lane (g, t)
// gets word t of row g of each. `Transposed`, it gets the 16-bit values g of the rows 2t and 2t + 1.
template <bool Transposed>
JS_DEVICE void load_matrices(uint32_t from, uint32_t& first, uint32_t& second, uint32_t& third, uint32_t& fourth) {
#define JS_LDMATRIX(options)                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" options " {%0,%1,%2,%3}, [%4];" \
               : "=r"(first), "=r"(second), "=r"(third), "=r"(fourth)          \
               : "r"(from)                                                     \
               : "memory")
  if constexpr (Transposed)
    JS_LDMATRIX(".trans.shared.b16");
  else
    JS_LDMATRIX(".shared.b16");
#undef JS_LDMATRIX
}

// The whole block calls copy(address) and later multiply(address) for each of `count` stages, in order. Copies run
// Stages - 1 ahead. One barrier says both that a stage has landed and that the one before it is free.
template <int Stages, int StageBytes, class Copy, class Multiply>
JS_DEVICE void for_each_stage(int count, Copy copy, Multiply multiply) {
  extern __shared__ __align__(1024) char stages[];
  const uint32_t first = __cvta_generic_to_shared(stages), last = first + (Stages - 1) * StageBytes;
#pragma unroll 1
  for (int i = 0; i < Stages - 1; ++i) {
    if (i) await_copies<Stages>();  // only closes the group
    if (i < count) copy(first + i * StageBytes);
  }
  uint32_t free = last, full = first;
  for (int left = count; left; --left) {
    await_copies<Stages - 2>();
    __syncthreads();
    if (left >= Stages) copy(free);
    multiply(full);
    free = full, full = full == last ? first : full + StageBytes;
  }
}

}  // namespace jsparse
