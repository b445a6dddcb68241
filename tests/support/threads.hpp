// Threads, and what the kernel says of them, so that no test needs to guess with a sleep.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <thread>

namespace latchkey::test {

// For what offers nothing to wait on. The watchdog ends it.
void poll_until(const std::function<bool()>& condition);

// These take a thread of this process or of a child. A process's id is that of its first thread.

// Whether it is blocked in one of the calls in which the library sleeps.
bool is_asleep(pid_t thread);
inline void await_asleep(pid_t thread) {
  poll_until([thread] { return is_asleep(thread); });
}
// Whether it is blocked in any system call.
bool is_blocked(pid_t thread);
// How often it has blocked. A sleeper that was woken in vain has blocked once more.
long times_blocked(pid_t thread);

std::size_t open_descriptors();
std::size_t running_threads();
std::chrono::nanoseconds thread_cpu_time();

unsigned usable_cores();
// Confines the calling thread, and those that it starts later, to `count` cores from the `first` usable one
// on.
void pin(unsigned first, unsigned count = 1);

// A thread that is joined as it goes.
class Thread {
 public:
  explicit Thread(std::function<void()> body);

  [[nodiscard]] pid_t id() const;
  [[nodiscard]] bool done() const { return done_.load(std::memory_order_acquire); }
  void join() { thread_.join(); }
  void signal(int number);

  // Returns true once it sleeps, or false if it has finished instead.
  [[nodiscard]] bool falls_asleep() const;

 private:
  std::atomic<pid_t> id_{0};
  std::atomic<bool> done_{false};
  std::jthread thread_;
};

// A thread that is asleep in a wait by the time that it has been made. Throws if the body returns instead.
class Sleeper : public Thread {
 public:
  explicit Sleeper(std::function<void()> body);
};

// Holds a thread in a handler of SIGUSR2, wherever it was, for the length of a scope. One at a time.
class Freeze {
 public:
  explicit Freeze(Thread& thread);
  Freeze(const Freeze&) = delete;
  Freeze& operator=(const Freeze&) = delete;
  ~Freeze();
};

// Installs a handler that interrupts system calls, for the length of a scope.
class SignalHandler {
 public:
  SignalHandler(int number, std::function<void()> handler);
  SignalHandler(const SignalHandler&) = delete;
  SignalHandler& operator=(const SignalHandler&) = delete;
  ~SignalHandler();

 private:
  int number_;
  std::function<void()> handler_;
};

}  // namespace latchkey::test
