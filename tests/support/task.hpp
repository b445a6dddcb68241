// The least coroutine type that a Reactor needs.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

// GCC takes a file of a unity build for a header, and warns of each frame there that holds a local type.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

namespace latchkey::test {

// It starts at once. Destroying it destroys the coroutine, wherever that is suspended.
class [[nodiscard]] Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() { std::terminate(); }
  };

  Task() = default;
  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  [[nodiscard]] bool done() const noexcept { return coroutine_.done(); }

 private:
  explicit Task(std::coroutine_handle<> coroutine) noexcept : coroutine_(coroutine) {}

  std::coroutine_handle<> coroutine_;
};

// Awaits one wait, and stores its result.
template <class Awaiter, class Result>
Task await_into(Result& result, Awaiter awaiter) {
  result = co_await awaiter;
}

}  // namespace latchkey::test
