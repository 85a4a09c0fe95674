// Queues the tasks of a Schedule, and releases each value after its last use.
#pragma once

#include "program/grids.h"
#include "program/packer.h"

namespace jsparse::program {

// The size of a set of sites, or the most that there is room for.
struct SetSize {
  int64_t rows = 0;
  Box box = {};
  Numbers stride = {}, bounds = {};

  static SetSize of(const Sites& sites) {
    return {sites.indices.rows(), sites.known_box(), sites.stride, sites.bounds};
  }
};

using SetSizes = std::map<int, SetSize>;  // by value

class Executor {
 public:
  SetSizes sizes;            // of the sets that "sites" and "derive" have made
  std::map<int, int> slots;  // in which the host gets each padded set's count, or its survey's report

  // With `capacities`, those sets are padded, and the host waits for nothing.
  Executor(const Program& program, const Schedule& schedule, const Device& device, Lanes& lanes, Values& values,
           Grids* grids, const SetSizes* capacities = nullptr)
      : program_(program),
        schedule_(schedule),
        main_(device),
        lanes_(lanes),
        values_(values),
        grids_(grids),
        capacities_(capacities) {
    main_.constants = &lanes.constants;
  }

  // Whatever happens, the caller's stream then follows all the work.
  void run() {
    lanes_.forget_events();
    for (bool int8 : {false, true})
      if (main_.is_gpu()) packers_.emplace_back(schedule_.packable[int8], int8);
    try {
      for (const Task& task : schedule_.tasks) {
        perform(task);
        for (int value : task.last_uses) release(value);
      }
    } catch (...) {
      Error later;  // would hide the first
      catching(later, [&] { join(); });
      throw;
    }
    join();
  }

 private:
  struct Ready {
    void* event;
    Lane lane;
    bool main_follows = false;
  };

  struct Begun {
    Search search;
    int slot = -1;
    void* counted = nullptr;
  };

  void perform(const Task& task) {
    if (task.kind == Task::kJoin) return join();
    if (task.kind == Task::kFork) return fork(), void(main_.held = &held_);
    const Step& step = *task.step;
    if (grids_ && schedule_.on_grids[step.first_result])
      return grids_->perform(main_, values_, step, schedule_.planned[step.first_result]);
    const Lane lane = task.lane == kWeightGradients ? lane_for_gradient(step) : task.lane;
    const Buffer packed = packed_weights(step);  // before the wait for the step's map
    const Device device = enter(lane, step);
    int first = step.first_result, count = step.results;
    if (task.kind == Task::kBeginSearch) return begin_search(device, step);
    if (task.kind == Task::kLookup)
      values_.sites_of(step.arguments[0]).lookup(device), first = step.arguments[0].values[0], count = 1;
    else if (step.action == Action::kCall)
      values_.call(device, step, packed);
    else
      make(device, step);
    if (lane == kMain) return;
    // A map's tiles are made on its lane too, and not by the first convolution.
    if (values_[first].map && schedule_.planned[first]) values_[first].map->plan(device);
    const Ready ready{lanes_.event(device), lane};
    for (int value = first; value < first + count; ++value) ready_[value] = ready;
  }

  Buffer packed_weights(const Step& step) {
    for (Packer& packer : packers_)
      if (Buffer packed = packer.take(main_, values_, step, capacities_); packed.dtype) return packed;
    return {};
  }

  void make(const Device& device, const Step& step) {
    Value& made = values_[step.first_result];
    if (step.action == Action::kDerive) {
      made.sites = std::make_shared<Sites>(end_search(device, step));
    } else if (step.action == Action::kSites && capacities_) {
      Buffer report;
      const Value& given = values_.only(step.arguments[0]);
      const Box& around = capacities_->at(step.first_result).box;
      made.sites = std::make_shared<Sites>(Sites::assumed(device, given.tensor, values_.live.at(step.first_result),
                                                          values_.site_arguments(step).stride, around, report));
      made.sites->bounds = values_.site_arguments(step).bounds;
      begin_reading(device, step, report);
    } else {
      values_.act(device, step);
    }
    if (step.action == Action::kDerive || step.action == Action::kSites)
      sizes[step.first_result] = SetSize::of(*made.sites);
  }

  int begin_reading(const Device& device, const Step& step, const Buffer& numbers) {
    const int slot = slots.size();
    device.begin_download(lanes_.slot(slot), numbers.data, numbers.bytes());
    return slots[step.first_result] = slot;
  }

  void begin_search(const Device& device, const Step& step) {
    Begun& begun = begun_.emplace(Begun{values_.search(device, step)});
    if (!begun.search.count.dtype) return;
    begun.slot = begin_reading(device, step, begun.search.count);
    if (!capacities_) begun.counted = lanes_.event(device);
  }

  Sites end_search(const Device& device, const Step& step) {
    if (!begun_) begin_search(device, step);
    const Begun begun = *std::exchange(begun_, std::nullopt);
    if (capacities_)
      return Sites::found(device, begun.search,
                          lesser(capacities_->at(step.first_result).rows, begun.search.keys.rows()), true);
    Lanes::wait_for(begun.counted);
    return Sites::found(device, begun.search, begun.slot < 0 ? 0 : *lanes_.slot(begun.slot));
  }

  // A weight's gradient runs beside the steps up to the next one, which keeps its operands that long. So it does that
  // only once the pass has released enough of what was saved for it, and its peak of memory is behind it.
  Lane lane_for_gradient(const Step& step) {
    constexpr size_t kMargin = 2;
    join();
    size_t bytes = 0;
    for (int value : step.reads()) bytes += values_[value].tensor.bytes();
    if (released_bytes_ < kMargin * bytes) return kMain;
    for (int value : step.reads()) hold(values_[value]);
    return fork(), kWeightGradients;
  }

  void fork() { fork_ = lanes_.event(main_); }

  // The device on which a step is queued, after all that it reads.
  Device enter(Lane lane, const Step& step) {
    Device device = main_;
    if (lane != kMain) {
      device.stream = lanes_.stream(lane), device.held = &held_;
      if (!std::exchange(forked_[lane], true)) Lanes::follow(device, fork_);
    }
    for (int value : ready_.empty() ? std::vector<int>() : step.reads()) {
      const auto found = ready_.find(value);
      if (found == ready_.end() || found->second.lane == lane) continue;
      if (lane != kMain || !std::exchange(found->second.main_follows, true)) Lanes::follow(device, found->second.event);
    }
    return device;
  }

  void join() {
    for (int lane = kSearches; lane < kLaneCount; ++lane) {
      if (!std::exchange(forked_[lane], false)) continue;
      Device device = main_;
      device.stream = lanes_.stream(Lane(lane));
      Lanes::follow(main_, lanes_.event(device));
    }
    main_.held = nullptr, ready_.clear(), held_.clear();
  }

  void hold(const Value& value) {
    held_.insert(held_.end(), {value.tensor.block, value.sites, value.map, value.points, value.runs});
  }

  // What another lane has made may not be written yet.
  void release(int number) {
    Value& value = values_[number];
    if (main_.held || ready_.count(number)) hold(value);
    if (number < program_.given_count() && value.tensor.block) released_bytes_ += value.tensor.bytes();
    value = {};
  }

  const Program& program_;
  const Schedule& schedule_;
  Device main_;
  Lanes& lanes_;
  Values& values_;
  Grids* const grids_;
  const SetSizes* const capacities_;
  Held held_;
  std::vector<Packer> packers_;
  void* fork_ = nullptr;
  bool forked_[kLaneCount] = {};
  std::map<int, Ready> ready_;  // the values that other lanes have made since the fork
  std::optional<Begun> begun_;
  size_t released_bytes_ = 0;  // of the inputs that an earlier run kept
};

}  // namespace jsparse::program
