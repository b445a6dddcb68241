// latchkey between threads. In the reports, a contender whose name begins with a capital is ours.
#include <latchkey/spin_lock.hpp>
#include <numeric>
#include <random>

#include "lock_workloads.hpp"
#include "our_channels.hpp"
#include "sleeper_workloads.hpp"

namespace bench {
namespace {

// The floor for publishing.
struct StoreAlone {
  std::atomic<std::uint64_t> value{0};

  void publish(std::uint64_t next) { value.store(next, std::memory_order_release); }
  std::uint64_t await(std::uint64_t /*target*/) { return value.load(std::memory_order_acquire); }
};

// The floor for waiting, where its one way of waiting suits: it never sleeps, and is never told.
template <bool kYields>
struct NeverSleeps : StoreAlone {
  std::uint64_t await(std::uint64_t target) {
    for (;;) {
      if (const std::uint64_t seen = StoreAlone::await(target); seen >= target) return seen;
      kYields ? std::this_thread::yield() : latchkey::detail::relax();
    }
  }
};

void add_floors() {
  using Spins = NeverSleeps<false>;
  using Yields = NeverSleeps<true>;
  for (const char* workload : {"idle", "far", "region_idle", "region_far"}) {
    add(workload, "floor", [](auto& state) { far(state, *std::make_unique<StoreAlone>(), 0); });
  }
  add("idle_unrolled", "floor",
      [](auto& state) { publish_forever<8>(state, *std::make_unique<StoreAlone>()); });
  add("two_cores", "floor", [](auto& state) { round_trip<Spins>(state, {}); });
  add("one_core", "floor", [](auto& state) { round_trip<Yields>(state, {.answerer = Core::first}); });
  add("fan_out_8", "floor", [](auto& state) { fan_out<Yields>(state, 8); });
  add("fan_out_100", "floor", [](auto& state) { fan_out<Yields>(state, 100); });
  add("follow_1", "floor", [](auto& state) { follow<Yields>(state, 0); });
  add("follow_10", "floor", [](auto& state) { follow<Yields>(state, 0); });
}

// The writer's time for an advance that wakes one of many sleepers, each with its own target.
void wake_one_of(benchmark::State& state, int waiters) {
  constexpr std::uint64_t kWakes = 300;
  latchkey::Watermark mark;
  latchkey::Watermark woken;
  std::vector<std::uint64_t> targets(static_cast<std::size_t>(waiters));
  std::iota(targets.begin(), targets.end(), 1);
  std::ranges::shuffle(targets, std::mt19937(1));
  std::latch started(waiters);
  const auto threads = start_many(waiters, [&](int i) {
    started.count_down();
    for (std::uint64_t target = targets[i]; mark.wait(target); target += waiters) woken.advance(target);
  });
  started.wait();
  std::this_thread::sleep_for(20ms);
  std::vector<double> samples;
  for (std::uint64_t n = 1; n <= kWakes; ++n) {
    const double start = now_ns();
    mark.advance_exclusive(n);
    samples.push_back(now_ns() - start);
    std::ignore = woken.wait(n);
    std::this_thread::sleep_for(100us);
  }
  mark.close();
  state.counters["ns"] = quantile(samples, 0.5);
  state.counters["p99_ns"] = quantile(samples, 0.99);
}

[[maybe_unused]] const bool kOursRegistered = [] {
  add_floors();
  add_crowd_channel<CvChannel>("ConditionVariable");
  add_crowd_channel<WatermarkChannel>("Watermark");
  add_channel<LatchChannel>("Latch");
  add("crowded_apart", "ConditionVariable",
      [](auto& state) { round_trip<AlignedCvChannel<64>>(state, {.crowded = true}); });
  add_pool<latchkey::ConditionVariable>("ConditionVariable");
  add_lock<latchkey::SpinLock>("SpinLock");
  add_queue<std::mutex, latchkey::ConditionVariable>("ConditionVariable");
  for (const int waiters : {10, 100, 1'000, 10'000}) {
    add("wake_one_of_" + std::to_string(waiters), "Watermark",
        [=](auto& state) { wake_one_of(state, waiters); });
  }
  return true;
}();

}  // namespace
}  // namespace bench
