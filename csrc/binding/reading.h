// Brings a kernel's few integers to the host. It waits for that kernel alone, and not for those queued since.
#pragma once

#include "binding/kernel_op.h"

namespace jsparse {

class Reading {
 public:
  static constexpr int kMost = 32;

  explicit Reading(Var* var) : count(var->num) {
    CHECK(var->dtype() == ns_int32 && count <= kMost);
    if (!is_computed(var)) exe.run_sync({var}, false, false);
#ifdef HAS_CUDA
    if (var->allocator->is_cuda()) {
      static vector<Slot> spare;
      if (spare.empty()) spare.push_back(Slot::make());
      slot_ = {new Slot(spare.back()), [](Slot* slot) { spare.push_back(*slot), delete slot; }};
      spare.pop_back();
      checkCudaErrors(cudaMemcpyAsync(slot_->values, var->mem_ptr, var->size, cudaMemcpyDeviceToHost));
      checkCudaErrors(cudaEventRecord(slot_->copied));
      return;
    }
#endif
    std::copy_n(var->ptr<int>(), count, values_);
  }

  const int* wait() const {
#ifdef HAS_CUDA
    if (slot_) {
      checkCudaErrors(cudaEventSynchronize(slot_->copied));
      return slot_->values;
    }
#endif
    return values_;
  }

  const int64 count;

 private:
#ifdef HAS_CUDA
  // Slots are reused and never freed. Copies keep their order, so one that nobody waited for harms no later one.
  struct Slot {
    int* values;
    cudaEvent_t copied;

    static Slot make() {
      Slot slot;
      checkCudaErrors(cudaMallocHost(&slot.values, kMost * sizeof(int)));
      checkCudaErrors(cudaEventCreateWithFlags(&slot.copied, cudaEventDisableTiming));
      return slot;
    }
  };
  std::shared_ptr<Slot> slot_;
#endif
  int values_[kMost];
};

}  // namespace jsparse
