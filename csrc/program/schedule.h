// The order in which the host queues a Program's steps, their lanes, and when each value is released.
#pragma once

#include "program/lanes.h"
#include "program/program.h"

namespace jsparse::program {

using Steps = std::vector<const Step*>;

constexpr const char* kPerOutput[] = {"bias", "mean", "variance", "gamma", "beta"};  // of a convolution

inline Steps all_steps(const Program& program) {
  Steps steps;
  for (const Step& step : program.steps) steps.push_back(&step);
  return steps;
}

inline bool is_map(const Step& step) { return step.action == Action::kMap || step.action == Action::kInverse; }

// For each value, whether the `steps` make it from full grids alone: see program/grids.h. A grid may read
// the count of another set's items, which is part of its key there.
inline std::vector<bool> made_from_grids(const Program& program, const Steps& steps) {
  std::vector<bool> on_grids(program.value_count);
  for (const Step* step : steps) {
    const std::vector<int> reads = step->reads();
    const bool reads_grids = std::all_of(reads.begin(), reads.end(), [&](int value) { return on_grids[value]; });
    on_grids[step->first_result] = step->name == "full_grid"
                                       ? step->results == 1 && step->over < 0
                                       : reads_grids && (step->action == Action::kSites || is_map(*step));
  }
  return on_grids;
}

struct Task {
  enum Kind {
    kRun,
    kBeginSearch,  // of a "derive", whose kRun then waits for the count
    kLookup,       // builds the hash table that a "map" searches
    kFork,
    kJoin
  };

  Kind kind;
  const Step* step = nullptr;
  Lane lane = kMain;
  std::vector<int> last_uses = {};  // the values that nothing needs after it
};

class Schedule {
 public:
  std::vector<Task> tasks;
  std::vector<bool> planned;   // for each value, whether it is a map that a convolution walks
  std::vector<bool> on_grids;  // whether it comes from full grids alone
  Steps packable[2];  // the convolutions, in floats and in int8, whose weights and norms are there from the start

  // The `kept` values are never released. Without `overlap` the steps run in turn.
  Schedule(const Program& program, const Steps& steps, const std::vector<int>& kept, bool overlap)
      : planned(program.value_count), on_grids(made_from_grids(program, steps)) {
    const auto forks = [&](const Step* step) { return overlap && is_geometry(step); };
    const auto fork = std::find_if(steps.begin(), steps.end(), forks);
    for (auto step = steps.begin(); step != fork; ++step) add_late(*step, overlap);
    for (const Step* step : add_geometry(program, {fork, steps.end()})) add_late(step, overlap);

    std::vector<int> last_use(program.value_count, -1);
    for (size_t i = 0; i < tasks.size(); ++i) {
      const Step* step = tasks[i].step;
      if (!step) continue;
      for (int value : step->reads()) last_use[value] = i;
      std::fill_n(last_use.begin() + step->first_result, step->results, i);
      if (step->is_conv() && step->over >= 0) planned[step->over] = true;
      if (is_packable(program, *step)) packable[step->name == "conv_int8"].push_back(step);
    }
    for (int value : kept) last_use[value] = -1;
    for (int value = 0; value < program.value_count; ++value)
      if (last_use[value] >= 0) tasks[last_use[value]].last_uses.push_back(value);
  }

 private:
  static constexpr int kStepsPerWait = 4;  // their results are held until the join

  // Of the kind that each run makes anew.
  bool is_geometry(const Step* step) const {
    return (step->action == Action::kDerive || is_map(*step)) && !on_grids[step->first_result];
  }

  static bool is_packable(const Program& program, const Step& step) {
    const auto is_given = [&](const char* name) {
      const std::vector<int>& values = step[name].values;
      return values.size() <= 1 && (values.empty() || values[0] < program.given_count());
    };
    if (step.name == "conv_int8") return is_given("weight");
    return step.name == "conv" && is_given("weight") &&
           std::all_of(std::begin(kPerOutput), std::end(kPerOutput), is_given);
  }

  void add_late(const Step* step, bool overlap) {
    tasks.push_back({Task::kRun, step, overlap && step->name == "conv_weight_grad" ? kWeightGradients : kMain});
  }

  // Puts the geometry that depends on no features on lanes of its own. While each search for sites is under way, the
  // host queues the maps that are possible by then, and a few layers. Gives the steps that are left.
  Steps add_geometry(const Program& program, const Steps& steps) {
    constexpr int kAfterFeatures = INT32_MAX;
    std::vector<int> stage(program.value_count);  // how many searches must have ended before a value is there
    Steps searches, others;
    std::vector<Steps> maps(1);  // by stage
    for (const Step* step : steps) {
      int needs = is_geometry(step) ? 0 : kAfterFeatures;
      for (int value : step->reads()) needs = greater(needs, stage[value]);
      if (needs == kAfterFeatures)
        others.push_back(step);
      else if (step->action == Action::kDerive)
        searches.push_back(step), maps.emplace_back(), needs = searches.size();
      else
        maps[needs].push_back(step);
      std::fill_n(stage.begin() + step->first_result, step->results, needs);
    }
    if (others.size() == steps.size()) return others;

    tasks.push_back({Task::kFork});
    std::vector<bool> has_lookup(program.value_count);
    auto next = others.begin();
    for (size_t ended = 0, turn = 0; ended < maps.size(); ++ended) {
      if (ended < searches.size()) tasks.push_back({Task::kBeginSearch, searches[ended], kSearches});
      for (const Step* map : maps[ended]) {
        const Lane lane = Lane(kFirstForMaps + turn++ % (kLastForMaps + 1 - kFirstForMaps));
        for (int sites : map->action == Action::kMap ? map->arguments[0].values : std::vector<int>())
          if (!has_lookup[sites]) has_lookup[sites] = true, tasks.push_back({Task::kLookup, map, lane});
        tasks.push_back({Task::kRun, map, lane});
      }
      const auto is_possible = [&](const Step* step) {
        for (int value : step->reads())
          if (stage[value] != kAfterFeatures && size_t(stage[value]) > ended) return false;
        return step->action == Action::kCall || step->action == Action::kReshape || on_grids[step->first_result];
      };
      for (int count = 0; count < kStepsPerWait && next != others.end() && is_possible(*next); ++next)
        tasks.push_back({Task::kRun, *next}), count += (*next)->operation && !on_grids[(*next)->first_result];
      if (ended < searches.size()) tasks.push_back({Task::kRun, searches[ended], kSearches});
    }
    tasks.push_back({Task::kJoin});
    return {next, others.end()};
  }
};

}  // namespace jsparse::program
