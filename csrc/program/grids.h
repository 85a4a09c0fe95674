// The full grids of dense layers, and the maps between them. They depend only on the number of items, so they last from
// one run to the next, in memory of their own.
#pragma once

#include "program/pool.h"
#include "program/values.h"

namespace jsparse::program {

class Grids {
 public:
  explicit Grids(jsparse_device kind) : memory_(std::make_shared<Pool>(kind)) {}

  // Performs a step that Schedule::on_grids marks, or gives its last result. Convolutions walk a map that is `planned`.
  void perform(const Device& device, Values& values, const Step& step, bool planned) {
    Value& result = values[step.first_result];
    Kept& kept = kept_[step.first_result];
    if (const std::vector<double> key = key_of(values, step); key != kept.key || !kept.is_made) {
      kept = {};
      const Device lasting{device.kind, memory_->context(), device.stream, nullptr, memory_, nullptr, device.constants};
      step.operation ? values.call(lasting, step, {}) : values.act(lasting, step);
      if (result.map && planned) result.map->plan(lasting);
      kept = {true, key, result}, memory_->trim();
    }
    // A run gets copies, since it may add tables to them that are in its caller's memory.
    result = kept.value;
    if (result.sites) result.sites = std::make_shared<Sites>(*result.sites);
    if (result.map) result.map = std::make_shared<RowMap>(*result.map);
  }

 private:
  struct Kept {
    bool is_made = false;
    std::vector<double> key;  // the numbers of its step, and of all that this reads
    Value value;
  };

  std::vector<double> key_of(const Values& values, const Step& step) {
    std::vector<double> key;
    for (const Given& given : step.arguments) {
      values.append_reals(given, key);
      for (int value : given.values) key.insert(key.end(), kept_[value].key.begin(), kept_[value].key.end());
    }
    return key;
  }

  const std::shared_ptr<Pool> memory_;
  std::map<int, Kept> kept_;  // by value
};

}  // namespace jsparse::program
