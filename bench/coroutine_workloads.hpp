// What the benchmarks of coroutines share.
#pragma once

#include "../tests/support/task.hpp"
#include "measure.hpp"

namespace bench {

using latchkey::test::Task;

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
