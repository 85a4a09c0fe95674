// Scratch memory of which each thread has its own part.
#pragma once

#include <omp.h>

#include "core/base.h"

namespace jsparse {

// Starts on a cache line, so that no vector straddles two.
template <class T>
T* line_scratch(Context& ctx, int64_t count) {
  return reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(ctx.scratch<char>(count * sizeof(T) + 64)), 64));
}

template <class T>
class PerThread {
 public:
  PerThread(Context& ctx, int64_t count)
      : stride_(round_up(count, 64)), data_(line_scratch<T>(ctx, stride_ * omp_get_max_threads())) {}

  T* mine() const { return data_ + stride_ * omp_get_thread_num(); }

 private:
  int64_t stride_;
  T* data_;
};

}  // namespace jsparse
