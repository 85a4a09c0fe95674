// Packs the weights of a run's convolutions in a few launches, where each would otherwise take one of its own.
#pragma once

#include "program/schedule.h"
#include "program/values.h"

namespace jsparse::program {

class Packer {
 public:
  Packer(const Steps& steps, bool int8) : int8_(int8) {
    for (const Step* step : steps) layers_.push_back({step});
  }

  // The packed weights of the step that runs next, if it has any. With `all`, the later layers' are packed at once.
  // Otherwise a batch is no larger than the features at hand, so that it adds little to the peak of memory.
  Buffer take(const Device& device, Values& values, const Step& step, bool all) {
    if (next_ == layers_.size() || layers_[next_].step != &step) return {};
    const Buffer& x = values.only(step["x"]).tensor;
    const jsparse_dtype dtype = x.dtype;
    const std::vector<double> exact = int8_ ? std::vector<double>() : values.reals(step["exact"]);
    if (next_ == packed_) {
      int count = 0;
      for (int64_t room = x.numel(); next_ + count < layers_.size(); ++count)
        if ((room -= values.only((*layers_[next_ + count].step)["weight"]).tensor.numel()) < 0 && !all) break;
      if (count < 2) return ++next_, ++packed_, Buffer();
      pack(device, values, dtype, exact, count);
    }
    const Layer layer = std::move(layers_[next_++]);
    return dtype == dtype_ && exact == exact_ ? layer.packed : Buffer();
  }

 private:
  struct Layer {
    const Step* step;
    Buffer packed = {};
  };

  // The later layers' features aren't there yet, and are taken to be like this one's.
  void pack(const Device& device, Values& values, jsparse_dtype dtype, const std::vector<double>& exact, int count) {
    const auto tensors = [&](const char* name) {
      Argument list;
      for (int i = 0; i < count; ++i) {
        const std::vector<int>& given = (*layers_[next_ + i].step)[name].values;
        list.tensors.push_back(given.empty() ? jsparse_tensor{nullptr, JSPARSE_FLOAT32, 1} : values[given[0]].tensor);
      }
      return list;
    };
    const auto numbers = [&](const char* name) {
      Argument list;
      for (int i = 0; i < count; ++i) {
        const std::vector<double> given = values.reals((*layers_[next_ + i].step)[name]);
        list.numbers.push_back(given.empty() ? 0 : given[0]);
      }
      return list;
    };
    std::vector<Argument> arguments{tensors("weight")};
    if (!int8_) {
      arguments = {int64_t(dtype), exact, arguments[0], numbers("transposed"), numbers("flipped")};
      for (const char* name : kPerOutput) arguments.push_back(tensors(name));
      arguments.push_back(numbers("eps"));
    }
    for (Buffer& made : run(device, operation_named(int8_ ? "pack_int8_weights" : "pack_weights"), arguments, count))
      layers_[packed_++].packed = made;
    dtype_ = dtype, exact_ = exact;
  }

  bool int8_;
  std::vector<Layer> layers_;
  size_t next_ = 0, packed_ = 0;
  jsparse_dtype dtype_ = JSPARSE_NONE;
  std::vector<double> exact_;
};

}  // namespace jsparse::program
