// Makes a failed allocation of host memory a MemoryError. Jittor's pool would hand out the null pointer.
#pragma once

#include "binding/python.h"
#include "mem/allocator/sfrl_allocator.h"

namespace jsparse {

// Stands between a pool and the system.
class CheckedAllocator final : public Allocator {
 public:
  explicit CheckedAllocator(Allocator* system) : system_(system) {}

  uint64 flags() const override { return system_->flags(); }
  const char* name() const override { return system_->name(); }
  void free(void* block, size_t size, const size_t& allocation) override { system_->free(block, size, allocation); }

  // After an exception the pool gives back what it has cached, and asks once more. Jittor's executor turns any
  // exception into a RuntimeError, unless Python's error is set already.
  void* alloc(size_t size, size_t& allocation) override {
    const bool in_python = PyGILState_Check();
    if (in_python && PyErr_ExceptionMatches(PyExc_MemoryError)) PyErr_Clear();
    if (void* block = try_alloc(size, allocation)) return block;
    if (in_python) PyErr_Format(PyExc_MemoryError, "can't allocate %zu bytes of host memory", size);
    throw std::bad_alloc();
  }

 private:
  // Where there is a GPU, host memory comes from CUDA, whose errors are exceptions.
  void* try_alloc(size_t size, size_t& allocation) {
    try {
      return system_->alloc(size, allocation);
    } catch (const std::runtime_error&) {
#ifdef HAS_CUDA
      cudaGetLastError();
#endif
      return nullptr;
    }
  }

  Allocator* system_;
};

inline void check_host_allocations() {
  if (auto* pool = dynamic_cast<SFRLAllocator*>(cpu_allocator))
    pool->underlying = new CheckedAllocator(pool->underlying);
}

}  // namespace jsparse
