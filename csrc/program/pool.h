// Blocks that are used again, in the order of one stream.
//
// It is the CPU's memory for a Program whose caller brings no allocator: the system takes large blocks back as they are
// freed, and faulting their pages in again costs a tenth of a run. And it is a CUDA graph's, whose addresses are fixed.
#pragma once

#include <mutex>

#include "program/device.h"

namespace jsparse::program {

class Pool {
 public:
  explicit Pool(jsparse_device kind) : on_gpu_(kind == JSPARSE_CUDA) {}

  ~Pool() { give_up(0); }

  jsparse_context context() {
    return {nullptr, [](void* pool, size_t bytes) { return static_cast<Pool*>(pool)->allocate(bytes); },
            [](void* pool, void* block) { static_cast<Pool*>(pool)->release(block); }, this};
  }

  // Frees the blocks that have lain idle since the last time, so that the pool follows the size of the input.
  void trim() {
    const std::lock_guard<std::mutex> lock(mutex_);
    give_up(1);
  }

 private:
  void* take(size_t bytes) const {
    if (void* address; on_gpu_) return driver().allocate.attempt(&address, bytes) ? nullptr : address;
    return std::aligned_alloc(Device::kLineBytes, bytes);
  }

  void give_up(int patience) {
    spares_.give_up(patience,
                    [&](void* address) { on_gpu_ ? void(driver().free.attempt(address)) : std::free(address); });
  }

  void* allocate(size_t bytes) {
    bytes = round_up(bytes, Device::kLineBytes);
    const std::lock_guard<std::mutex> lock(mutex_);
    void* spare = spares_.take(bytes);
    return spare ? spare : spares_.lend(take(bytes), bytes);
  }

  void release(void* address) {
    const std::lock_guard<std::mutex> lock(mutex_);
    spares_.put_back(address);
  }

  const bool on_gpu_;
  std::mutex mutex_;
  Spares spares_;
};

}  // namespace jsparse::program
