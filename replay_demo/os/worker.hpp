// Runs a role as a thread or as a forked process, and looks the same either way.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "os/fd.hpp"

namespace demo {

class Worker {
 public:
  enum class Kind { kThread, kProcess };
  using Role = std::function<absl::Status()>;

  // `name` shows in ps and top. Start all processes from one thread.
  Worker(Kind kind, std::string name, Role role);
  // Kills a process that has not been joined. A thread must have been told to stop.
  ~Worker();

  pid_t pid() const { return pid_; }
  // Readable once join() need not wait for the role.
  int done() const { return channel_.get(); }
  // The role's result, with an exception as an error. An AbortedError if it was killed from outside.
  absl::Status join();

 private:
  std::string name_;
  Fd channel_;  // Carries the result, or hangs up without one.
  pid_t pid_ = ::getpid();
  bool has_child_ = false;
  std::jthread thread_;
};

}  // namespace demo
