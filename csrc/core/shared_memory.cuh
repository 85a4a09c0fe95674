// Copies into shared memory that run in the background, from sm_80, and loads and stores by its 32-bit addresses.
#pragma once

#include "core/numbers.h"
#include "core/warp.cuh"

namespace jsparse {

// Copies 16 or 8 bytes, or writes zeros without reading `from`.
template <int Bytes = 16>
JS_DEVICE void copy_or_zero(uint32_t to, const void* from, bool exists) {
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(exists ? 8 : 0) : "memory");
}

// Lets `wgmma` and bulk copies see the writes to shared memory that this thread has waited for.
JS_DEVICE void fence_for_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Closes a group of this thread's copies, and waits until no more than `Open` groups are under way.
template <int Open>
JS_DEVICE void await_copies() {
  asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(Open) : "memory");
}

template <int V>
JS_DEVICE Pack<uint32_t, V> load_shared(uint32_t from) {
  return load<V>(static_cast<const uint32_t*>(__cvta_shared_to_generic(from)));
}

JS_DEVICE void store_shared(uint32_t to, const Pack<uint32_t, 4>& words) {
  store<4>(static_cast<uint32_t*>(__cvta_shared_to_generic(to)), words);
}

// The place of a 16-byte chunk in a panel of swizzled 128-byte rows.
JS_DEVICE uint32_t swizzled(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

}  // namespace jsparse
