// Work that is captured once as a CUDA graph, and launched as a whole.
#pragma once

#include "program/driver.h"

namespace jsparse::program {

class Graph {
 public:
  // Captures what `queue()` puts on the stream, and on those that it forks and joins. None of that runs yet.
  template <class F>
  Graph(void* stream, F queue) {
    constexpr int kRelaxed = 2;  // allows allocations meanwhile, and leaves other threads alone
    constexpr unsigned long long kKeepPriorities = 8;
    struct Captured {
      void* graph = nullptr;
      ~Captured() { graph&& driver().destroy_graph.attempt(graph); }
    } captured;
    driver().begin_capture(stream, kRelaxed);
    try {
      queue();
    } catch (...) {
      driver().end_capture.attempt(stream, &captured.graph);
      throw;
    }
    driver().end_capture(stream, &captured.graph);
    driver().instantiate(&instance_, captured.graph, kKeepPriorities);
  }

  Graph(const Graph&) = delete;
  ~Graph() { driver().destroy_instance.attempt(instance_); }

  void launch(void* stream) const { driver().launch_graph(instance_, stream); }

 private:
  void* instance_ = nullptr;
};

}  // namespace jsparse::program
