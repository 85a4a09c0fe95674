// The streams on which a run's work overlaps, and the events between them. On the CPU, nothing here has any effect.
//
// The caller's allocator hands a released block out again at once, trusting the order of the caller's stream. So from a
// fork until the join, nothing is released that another lane could be given, or may still read: it is held.
#pragma once

#include "program/device.h"

namespace jsparse::program {

// Searches for sites, and maps, are chains of short kernels that leave most of a GPU idle.
enum Lane { kMain, kSearches, kFirstForMaps, kLastForMaps = kFirstForMaps + 2, kWeightGradients, kCapture, kLaneCount };

// They serve one run at a time, on one card.
class Lanes {
 public:
  static constexpr int kSlotNumbers = 16;  // the longest report of a survey fits
  Constants constants;

  Lanes(jsparse_device kind, int slots) : on_gpu_(kind == JSPARSE_CUDA) {
    const size_t bytes = greater(slots, 1) * kSlotNumbers * sizeof(int32_t);
    void* memory = nullptr;
    on_gpu_ ? driver().allocate_pinned(&memory, bytes) : void(memory = std::malloc(bytes));
    if (!(slots_ = static_cast<int32_t*>(memory))) throw std::bad_alloc();
  }

  Lanes(const Lanes&) = delete;

  ~Lanes() {
    on_gpu_ ? void(driver().free_pinned.attempt(slots_)) : std::free(slots_);
    for (void* event : events_) driver().destroy_event.attempt(event);
    for (void* stream : streams_)
      if (stream) driver().destroy_stream.attempt(stream);
  }

  // The host's memory, which a GPU copies to and from without a wait.
  int32_t* slot(int number) const { return slots_ + number * kSlotNumbers; }

  void* stream(Lane lane) {
    constexpr unsigned kNonBlocking = 1;
    const int priority = lane <= kLastForMaps ? -1 : 0;  // less is sooner: the features wait for geometry
    if (on_gpu_ && !streams_[lane]) driver().create_stream(&streams_[lane], kNonBlocking, priority);
    return streams_[lane];
  }

  // An event after the work that is queued on the device's stream. It lasts until `forget_events`.
  void* event(const Device& device) {
    constexpr unsigned kNoTiming = 2;
    if (!on_gpu_) return nullptr;
    if (void* made; used_ == events_.size()) driver().create_event(&made, kNoTiming), events_.push_back(made);
    return driver().record_event(events_[used_], device.stream), events_[used_++];
  }

  void forget_events() { used_ = 0; }

  // The device's later work comes after the event.
  static void follow(const Device& device, void* event) {
    if (event) driver().follow_event(device.stream, event, 0u);
  }

  static void wait_for(void* event) {
    if (event) driver().wait_for_event(event);
  }

 private:
  const bool on_gpu_;
  int32_t* slots_;
  void* streams_[kLaneCount] = {};
  std::vector<void*> events_;
  size_t used_ = 0;
};

}  // namespace jsparse::program
