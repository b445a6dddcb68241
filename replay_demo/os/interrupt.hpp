// Ctrl-C and its kin as a descriptor for a WaitSet, in place of a signal handler.
#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "os/fd.hpp"

namespace demo {

// Readable once the program is told to stop. Call it before starting any thread: the signals stay blocked.
inline Fd catch_interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited = {};
    ::sigaction(signal, nullptr, &inherited);
    if (signal != SIGHUP || inherited.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // Respect nohup.
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

}  // namespace demo
