// A Program with its schedules, and what lasts from one of its runs to the next.
#pragma once

#include <list>

#include "program/joins.h"
#include "program/replay.h"

namespace jsparse::program {

class Runner {
 public:
  const Program program;
  std::atomic<int64_t> max_rows{0};
  mutable std::atomic<int64_t> replays{0};

  // JSPARSE_MIMIC_GPU has the CPU follow a GPU's schedule and pad its rows, to test those without one.
  Runner(std::string_view text, jsparse_device device)
      : Runner(Program(text), device == JSPARSE_CUDA || std::getenv("JSPARSE_MIMIC_GPU")) {}

  // Threads may call it at the same time.
  std::vector<Value> run(const Device& device, std::vector<Value> given) const {
    Values values(program, std::move(given));
    values.check_inputs();
    const std::shared_ptr<Workspace> workspace = borrow(device);
    const int64_t most = as_gpu_ ? max_rows.load() : 0;
    const bool leads = most && !padding_.lead.empty();
    if (leads) Executor(program, lead_, device, workspace->lanes, values, &workspace->grids).run();
    const std::optional<SetSizes> inputs = most ? workspace->replay.input_sizes(values, most) : std::nullopt;
    const bool replayed = inputs && workspace->replay.run(device, values, *inputs);
    const Schedule& left = replayed ? tail_ : leads ? after_lead_ : whole_;
    Executor executor(program, left, device, workspace->lanes, values, &workspace->grids);
    executor.run();
    if (inputs && !replayed) workspace->replay.grow(*inputs, executor.sizes, most);
    replays += replayed;
    return values.take_outputs(device);
  }

 private:
  // It serves one run at a time. A graph's memory is used in the order of one stream.
  struct Workspace {
    void* stream;
    Lanes lanes;
    Grids grids;
    Replay replay;

    Workspace(const Runner& runner, const Device& device)
        : stream(device.stream),
          lanes(device.kind, Replay::slots_for(runner.program)),
          grids(device.kind),
          replay(runner.program, runner.padding_, runner.head_, lanes) {}
  };

  Runner(Program read, bool as_gpu) : program(without_joins(std::move(read), as_gpu)), as_gpu_(as_gpu) {}

  std::vector<int> outputs() const {
    std::vector<int> values;
    for (const Port& output : program.outputs) values.push_back(output.value);
    return values;
  }

  std::vector<int> needed_after_lead() const {
    std::vector<int> values = outputs();
    for (const Step* step : padding_.after_lead)
      for (int value : step->reads()) values.push_back(value);
    for (const Step* step : padding_.head)
      for (int value : step->reads()) values.push_back(value);
    return values;
  }

  std::shared_ptr<Workspace> borrow(const Device& device) const {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto suits = [&](const auto& idle) { return idle->stream == device.stream; };
    const auto found = std::find_if(idle_.begin(), idle_.end(), suits);
    Workspace* workspace = found == idle_.end() ? new Workspace(*this, device) : found->release();
    if (found != idle_.end()) idle_.erase(found);
    return {workspace, [this](Workspace* returned) {
              const std::lock_guard<std::mutex> lock(mutex_);
              idle_.emplace_front(returned);
              if (idle_.size() > kMostIdle) idle_.pop_back();
            }};
  }

  static constexpr size_t kMostIdle = 16;  // for callers whose streams come and go

  const bool as_gpu_;
  const Padding padding_{program};
  const Schedule whole_{program, all_steps(program), outputs(), as_gpu_};
  const Schedule lead_{program, padding_.lead, needed_after_lead(), as_gpu_};
  const Schedule after_lead_{program, padding_.after_lead, outputs(), as_gpu_};
  const Schedule head_{program, padding_.head, padding_.exits, as_gpu_};
  const Schedule tail_{program, padding_.tail, outputs(), as_gpu_};
  mutable std::mutex mutex_;
  mutable std::list<std::unique_ptr<Workspace>> idle_;
};

}  // namespace jsparse::program
