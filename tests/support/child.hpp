// Part of a test that runs in a forked process.
#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>
#include <system_error>
#include <utility>

#include "support/watchdog.hpp"

// Present in a build that measures coverage, which _exit() would otherwise lose.
extern "C" [[gnu::weak]] void __gcov_dump();  // NOLINT(bugprone-reserved-identifier, readability-*)

namespace latchkey::test {

// It succeeds unless the body throws or fails an expectation. It dies with the thread that made it, and is
// killed if it was not waited for.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::fflush(nullptr);
    pid_ = ::fork();
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid_ == 0) run(body);
  }
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  Child& operator=(Child&&) = delete;
  ~Child() {
    if (pid_ != 0) kill();
  }

  [[nodiscard]] pid_t pid() const { return pid_; }

  [[nodiscard]] bool has_ended() const {
    siginfo_t info{};
    ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
  }

  // The exit status as a shell gives it: 128 plus the signal, if there was one.
  int wait() {
    int status = 0;
    while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }

  [[nodiscard]] testing::AssertionResult succeeds() {
    const int status = wait();
    return testing::AssertionResult(status == 0) << "the child ended with status " << status;
  }

  // Each returns once it has taken effect.
  void kill() {
    ::kill(pid_, SIGKILL);
    wait();
  }
  void stop() const {
    ::kill(pid_, SIGSTOP);
    siginfo_t info{};
    while (::waitid(P_PID, static_cast<id_t>(pid_), &info, WSTOPPED | WEXITED | WNOWAIT) < 0 &&
           errno == EINTR) {
    }
  }
  void resume() const { ::kill(pid_, SIGCONT); }

 private:
  [[noreturn]] static void run(const std::function<void()>& body) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    feed_watchdog();
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "the child threw: " << error.what();
    }
    std::fflush(nullptr);
    if (__gcov_dump != nullptr) __gcov_dump();
    ::_exit(testing::Test::HasFailure() ? 1 : 0);
  }

  pid_t pid_;
};

// For what cannot be undone, such as a seccomp filter: EXPECT_TRUE(in_child([] { ... })).
[[nodiscard]] inline testing::AssertionResult in_child(const std::function<void()>& body) {
  return Child(body).succeeds();
}

}  // namespace latchkey::test
