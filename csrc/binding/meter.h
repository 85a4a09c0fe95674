// Measures the most memory that is in use while a kernel runs, its scratch included.
#pragma once

#include <algorithm>
#include <utility>

#include "executor.h"
#include "mem/allocator.h"

namespace jsparse {

// Stands in for Jittor's pool while it lives.
class Meter final : public jittor::Allocator {
 public:
  Meter() : pool_(std::exchange(jittor::exe.allocator, this)) { note(pool_); }
  ~Meter() { jittor::exe.allocator = pool_; }

  // The peak since the last call, in bytes.
  static int64_t take_peak() { return std::exchange(peak(), 0); }

  static void note(const jittor::Allocator* pool) { peak() = std::max<int64_t>(peak(), pool->used_memory); }

  const char* name() const override { return "meter"; }

  void* alloc(size_t size, size_t& allocation) override {
    void* block = pool_->alloc(size, allocation);
    note(pool_);
    return block;
  }

  void free(void* block, size_t size, const size_t& allocation) override { pool_->free(block, size, allocation); }

 private:
  static int64_t& peak() {
    static int64_t bytes = 0;
    return bytes;
  }

  jittor::Allocator* pool_;
};

}  // namespace jsparse
