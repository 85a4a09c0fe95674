// A ring of shared-memory stages between warps that copy and warps that multiply, on sm_90.
//
// Each stage has two barriers. `full` completes when the copies into it have landed, and `empty` when every consumer
// has let go of it. Each thread keeps its own position in the ring.
#pragma once

#include "core/shared_memory.cuh"

namespace jsparse {

// True in one thread of the warp. The compiler knows that, and so puts no loop around a bulk copy.
JS_DEVICE bool elected() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

template <int Stages, int StageBytes>
class Pipeline {
 public:
  static constexpr int kSharedBytes = Stages * (StageBytes + 16);

  // The whole block constructs it. `arrivals` counts each `commit`, `publish` and `expect_bulk` of one stage, and
  // `consumers` the warps that `release` it or the threads that `release_own` it. It begins at `offset` in the dynamic
  // shared memory.
  JS_DEVICE Pipeline(int arrivals, int consumers, int offset = 0) {
    extern __shared__ __align__(1024) char stages[];
    base_ = __cvta_generic_to_shared(stages) + offset;
    if (threadIdx.x < 2 * Stages)
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(base_ + Stages * StageBytes + 8 * threadIdx.x),
                   "r"(threadIdx.x % 2 ? consumers : arrivals)
                   : "memory");
    fence_for_wgmma();
    __syncthreads();
  }

  JS_DEVICE uint32_t base() const { return base_; }
  JS_DEVICE uint32_t address() const { return base_ + stage_ * StageBytes; }

  JS_DEVICE void advance() {
    if (++stage_ == Stages) stage_ = 0, phase_ ^= 1;
  }

  // Producer: waits for a free stage and returns its address.
  JS_DEVICE uint32_t acquire() const {
    wait(full() + 8, phase_ ^ 1);
    return address();
  }

  // Producer: announces the bytes of this thread's bulk copies into the stage, before the first.
  JS_DEVICE void expect_bulk(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(full()), "r"(bytes) : "memory");
  }

  JS_DEVICE void copy_bulk(uint32_t to, const void* from, uint32_t bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(full())
                 : "memory");
  }

  // Producer: this thread has started all its copies into the stage.
  JS_DEVICE void commit() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full()) : "memory");
    advance();
  }

  // Producer, in place of `commit`: this thread's copies have landed, and it has finished its own writes.
  JS_DEVICE void publish() {
    arrive(full());
    advance();
  }

  // Producer, for one that consumes the stage too: it has finished its own writes.
  JS_DEVICE void publish_and_stay() const { arrive(full()); }

  // Producer: a thread must not exit before its copies land.
  JS_DEVICE void drain() const { asm volatile("cp.async.wait_all;" ::: "memory"); }

  // Consumer: waits for the next filled stage and returns its address.
  JS_DEVICE uint32_t front_for_loads() const {
    wait(full(), phase_);
    return address();
  }

  // The same, for a stage that `wgmma` will read.
  JS_DEVICE uint32_t front() const {
    const uint32_t stage = front_for_loads();
    fence_for_wgmma();
    return stage;
  }

  // Consumer: for a warp whose wgmma has finished with the stage.
  JS_DEVICE void release() {
    __syncwarp();
    if (lane_id() == 0) arrive(full() + 8);
    advance();
  }

  // Consumer: for a warp that has no use for the next stage.
  JS_DEVICE void skip() {
    wait(full(), phase_);
    release();
  }

  // Consumer: for a thread that read the stage with its own loads.
  JS_DEVICE void release_own() {
    arrive(full() + 8);
    advance();
  }

 private:
  static JS_DEVICE void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
  }

  JS_DEVICE uint32_t full() const { return base_ + Stages * StageBytes + 16 * stage_; }

  static JS_DEVICE void wait(uint32_t barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  uint32_t base_, stage_ = 0, phase_ = 0;
};

}  // namespace jsparse
