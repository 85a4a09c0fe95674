// Which steps of a Program can run on rows that are padded to a capacity, with the counts on the device.
//
// Those make sets and maps, or compute each row alone. A sum over rows can't: its order follows the host's count, and
// so would its bits. It, and all that depends on it, runs afterwards, on values that are cut to their counts.
//
// A Program that finds its first sites itself, as by voxelizing, does that in a lead of ordinary steps. That set and
// its features are then the head's entries, in place of the inputs.
#pragma once

#include <set>

#include "program/schedule.h"

namespace jsparse::program {

class Padding {
 public:
  static constexpr int kFixed = -1, kUnpadded = -2;

  // For each value, the one whose count its rows have: an input, the entry set or a derived set. A map's rows are its
  // targets.
  std::vector<int> counts;
  Steps lead, head, tail;
  Steps after_lead;  // what a run takes that can't use the head
  int entry_set = -1;
  std::vector<int> exits;  // the tensors and sets that the head leaves for the tail, or as outputs

  explicit Padding(const Program& program) : is_read_(program.value_count) {
    for (const Port& output : program.outputs) is_read_[output.value] = true;
    for (const Step& step : program.steps)
      for (int value : step.reads()) is_read_[value] = true;
    assign_counts(program);  // shows whether there is an entry set, from which a second pass then counts
    if ((entry_set = first_unpadded_set(program)) >= 0) assign_counts(program);
    split(program);
  }

  bool is_entry(int value) const { return entries_.count(value); }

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

  static int count_of_argument(const Given& given, int sources, int targets) {
    return is_among(given.name, kPerSource) ? sources : is_among(given.name, kPerTarget) ? targets : kFixed;
  }

  void assign_counts(const Program& program) {
    counts.assign(program.value_count, kUnpadded), is_padded_.assign(program.value_count, false);
    is_early_.assign(program.value_count, true), sources_.clear(), derived_.clear();
    std::fill_n(counts.begin(), program.given_count(), kFixed);
    std::map<std::string, int> named;
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const int count = count_of_input(program.inputs[i].shape, i, named);
      counts[i] = count >= 0 && entry_set >= 0 ? kUnpadded : count;
    }
    for (const Step& step : program.steps) {
      if (entry_set >= 0) admit_features(step);
      const int count = count_of(step);
      bool is_early = count < 0;
      for (int value : step.reads()) is_early = is_early && is_early_[value];
      for (int value = step.first_result; value < step.first_result + step.results; ++value) {
        counts[value] = count, is_padded_[value] = count != kUnpadded, is_early_[value] = is_early;
        if (value == entry_set) admit(value);
      }
    }
  }

  // The set that the first search or map reads, full grids aside, if no input gives its count. Otherwise -1.
  int first_unpadded_set(const Program& program) const {
    const std::vector<bool> on_grids = made_from_grids(program, all_steps(program));
    for (const Step& step : program.steps) {
      if (step.action != Action::kDerive && step.action != Action::kMap) continue;
      if (step.arguments[0].values.empty()) break;
      if (const int source = step.arguments[0].values[0]; !on_grids[source])
        return source >= program.given_count() && counts[source] == kUnpadded ? source : -1;
    }
    return -1;
  }

  void admit(int value) { counts[value] = entry_set, entries_.insert(value); }

  // What a step reads through a map from the entry set, or adds on it, has that set's rows. A run checks this.
  void admit_features(const Step& step) {
    if (step.action != Action::kCall || !sources_.count(step.over)) return;
    for (const Given& given : step.arguments) {
      const int wanted = count_of_argument(given, sources_[step.over], counts[step.over]);
      for (int value : given.values)
        if (wanted == entry_set && counts[value] == kUnpadded && is_early_[value]) admit(value);
    }
  }

  int count_of(const Step& step) {
    const std::vector<int> reads = step.reads();
    const auto has = [&](int count) { return [this, count](int value) { return counts[value] == count; }; };
    if (std::any_of(reads.begin(), reads.end(), has(kUnpadded))) return kUnpadded;
    const bool is_plain = (step.action == Action::kCall && step.name != "full_grid") || step.action == Action::kReshape;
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
      const int wanted = count_of_argument(given, sources, targets);
      for (int value : given.values)
        if (counts[value] != wanted) return kUnpadded;
    }
    return targets < 0 ? kUnpadded : targets;
  }

  // A table's pitch is its capacity, so the tail makes the maps that it needs again.
  void split(const Program& program) {
    std::vector<bool> for_lead(program.value_count), for_head(program.value_count), for_tail(program.value_count);
    for (const Port& output : program.outputs) for_tail[output.value] = true;
    for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
      const int first = step->first_result, end = first + step->results;
      const bool is_padded = is_padded_[first], is_table = sources_.count(first);
      bool in_lead = false, in_head = false;
      for (int value = first; value < end; ++value)
        in_lead = in_lead || for_lead[value] || (is_entry(value) && for_head[value]);
      for (int value = first; is_padded && value < end; ++value) {
        const bool is_exit = for_tail[value] && !is_table && !in_lead;
        if (is_exit) exits.push_back(value);
        in_head = in_head || for_head[value] || is_exit;
      }
      const bool in_tail = !in_lead && (!is_padded || (is_table && for_tail[first]));
      (in_lead ? lead : after_lead).push_back(&*step);
      if (in_head) head.push_back(&*step);
      if (in_tail) tail.push_back(&*step);
      for (int value : step->reads()) {
        if (in_lead) for_lead[value] = true;
        if (in_head) for_head[value] = true;
        if (in_tail) for_tail[value] = true;
      }
    }
    for (Steps* steps : {&lead, &after_lead, &head, &tail}) std::reverse(steps->begin(), steps->end());
  }

  std::vector<bool> is_read_, is_padded_;
  std::vector<bool> is_early_;  // whether the lead could make it
  std::set<int> entries_;
  std::map<int, int> sources_;  // for each padded map, the count of its sources
  std::set<int> derived_;
};

}  // namespace jsparse::program
