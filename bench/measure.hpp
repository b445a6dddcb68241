// Timing for the benchmarks. Each runs for a fixed time, since one peer may be a thousand times slower than
// another, and reports counters that bench/primitives.py reads: ns, and where they apply p99_ns, cpu_ns,
// delay_ns and p99_delay_ns.
#pragma once

#include <benchmark/benchmark.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

namespace bench {

using namespace std::chrono_literals;

inline double now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

inline constexpr double kRunNs = 60e6;

// Registers `run` as WORKLOAD/CONTENDER.
template <class Run>
void add(const std::string& workload, const std::string& contender, Run run) {
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): Google Benchmark owns it.
  benchmark::RegisterBenchmark((workload + "/" + contender).c_str(), [run](benchmark::State& state) {
    for ([[maybe_unused]] auto once : state) run(state);
  })->Iterations(1);
}

inline double quantile(std::vector<double>& samples, double fraction) {
  const auto at =
      samples.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(samples.size() - 1));
  std::ranges::nth_element(samples, at);
  return *at;
}

// Repeats operation(n) for n = 1, 2, ... and returns the last n. It times one in every `batch` alone.
template <class Operation>
std::uint64_t repeat(benchmark::State& state, std::uint64_t batch, const Operation& operation,
                     double run_ns = kRunNs) {
  std::vector<double> samples;
  samples.reserve(1 << 18);
  std::uint64_t n = 0;
  const double start = now_ns();
  double now = start;
  do {
    operation(++n);
    samples.push_back(now_ns() - now);
    for (const std::uint64_t end = n + batch - 1; n != end;) operation(++n);
    now = now_ns();
  } while (now - start < run_ns);
  state.counters["ns"] = (now - start) / static_cast<double>(n);
  if (batch <= 16) state.counters["p99_ns"] = quantile(samples, 0.99);
  return n;
}

// Adds up the CPU time of the threads that wait.
class CpuMeter {
 public:
  template <class Work>
  void run(Work work) {
    const double start = now_ns(CLOCK_THREAD_CPUTIME_ID);
    work();
    total_.fetch_add(now_ns(CLOCK_THREAD_CPUTIME_ID) - start, std::memory_order_relaxed);
  }

  void report(benchmark::State& state, std::uint64_t operations) const {
    state.counters["cpu_ns"] = total_.load(std::memory_order_relaxed) / static_cast<double>(operations);
  }

 private:
  std::atomic<double> total_{0};
};

// Which of the first two cores that the program may use a thread runs on.
enum class Core : std::uint8_t { first, second, either };

inline void pin(Core core) {
  static const cpu_set_t kAllowed = [] {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    return allowed;
  }();
  cpu_set_t chosen;
  CPU_ZERO(&chosen);
  for (int cpu = 0, rank = 0; cpu < CPU_SETSIZE && rank < 2; ++cpu) {
    if (!CPU_ISSET(cpu, &kAllowed)) continue;
    if (core == Core::either || rank == static_cast<int>(core)) CPU_SET(cpu, &chosen);
    ++rank;
  }
  sched_setaffinity(0, sizeof chosen, &chosen);
}

// Every run has new threads, so that none inherits what an earlier run taught it.
template <class Work>
std::jthread start(Core core, Work work) {
  return std::jthread([=]() mutable {
    pin(core);
    work();
  });
}

template <class Work>
std::vector<std::jthread> start_many(int count, Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) threads.push_back(start(Core::either, [=] { work(i); }));
  return threads;
}

// A thread that uses all the CPU it can get, until it is destroyed.
inline std::jthread start_hog(Core core) {
  return std::jthread([core](const std::stop_token& stop) {
    pin(core);
    while (!stop.stop_requested()) {
    }
  });
}

// About a nanosecond for each step, on a core of 3 to 4 GHz.
inline void work(int steps) {
  static constinit thread_local std::uint64_t last = 1;  // So that one call cannot overlap the next.
  std::uint64_t x = last;
  for (int i = 0; i < steps; ++i) {
    x = x * 0x9E3779B97F4A7C15 + 1;
    asm volatile("" : "+r"(x));
  }
  if (steps > 0) last = x;
}

}  // namespace bench
