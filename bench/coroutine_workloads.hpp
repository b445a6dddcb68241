// What the benchmarks of coroutines share.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

#include "measure.hpp"

namespace bench {

// It starts at once. Destroying it destroys the coroutine.
class [[nodiscard]] Task {
 public:
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() { std::terminate(); }
  };

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

 private:
  explicit Task(std::coroutine_handle<> coroutine) noexcept : coroutine_(coroutine) {}

  std::coroutine_handle<> coroutine_;
};

// For a loop in a coroutine: while (rounds.another()) ...
class Rounds {
 public:
  explicit Rounds(benchmark::State& state, double per_round = 1) : state_(state), per_round_(per_round) {}

  [[nodiscard]] std::uint64_t count() const { return count_; }

  bool another() {
    if (count_ == 0) start_ = now_ns();
    if (count_++ != next_look_) return true;
    next_look_ += next_look_ / 8 + 1;
    const double elapsed = now_ns() - start_;
    state_.counters["ns"] = elapsed / (static_cast<double>(count_ - 1) * per_round_);
    return elapsed < kRunNs;
  }

 private:
  benchmark::State& state_;
  double per_round_;
  double start_ = 0;
  std::uint64_t count_ = 0;
  std::uint64_t next_look_ = 1;
};

inline constexpr int kFanOut = 100;
inline constexpr int kContenders = 100;

}  // namespace bench
