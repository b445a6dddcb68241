// Workloads whose waiters are fast asleep when the wake comes.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <mutex>
#include <random>

#include "channel_workloads.hpp"

namespace bench {

inline constexpr int kMostSleepers = 100;

// What sleeper `number` awaits: the channel, unless it gives each sleeper something of its own.
template <class C>
decltype(auto) follower_of(C& channel, int number) {
  if constexpr (requires { channel.follower(number); }) {
    return channel.follower(number);
  } else {
    return (channel);
  }
}

template <class C>
struct Crowd {
  Alone<C> channel;
  alignas(128) std::atomic<std::uint64_t> arrivals{0};
  std::atomic<double> last_ran_at{0};
};

enum class Between : std::uint8_t { threads, processes };

// One publish every few milliseconds wakes them all. `ns` is the publisher's CPU time.
template <class C>
void wake_crowd(benchmark::State& state, Crowd<C>& crowd, int sleepers, Between between) {
  constexpr std::uint64_t kRounds = 41;
  const auto follow = [&](int number) {
    auto&& follower = follower_of(crowd.channel, number);
    for (std::uint64_t n = 1; follower.await(n) != kEnd; ++n) {
      if (crowd.arrivals.fetch_add(1, std::memory_order_relaxed) + 1 == n * sleepers) {
        crowd.last_ran_at.store(now_ns(), std::memory_order_relaxed);
      }
    }
  };
  if constexpr (requires { crowd.channel.expect(sleepers); }) crowd.channel.expect(sleepers);
  std::vector<pid_t> children;
  for (int number = 0; between == Between::processes && number < sleepers; ++number) {
    if (children.emplace_back(fork()) == 0) pin(Core::either), follow(number), _exit(0);
  }
  const auto threads = start_many(between == Between::threads ? sleepers : 0, follow);

  std::vector<double> cpu;
  std::vector<double> delays;
  start(Core::either, [&] {
    for (std::uint64_t n = 1; n <= kRounds; ++n) {
      std::this_thread::sleep_for(2ms);
      const double published_at = now_ns();
      const double used = now_ns(CLOCK_THREAD_CPUTIME_ID);
      crowd.channel.publish(n);
      cpu.push_back(now_ns(CLOCK_THREAD_CPUTIME_ID) - used);
      while (crowd.last_ran_at.load(std::memory_order_relaxed) < published_at)
        std::this_thread::sleep_for(1ms);
      delays.push_back(crowd.last_ran_at.load(std::memory_order_relaxed) - published_at);
    }
  });
  crowd.channel.publish(kEnd);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  state.counters["ns"] = quantile(cpu, 0.5);
  state.counters["delay_ns"] = quantile(delays, 0.5);
  state.counters["p99_delay_ns"] = quantile(delays, 0.99);
}

// `kind` is futex or epoll.
template <class C>
void add_sleeping_threads(const std::string& kind, const std::string& name) {
  for (const int sleepers : {8, kMostSleepers}) {
    add("asleep_" + kind + "_threads_" + std::to_string(sleepers), name, [sleepers](auto& state) {
      wake_crowd(state, *std::make_unique<Crowd<C>>(), sleepers, Between::threads);
    });
  }
}

// All the workloads, for a channel that can have many waiters.
template <Channel C>
void add_crowd_channel(const std::string& name) {
  add_channel<C>(name);
  add_far<C>("far", name, 8);
  add("fan_out_8", name, [](auto& state) { fan_out<C>(state, 8); });
  add("fan_out_100", name, [](auto& state) { fan_out<C>(state, 100); });
  add("follow_10", name, [](auto& state) { follow<C>(state, 10); });
  add_sleeping_threads<C>("futex", name);
}

// Eight workers take requests that come at random. `ns` is the delay until one starts.
template <class Condition>
void pool(benchmark::State& state, double mean_gap_ns) {
  std::mutex mutex;
  Condition changed;
  std::vector<double> requests;  // When each came, and then its delay.
  requests.reserve(1 << 20);
  std::size_t taken = 0;
  bool closed = false;
  CpuMeter cpu;
  {
    const auto serve = [&] {
      for (std::unique_lock lock(mutex);; ++taken) {
        changed.wait(lock, [&] { return closed || taken < requests.size(); });
        if (taken == requests.size()) return;
        requests[taken] = now_ns() - requests[taken];
      }
    };
    std::vector<std::jthread> workers;
    workers.reserve(8);
    for (int i = 0; i < 8; ++i) workers.push_back(start(Core::second, [&] { cpu.run(serve); }));
    start(Core::first, [&] {
      std::mt19937 random(1);
      std::exponential_distribution gap(1 / mean_gap_ns);
      const double end = now_ns() + std::max(2 * kRunNs, 200 * mean_gap_ns);
      for (double due = now_ns(); due < end; due += gap(random)) {
        while (now_ns() < due) {
        }
        std::scoped_lock{mutex}, requests.push_back(now_ns());
        changed.notify_one();
      }
    });
    std::scoped_lock{mutex}, closed = true;
    changed.notify_all();
  }
  state.counters["ns"] = quantile(requests, 0.5);
  state.counters["p99_ns"] = quantile(requests, 0.99);
  cpu.report(state, requests.size());
}

template <class Condition>
void add_pool(const std::string& name) {
  for (const int gap_us : {2, 5, 20, 100, 1000}) {
    add("pool_" + std::to_string(gap_us), name,
        [gap_us](auto& state) { pool<Condition>(state, gap_us * 1e3); });
  }
}

}  // namespace bench
