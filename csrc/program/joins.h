// The one rewrite that the executor makes of a Program, since it depends on the device.
#pragma once

#include "program/program.h"

namespace jsparse::program {

// Drops each "join" of two arrays that only convolutions read, and has those read both. The CPU's float
// convolution would only join them again.
inline Program without_joins(Program program, bool for_gpu) {
  std::vector<int> other_uses(program.value_count);
  for (const Port& output : program.outputs) ++other_uses[output.value];
  const auto takes_two = [=](const Step& step) {
    return (for_gpu ? step.is_conv() : step.name == "conv_int8") && step["x"].values.size() == 1 &&
           step["rest"].values.empty();
  };
  for (const Step& step : program.steps) {
    for (int value : step.reads()) ++other_uses[value];
    if (takes_two(step)) --other_uses[step["x"].values[0]];
  }
  std::map<int, std::vector<int>> parts;
  std::vector<Step> left;
  for (Step& step : program.steps) {
    if (step.name == "join" && step.results == 1 && step["parts"].values.size() == 2 &&
        !other_uses[step.first_result]) {
      parts[step.first_result] = step["parts"].values;
      continue;
    }
    if (const auto found = takes_two(step) ? parts.find(step["x"].values[0]) : parts.end(); found != parts.end())
      step["x"].values = {found->second[0]}, step["rest"].values = {found->second[1]};
    left.push_back(std::move(step));
  }
  program.steps = std::move(left);
  return program;
}

}  // namespace jsparse::program
