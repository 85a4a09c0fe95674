// The CPU's memory for a Program whose caller brings no allocator.
//
// The system takes large blocks back as they are freed, and faulting their pages in again costs a tenth of a run.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "program/device.h"

namespace jsparse::program {

class Pool {
 public:
  ~Pool() {
    for (const auto& [bytes, block] : spare_) std::free(block.address);
  }

  jsparse_context context() {
    return {nullptr, [](void* pool, size_t bytes) { return static_cast<Pool*>(pool)->allocate(bytes); },
            [](void* pool, void* block) { static_cast<Pool*>(pool)->release(block); }, this};
  }

  // Frees the blocks that have lain idle since the last time, so that the pool follows the size of the input.
  void trim() {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (auto at = spare_.begin(); at != spare_.end();)
      at = std::exchange(at->second.idle, true) ? (std::free(at->second.address), spare_.erase(at)) : std::next(at);
  }

 private:
  static constexpr size_t kMostWaste = 2;  // a block serves requests down to half its size

  struct Block {
    void* address;
    bool idle;
  };

  void* allocate(size_t bytes) {
    bytes = round_up(bytes, Device::kLineBytes);
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto fit = spare_.lower_bound(bytes);
    const bool reused = fit != spare_.end() && fit->first <= kMostWaste * bytes;
    void* address = reused ? fit->second.address : std::aligned_alloc(Device::kLineBytes, bytes);
    if (address) lent_[address] = reused ? fit->first : bytes;
    if (reused) spare_.erase(fit);
    return address;
  }

  void release(void* address) {
    const std::lock_guard<std::mutex> lock(mutex_);
    spare_.insert({lent_.extract(address).mapped(), {address, false}});
  }

  std::mutex mutex_;
  std::multimap<size_t, Block> spare_;  // by size
  std::map<void*, size_t> lent_;
};

}  // namespace jsparse::program
