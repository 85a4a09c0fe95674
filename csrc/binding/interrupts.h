// Lets Ctrl-C unwind a program that has child processes.
//
// Jittor ends the process at once when a signal kills a child, so that it doesn't wait for a dead loader worker. But
// Ctrl-C goes to the children too, be they compilers or the program's own.
#pragma once

#include <csignal>

namespace jsparse {

inline void outlive_interrupted_children() {
  static struct sigaction jittors;
  sigaction(SIGCHLD, nullptr, &jittors);
  if (!(jittors.sa_flags & SA_SIGINFO)) return;  // the program has set a handler of its own
  struct sigaction filtered = jittors;
  filtered.sa_sigaction = [](int signal, siginfo_t* child, void* context) {
    if (child->si_status != SIGINT) jittors.sa_sigaction(signal, child, context);
  };
  sigaction(SIGCHLD, &filtered, nullptr);
}

}  // namespace jsparse
