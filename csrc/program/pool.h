// Blocks that are used again, in the order of one stream.
//
// It is the CPU's memory for a Program whose caller brings no allocator: the system takes large blocks back as they are
// freed, and faulting their pages in again costs a tenth of a run. And it is a CUDA graph's, whose addresses are fixed.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "program/device.h"

namespace jsparse::program {

class Pool {
 public:
  explicit Pool(jsparse_device kind) : on_gpu_(kind == JSPARSE_CUDA) {}

  ~Pool() {
    for (const auto& [bytes, block] : spare_) give_back(block.address);
  }

  jsparse_context context() {
    return {nullptr, [](void* pool, size_t bytes) { return static_cast<Pool*>(pool)->allocate(bytes); },
            [](void* pool, void* block) { static_cast<Pool*>(pool)->release(block); }, this};
  }

  // Frees the blocks that have lain idle since the last time, so that the pool follows the size of the input.
  void trim() {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto at = spare_.begin(); at != spare_.end();)
      at = std::exchange(at->second.idle, true) ? (give_back(at->second.address), spare_.erase(at)) : std::next(at);
  }

 private:
  static constexpr size_t kMostWaste = 2;  // a block serves requests down to half its size

  struct Block {
    void* address;
    bool idle;
  };

  void* take(size_t bytes) const {
    if (void* address; on_gpu_) return driver().allocate.attempt(&address, bytes) ? nullptr : address;
    return std::aligned_alloc(Device::kLineBytes, bytes);
  }

  void give_back(void* address) const { on_gpu_ ? void(driver().free.attempt(address)) : std::free(address); }

  void* allocate(size_t bytes) {
    bytes = round_up(bytes, Device::kLineBytes);
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto fit = spare_.lower_bound(bytes);
    const bool reused = fit != spare_.end() && fit->first <= kMostWaste * bytes;
    void* address = reused ? fit->second.address : take(bytes);
    if (address) lent_[address] = reused ? fit->first : bytes;
    if (reused) spare_.erase(fit);
    return address;
  }

  void release(void* address) {
    const std::lock_guard<std::mutex> lock(mutex_);
    spare_.insert({lent_.extract(address).mapped(), {address, false}});
  }

  const bool on_gpu_;
  std::mutex mutex_;
  std::multimap<size_t, Block> spare_;  // by size
  std::map<void*, size_t> lent_;
};

}  // namespace jsparse::program
