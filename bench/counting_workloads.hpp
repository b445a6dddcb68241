// The workloads of semaphores, barriers and countdowns. Peers are adapted to the standard's calls.
#pragma once

#include <deque>

#include "lock_workloads.hpp"

namespace bench {

// GCC 12's semaphore can leave a sleeper asleep beside a free permit, so a run ends with more wakes.
template <class Semaphore>
void wake_until(Semaphore& permits, const std::atomic<int>& finished, int threads) {
  while (finished.load(std::memory_order_relaxed) < threads) {
    if constexpr (requires { typename Semaphore::LosesWakes; }) {
      while (permits.try_acquire()) {
      }
      permits.release();
    }
    std::this_thread::sleep_for(50us);
  }
}

// Runs turn(index) on each thread until time is up.
void take_turns(benchmark::State& state, auto& permits, int threads, auto turn) {
  std::atomic<int> finished{0};
  const auto loop = [&finished, turn](int index, const std::atomic<bool>& done) {
    std::uint64_t count = 0;
    for (; !done.load(std::memory_order_relaxed); ++count) turn(index);
    finished.fetch_add(1, std::memory_order_relaxed);
    return count;
  };
  run_together(state, threads, loop, [&] { wake_until(permits, finished, threads); });
}

// With more than one thread, about 50 ns of work with the permit and 200 without.
template <class Semaphore>
void share_permits(benchmark::State& state, Semaphore& permits, int threads) {
  if (threads == 1)
    return take_turns(state, permits, 1, [&permits](int) { permits.acquire(), permits.release(); });
  take_turns(state, permits, threads,
             [&permits](int) { permits.acquire(), work(50), permits.release(), work(200); });
}

// 32 threads share 4 permits, and sleep for 150 µs with each. The figure is the 99th percentile of their
// waits.
template <class Semaphore>
void wait_in_line(benchmark::State& state, std::chrono::microseconds between) {
  constexpr int kThreads = 32;
  Semaphore permits(4);
  std::array<std::vector<double>, kThreads> waits;
  std::atomic<int> finished{0};
  const double end = now_ns() + 4 * kRunNs;
  {
    const auto threads = start_many(kThreads, [&](int index) {
      for (double asked = now_ns(); asked < end; asked = now_ns()) {
        permits.acquire();
        waits[static_cast<std::size_t>(index)].push_back(now_ns() - asked);
        std::this_thread::sleep_for(150us);
        permits.release();
        std::this_thread::sleep_for(between);
      }
      finished.fetch_add(1, std::memory_order_relaxed);
    });
    std::this_thread::sleep_for(std::chrono::duration<double, std::nano>(end - now_ns()));
    wake_until(permits, finished, kThreads);
  }
  std::vector<double> all;
  for (const auto& each : waits) all.insert(all.end(), each.begin(), each.end());
  state.counters["ns"] = quantile(all, 0.99);
  state.counters["worst_ns"] = quantile(all, 1);
  state.counters["turn_ns"] = 4 * kRunNs / static_cast<double>(all.size());
}

// Two threads wake each other in turn, and `pause` after each round lets one fall asleep.
template <class Semaphore>
void signal_in_turn(benchmark::State& state, std::chrono::microseconds pause) {
  alignas(128) Semaphore ping(0);
  alignas(128) Semaphore pong(0);
  alignas(128) std::atomic<bool> done{false};
  CpuMeter cpu;
  std::uint64_t rounds = 0;
  std::jthread echo = start(Core::second, [&] {
    cpu.run([&] {
      while (ping.acquire(), !done.load(std::memory_order_relaxed)) pong.release();
    });
  });
  start(Core::first, [&] {
    std::vector<double> trips;
    const auto trip = [&](std::uint64_t) { ping.release(), pong.acquire(); };
    rounds = pause == 0us ? repeat(state, 16, trip) : repeat(state, 1, [&](std::uint64_t n) {
      std::this_thread::sleep_for(pause);
      const double before = now_ns();
      trip(n);
      trips.push_back(now_ns() - before);
    });
    if (!trips.empty())
      state.counters["ns"] = quantile(trips, 0.5), state.counters["p99_ns"] = quantile(trips, 0.99);
    done.store(true, std::memory_order_relaxed);
    ping.release();
  }).join();
  echo.join();
  cpu.report(state, rounds);
}

template <class Semaphore>
void add_semaphore(const std::string& name) {
  for (const auto& [threads, count] : {std::pair(1, 1), {8, 1}, {8, 4}, {64, 2}}) {
    add("permits_" + std::to_string(threads) + "_" + std::to_string(count), name,
        [shape = std::pair(threads, count)](auto& state) {
          alignas(128) Semaphore permits(shape.second);
          share_permits(state, permits, shape.first);
        });
  }
  add("permits_line", name, [](auto& state) { wait_in_line<Semaphore>(state, 50us); });
  add("permits_line_greedy", name, [](auto& state) { wait_in_line<Semaphore>(state, 0us); });
  if constexpr (!requires { typename Semaphore::LosesWakes; }) {
    add("permits_signal", name, [](auto& state) { signal_in_turn<Semaphore>(state, 0us); });
    add("permits_signal_asleep", name, [](auto& state) { signal_in_turn<Semaphore>(state, 500us); });
  }
}

// Each thread works for up to `steps` in each phase, a different time in each.
void pass_phases(benchmark::State& state, auto& barrier, int threads, int steps = 0) {
  alignas(128) std::atomic<std::uint64_t> last{UINT64_MAX};
  const auto loop = [&](int index, const std::atomic<bool>& done) {
    std::uint64_t phase = 0;
    while (++phase <= last.load(std::memory_order_relaxed)) {
      if (index == 0 && done.load(std::memory_order_relaxed)) last.store(phase, std::memory_order_relaxed);
      if (steps != 0)
        work(steps / 8 * static_cast<int>(1 + (phase * 5 + static_cast<unsigned>(index) * 3) % 8));
      barrier.arrive_and_wait();
    }
    return index == 0 ? phase : 0;
  };
  run_together(state, threads, loop, [] {});
}

template <class Barrier>
void add_barrier(const std::string& name) {
  const auto add_shape = [&name](const std::string& workload, int threads, int steps) {
    add(workload, name, [threads, steps](auto& state) {
      alignas(128) Barrier barrier(threads);
      pass_phases(state, barrier, threads, steps);
    });
  };
  for (const int threads : {2, 8, 64}) add_shape("phase_" + std::to_string(threads), threads, 0);
  add_shape("phase_2_work", 2, 20'000);
  add_shape("phase_8_work", 8, 20'000);
}

// Workers go through a row of countdowns. Each counts down one and then waits for it.
template <class Countdown>
void meet_at_countdowns(benchmark::State& state, int threads) {
  std::deque<Countdown> row;
  for (int i = 0; i < 40'000 / threads; ++i) row.emplace_back(threads);
  const double before = now_ns();
  const double cpu = now_ns(CLOCK_PROCESS_CPUTIME_ID);
  start_many(threads, [&row](int) {
    for (Countdown& left : row) left.count_down(), left.wait();
  });
  state.counters["ns"] = (now_ns() - before) / static_cast<double>(row.size());
  state.counters["cpu_ns"] = (now_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu) / static_cast<double>(row.size());
}

template <class Countdown>
void add_countdown(const std::string& name) {
  add("countdown_alone", name, [](auto& state) {
    repeat(state, 1000, [](std::uint64_t) {
      Countdown left(1);
      benchmark::DoNotOptimize(&left);
      left.count_down(), left.wait();
    });
  });
  for (const int threads : {2, 8, 64})
    add("countdown_" + std::to_string(threads), name,
        [threads](auto& state) { meet_at_countdowns<Countdown>(state, threads); });
}

}  // namespace bench
