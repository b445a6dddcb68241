// The least coroutine type that a latchkey::Reactor needs.
#pragma once

#include <coroutine>
#include <utility>

namespace demo {

// Destroying it destroys the coroutine, wherever that is suspended. An exception that escapes the coroutine
// comes out of start() or Reactor::run().
class [[nodiscard]] Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() { throw; }
  };

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  void start() const { coroutine_.resume(); }

 private:
  explicit Task(std::coroutine_handle<> coroutine) noexcept : coroutine_(coroutine) {}

  std::coroutine_handle<> coroutine_;
};

}  // namespace demo
