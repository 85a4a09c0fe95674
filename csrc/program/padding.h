// Which steps of a Program can run on rows that are padded to a capacity, with the counts on the device.
//
// Those make sets and maps, or compute each row alone. A sum over rows can't: its order follows the host's count, and
// so would its bits. It, and all that depends on it, runs afterwards, on values that are cut to their counts.
#pragma once

#include <set>

#include "program/schedule.h"

namespace jsparse::program {

class Padding {
 public:
  static constexpr int kFixed = -1, kUnpadded = -2;

  // For each value, the one whose count its rows have: an input, or a derived set. A map's rows are its targets.
  std::vector<int> counts;
  Steps head, tail;
  std::vector<int> exits;  // the tensors and sets that the head leaves for the tail, or as outputs

  explicit Padding(const Program& program) : counts(program.value_count, kUnpadded), is_read_(program.value_count) {
    for (const Port& output : program.outputs) is_read_[output.value] = true;
    for (const Step& step : program.steps)
      for (int value : step.reads()) is_read_[value] = true;
    std::fill_n(counts.begin(), program.given_count(), kFixed);
    std::map<std::string, int> named;
    for (size_t i = 0; i < program.inputs.size(); ++i) counts[i] = count_of_input(program.inputs[i].shape, i, named);
    for (const Step& step : program.steps)
      std::fill_n(counts.begin() + step.first_result, step.results, count_of(step));
    split(program);
  }

 private:
  static constexpr std::string_view kRowwise =
      " activate affine cast combine compare conv depthwise divide floor gate gather_taps join norm pool power"
      " row_norm scatter_taps split take_rows to_floats conv_int8 pool_int8 rescale ";
  static constexpr std::string_view kPerSource = " x rest ",
                                    kPerTarget = " divisor dy other parts residual signs whole z ";

  static bool is_among(std::string_view name, std::string_view list) {
    return list.find(" " + std::string(name) + " ") != list.npos;
  }

  static int count_of_input(const std::vector<Json>& shape, int number, std::map<std::string, int>& named) {
    const auto is_named = [](const Json& length) { return length.kind == Json::kText; };
    if (shape.empty() || std::any_of(shape.begin() + 1, shape.end(), is_named)) return kUnpadded;
    return is_named(shape[0]) ? named.emplace(shape[0].string, number).first->second : kFixed;
  }

  int count_of(const Step& step) {
    const std::vector<int> reads = step.reads();
    const auto has = [&](int count) { return [this, count](int value) { return counts[value] == count; }; };
    if (std::any_of(reads.begin(), reads.end(), has(kUnpadded))) return kUnpadded;
    const bool is_plain = step.action == Action::kCall || step.action == Action::kReshape;
    if (std::all_of(reads.begin(), reads.end(), has(kFixed))) return is_plain ? kFixed : kUnpadded;

    int counted = 0;  // attributes that are counts
    for (const Given& given : step.arguments)
      for (const Number& number : given.numbers) counted += number.counted >= 0;
    if (step.action == Action::kCall) return counted ? kUnpadded : count_of_call(step);
    if (step.arguments[0].values.size() != 1) return kUnpadded;
    const int source = step.arguments[0].values[0], count = counts[source];
    if (count < 0 || counted != (step.action == Action::kReshape)) return kUnpadded;
    switch (step.action) {
      case Action::kReshape: {
        const std::vector<Number>& shape = step["shape"].numbers;
        const bool keeps_rows = shape[0].counted >= 0 && !shape[0].items && shape[0].written == 1;
        return keeps_rows && counts[shape[0].counted] == count ? count : kUnpadded;
      }
      case Action::kSites:
        return derived_.count(count) ? kUnpadded : count;
      case Action::kDerive:
        return derived_.insert(step.first_result), step.first_result;
      case Action::kMap:
        if (step["centres"].values.size() != 1 || counts[step["centres"].values[0]] < 0) return kUnpadded;
        return sources_[step.first_result] = count, counts[step["centres"].values[0]];
      case Action::kInverse:
        return sources_.count(source) ? (sources_[step.first_result] = count, sources_[source]) : kUnpadded;
      default:
        return kUnpadded;
    }
  }

  int count_of_call(const Step& step) const {
    if (!is_among(step.name, kRowwise) || (step.over >= 0 && !sources_.count(step.over))) return kUnpadded;
    if (step.name == "norm" && (step["fixed"].numbers.empty() || !step["fixed"].numbers[0].written)) return kUnpadded;
    for (int later = 1; step.name != "split" && later < step.results; ++later)
      if (is_read_[step.first_result + later]) return kUnpadded;
    const std::vector<int>& first = step.arguments[0].values;
    const int targets = step.over >= 0 ? counts[step.over] : first.empty() ? kFixed : counts[first[0]];
    const int sources = step.over >= 0 ? sources_.at(step.over) : targets;
    for (const Given& given : step.arguments) {
      const int wanted = is_among(given.name, kPerSource)   ? sources
                         : is_among(given.name, kPerTarget) ? targets
                                                            : kFixed;
      for (int value : given.values)
        if (counts[value] != wanted) return kUnpadded;
    }
    return targets < 0 ? kUnpadded : targets;
  }

  // A table's pitch is its capacity, so the tail makes the maps that it needs again.
  void split(const Program& program) {
    std::vector<bool> for_tail(program.value_count), for_head(program.value_count);
    for (const Port& output : program.outputs) for_tail[output.value] = true;
    for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
      const int first = step->first_result;
      const bool is_padded = counts[first] != kUnpadded, is_map = sources_.count(first);
      bool in_head = false;
      for (int value = first; is_padded && value < first + step->results; ++value) {
        if (for_tail[value] && !is_map) exits.push_back(value);
        in_head = in_head || for_head[value] || (for_tail[value] && !is_map);
      }
      const bool in_tail = !is_padded || (is_map && for_tail[first]);
      if (in_head) head.push_back(&*step);
      if (in_tail) tail.push_back(&*step);
      for (int value : step->reads())
        for_head[value] = for_head[value] || in_head, for_tail[value] = for_tail[value] || in_tail;
    }
    std::reverse(head.begin(), head.end()), std::reverse(tail.begin(), tail.end());
  }

  std::vector<bool> is_read_;
  std::map<int, int> sources_;  // for each padded map, the count of its sources
  std::set<int> derived_;
};

}  // namespace jsparse::program
