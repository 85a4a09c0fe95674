// Replays the head of a Program (see program/padding.h) as a CUDA graph.
//
// The graph assumes what the host would otherwise wait to read: that the sites are sound and lie in a box, and that
// each set fits its capacity. Kernels stay within those whatever they are given. The host checks the assumptions
// afterwards, with one wait. If any fails, the whole Program runs as usual, and so raises or shows how much room it
// needs.
#pragma once

#include "program/executor.h"
#include "program/graph.h"
#include "program/padding.h"
#include "program/pool.h"

namespace jsparse::program {

class Replay {
 public:
  Replay(const Program& program, const Padding& padding, const Schedule& head, Lanes& lanes)
      : program_(program), padding_(padding), head_(head), lanes_(lanes), changes_(program.value_count) {
    std::set<int> read;
    for (const Step* step : padding.head)
      for (int value : step->reads())
        if (value < program.given_count() || padding.is_entry(value))
          read.insert({value, padding.counts[value] < 0 ? value : padding.counts[value]});
    inputs_.assign(read.begin(), read.end());
  }

  // The rows of each of the inputs' counts, or nothing if the graph isn't for such inputs.
  std::optional<SetSizes> input_sizes(Values& values, int64_t max_rows) const {
    SetSizes sizes;
    for (int input : inputs_) {
      const Buffer& given = array_of(values[input]);
      const int count = padding_.counts[input];
      if (!given.dtype || bool(values[input].sites) != (input == padding_.entry_set)) return {};
      if (count >= 0 && given.rows() != array_of(values[count]).rows()) return {};
      if (count != input) continue;
      if (!given.rows() || given.rows() > max_rows) return {};
      sizes[input] = values[input].sites ? SetSize::of(*values[input].sites) : SetSize{given.rows()};
    }
    return sizes.empty() ? std::nullopt : std::optional(sizes);
  }

  // Gives `values` the head's exits, unless it returns false.
  bool run(const Device& device, Values& values, const SetSizes& inputs) {
    for (const auto& [input, size] : inputs)
      if (size.rows > capacities_[input].rows || !capacities_[input].box.holds(size.box)) return false;
    if (!suits(values)) captured_.reset();
    if (!captured_ && (failed_ || !capture(device, values))) return false;

    for (int input : inputs_)
      if (const Buffer& own = captured_->inputs[input].tensor; own.block)
        device.copy(own.data, array_of(values[input]).data, array_of(values[input]).bytes());
    int32_t* counts = lanes_.slot(first_input_slot());
    for (const auto& [input, size] : inputs) *counts++ = size.rows;
    device.is_gpu() ? captured_->graph->launch(device.stream) : queue(*captured_);
    for (int value : padding_.exits)
      if (is_counted_before(value)) copy_exit(device, values, value, inputs);
    device.wait();
    return take_exits(device, values, inputs);
  }

  // Makes room for the `inputs` and the `sets` of an ordinary run, and for somewhat larger ones.
  void grow(const SetSizes& inputs, const SetSizes& sets, int64_t max_rows) {
    SetSizes grown = capacities_;
    bool missed = false;
    const auto make_room = [&](int value, int64_t rows, int64_t most) {
      missed = missed || rows > grown[value].rows || !grown[value].rows;
      grown[value].rows = greater(grown[value].rows, lesser(rows + rows / kRowsPerSpare + kSpareRows, most));
    };
    const auto enclose = [&](int value, const SetSize& set) {
      if (grown[value].box.holds(set.box)) return;
      grown[value] = {grown[value].rows, widened(set, grown[value].box), set.stride, set.bounds}, missed = true;
    };
    for (const auto& [input, size] : inputs) make_room(input, size.rows, max_rows), enclose(input, size);
    for (const Step* step : padding_.head) {
      const int value = step->first_result;
      if (step->action == Action::kDerive) make_room(value, sets.at(value).rows, INT32_MAX);
      if (step->action == Action::kSites) enclose(value, sets.at(value));
    }
    if (missed) capacities_ = grown, captured_.reset(), failed_ = false;
  }

  // The slots that it needs of the lanes: one for each set, and then the inputs' counts.
  static int slots_for(const Program& program) {
    return sets_of(program) + ceil_div(program.inputs.size() + 1, Lanes::kSlotNumbers);
  }

 private:
  static constexpr int64_t kRowsPerSpare = 8, kSpareRows = 128, kCellsPerSpare = 4;
  static constexpr int kMostChanges = 2;  // of an input's address, in calls that follow one another

  // The inputs with a block are copied there at each call, and the graph reads the others in place.
  struct Captured {
    Device device;
    std::vector<Value> inputs;
    std::optional<Values> values = {};
    std::map<int, int> slots = {};
    std::unique_ptr<Graph> graph = {};
  };

  static const Buffer& array_of(const Value& value) { return value.sites ? value.sites->indices : value.tensor; }

  static int sets_of(const Program& program) {
    const auto makes_set = [](const Step& step) {
      return step.action == Action::kSites || step.action == Action::kDerive;
    };
    return std::count_if(program.steps.begin(), program.steps.end(), makes_set);
  }

  int first_input_slot() const { return sets_of(program_); }

  // Sites with bounds can lie anywhere in those.
  static Box widened(const SetSize& set, const Box& before) {
    Box box = set.box;
    if (!before.low.empty()) box.include(before);
    for (size_t c = 1; c < box.low.size(); ++c) {
      const int64_t margin = (box.high[c] - box.low[c]) / kCellsPerSpare + 1;
      box.low[c] = set.bounds.empty() ? box.low[c] - margin : 0;
      box.high[c] = set.bounds.empty() ? box.high[c] + margin : set.bounds[c - 1] * set.stride[c - 1] - 1;
    }
    box.low[0] = 0, box.high[0] = (int64_t(1) << bit_width(box.high[0])) - 1;  // as many items as its bits can number
    return box;
  }

  // Whether the inputs have the captured types and shapes, and those that are read in place are where they were.
  bool suits(Values& values) {
    bool all = bool(captured_);
    for (int input : captured_ ? inputs_ : std::vector<int>()) {
      const Buffer &given = array_of(values[input]), &own = captured_->inputs[input].tensor;
      const int first = padding_.counts[input] >= 0;
      all = all && given.dtype == own.dtype &&
            std::equal(given.shape + first, given.shape + given.rank, own.shape + first, own.shape + own.rank);
      if (own.block) continue;
      changes_[input] = given.data == own.data ? 0 : changes_[input] + 1;
      all = all && !changes_[input];
    }
    return all;
  }

  // A failure, such as a box too large for the keys or a want of memory, leaves the Program to run as usual.
  bool capture(const Device& device, Values& values) {
    Error reason;
    failed_ = catching(reason, [&] {
      const auto memory = std::make_shared<Pool>(device.kind);
      Captured made{{device.kind, memory->context(), lanes_.stream(kCapture), nullptr, memory},
                    std::vector<Value>(program_.value_count)};
      for (int input : inputs_) {
        Buffer& own = made.inputs[input].tensor = jsparse_tensor(array_of(values[input]));
        const int count = padding_.counts[input];
        if (count >= 0) own.shape[0] = capacities_[count].rows;
        if (count >= 0 || changes_[input] >= kMostChanges) own = allocated(made.device, own);
      }
      if (device.is_gpu())
        made.graph = std::make_unique<Graph>(made.device.stream, [&] { queue(made); });
      else
        queue(made);
      captured_.emplace(std::move(made));
    });
    return !failed_;
  }

  void queue(Captured& made) {
    Values& values = made.values.emplace(program_, made.inputs);
    std::map<int, Buffer> live;
    int32_t* counts = lanes_.slot(first_input_slot());
    for (int input : inputs_) {
      if (padding_.counts[input] != input) continue;
      live[input] = allocated(made.device, int32_layout({1}));
      made.device.upload(live[input].data, counts++, sizeof(int32_t));
    }
    if (const int set = padding_.entry_set; live.count(set)) {
      const SetSize& room = capacities_.at(set);
      values[set].sites = std::make_shared<Sites>(Sites::padded(values[set].tensor, live[set], room.stride, room.box));
      values[set].sites->bounds = room.bounds, values[set].tensor = {};
    }
    for (const Step* step : padding_.head)
      if (step->action == Action::kSites)
        values.live[step->first_result] = live.at(padding_.counts[step->first_result]);
    Executor executor(program_, head_, made.device, lanes_, values, nullptr, &capacities_);
    executor.run();
    made.slots = executor.slots;
  }

  // Such a tensor is copied before the wait. If an assumption fails, the ordinary run replaces it.
  bool is_counted_before(int value) {
    const int count = padding_.counts[value];
    return (count < program_.given_count() || count == padding_.entry_set) && !(*captured_->values)[value].sites;
  }

  void copy_exit(const Device& device, Values& values, int value, const SetSizes& sizes) {
    Buffer padded = (*captured_->values)[value].tensor;
    if (const int count = padding_.counts[value]; count >= 0) padded.shape[0] = sizes.at(count).rows;
    values[value].tensor = copied(device, padded);
  }

  bool take_exits(const Device& device, Values& values, SetSizes sizes) {
    struct Batch {
      int64_t items;
      bool grouped;
    };
    std::map<int, Batch> batches;
    if (const int set = padding_.entry_set; sizes.count(set)) batches[set] = {values[set].sites->items};
    for (const Step* step : padding_.head) {
      if (step->action != Action::kSites && step->action != Action::kDerive) continue;
      const int value = step->first_result;
      const auto slot = captured_->slots.find(value);
      const int32_t* numbers = slot == captured_->slots.end() ? nullptr : lanes_.slot(slot->second);
      if (step->action == Action::kDerive) {
        batches[value] = {batches.at(step->arguments[0].values[0]).items, true};
        if ((sizes[value].rows = numbers ? *numbers : 0) > capacities_[value].rows) return false;
        continue;
      }
      const Box& assumed = capacities_[value].box;
      const Survey survey(numbers, assumed.low.size());
      const int64_t declared = values.site_arguments(*step).batch_size, last = survey.box.high[0];
      if (!assumed.holds(survey.box) || survey.repeated_row >= 0 || survey.off_grid_row >= 0 ||
          (declared && last >= declared))
        return false;
      batches[value] = {declared ? declared : last + 1, survey.grouped};
    }
    for (int value : padding_.exits) {
      if (const std::shared_ptr<Sites>& padded = (*captured_->values)[value].sites)
        values[value].sites = std::make_shared<Sites>(padded->trimmed(
            device, sizes.at(padding_.counts[value]).rows, batches.at(value).items, batches.at(value).grouped));
      else if (!is_counted_before(value))
        copy_exit(device, values, value, sizes);
    }
    return true;
  }

  const Program& program_;
  const Padding& padding_;
  const Schedule& head_;
  Lanes& lanes_;
  std::vector<int> inputs_;  // with the weights and entries, that the head reads
  SetSizes capacities_;
  std::vector<int> changes_;  // for each input, the calls in a row in which its address has moved
  std::optional<Captured> captured_;
  bool failed_ = false;
};

}  // namespace jsparse::program
