// The workloads that every way of waiting runs. A Channel does one job: publish(v) makes a counter's new
// value known, and await(v) blocks until it is at least v and returns it.
#pragma once

#include <latch>
#include <memory>

#include "measure.hpp"

namespace bench {

inline constexpr std::uint64_t kEnd = INT32_MAX;  // Some peers count in 31 bits.

template <class C>
concept Channel = requires(C channel, std::uint64_t value) {
  channel.publish(value);
  { channel.await(value) } -> std::same_as<std::uint64_t>;
};

template <class T>
struct alignas(128) Alone : T {};

// Unrolled, a loop of bare stores runs at more than one a cycle, which shows up each extra load.
template <int kUnrolled, Channel C>
[[gnu::noinline]] void publish_forever(benchmark::State& state, C& channel) {
  repeat(state, 4096 / kUnrolled, [&channel](std::uint64_t n) {
#pragma GCC unroll 8
    for (int i = 0; i < kUnrolled; ++i) channel.publish(n * kUnrolled + i);
  });
  state.counters["ns"].value /= kUnrolled;
}

// Publishes while `waiters` threads wait for a value that does not come.
template <Channel C>
void far(benchmark::State& state, C& channel, int waiters) {
  const auto threads = start_many(waiters, [&](int) { channel.await(kEnd); });
  if (waiters > 0) std::this_thread::sleep_for(5ms);
  start(Core::either, [&] { publish_forever<1>(state, channel); });
  channel.publish(kEnd);
}

template <Channel C>
void answer(C& ping, C& pong, int steps = 0) {
  for (std::uint64_t n = 1; ping.await(n) != kEnd; ++n) {
    work(steps);
    pong.publish(n);
  }
}

template <Channel C>
std::uint64_t ask(benchmark::State& state, C& ping, C& pong, double run_ns = kRunNs) {
  const auto round = [&](std::uint64_t n) {
    ping.publish(n);
    pong.await(n);
  };
  const std::uint64_t rounds = repeat(state, 16, round, run_ns);
  ping.publish(kEnd);
  return rounds;
}

struct RoundTrip {
  Core asker = Core::first;
  Core answerer = Core::second;
  bool crowded = false;
  int steps = 0;  // Of work before each answer.
};

template <Channel C>
void round_trip(benchmark::State& state, RoundTrip setting) {
  Alone<C> ping;
  Alone<C> pong;
  CpuMeter cpu;
  std::uint64_t rounds = 0;
  {
    std::vector<std::jthread> hogs;
    if (setting.crowded) hogs.push_back(start_hog(Core::first));
    if (setting.crowded) hogs.push_back(start_hog(Core::second));
    const auto answerer =
        start(setting.answerer, [&] { cpu.run([&] { answer(ping, pong, setting.steps); }); });
    // A crowded run spans many time slices.
    start(setting.asker, [&] { rounds = ask(state, ping, pong, setting.crowded ? 3 * kRunNs : kRunNs); });
  }
  cpu.report(state, rounds);
}

// One publish wakes them all, and the last to wake answers.
template <Channel C>
void fan_out(benchmark::State& state, int waiters) {
  Alone<C> ping;
  Alone<C> pong;
  alignas(128) std::atomic<std::uint64_t> arrivals{0};
  std::latch started(waiters);
  CpuMeter cpu;
  std::uint64_t rounds = 0;
  {
    const auto threads = start_many(waiters, [&](int) {
      started.count_down();
      cpu.run([&] {
        for (std::uint64_t n = 1; ping.await(n) != kEnd; ++n) {
          if (arrivals.fetch_add(1, std::memory_order_acq_rel) + 1 == n * waiters) pong.publish(n);
        }
      });
    });
    started.wait();
    start(Core::either, [&] { rounds = ask(state, ping, pong); });
  }
  cpu.report(state, rounds);
}

// The publisher's time for 20 ns of work and a publish, while followers take each value that they can. For
// one value in 4,096, it also measures how late each follower sees it.
template <Channel C>
void follow(benchmark::State& state, int followers) {
  constexpr std::uint64_t kStampEvery = 4096;
  Alone<C> channel;
  CpuMeter cpu;
  std::vector<double> published_at(1 << 14);
  std::vector<std::vector<double>> delays(static_cast<std::size_t>(followers));
  std::uint64_t published = 0;
  {
    const auto threads = start_many(followers, [&](int i) {
      cpu.run([&] {
        for (std::uint64_t seen = 0, stamp = 0; seen != kEnd;) {
          seen = channel.await(seen + 1);
          for (; stamp * kStampEvery < (seen == kEnd ? published : seen); ++stamp) {
            delays[i].push_back(now_ns() - published_at[stamp]);
          }
        }
      });
    });
    start(Core::either, [&] {
      published = repeat(state, 256, [&](std::uint64_t n) {
        work(20);
        if (n % kStampEvery == 1) published_at[n / kStampEvery] = now_ns();
        channel.publish(n);
      });
    });
    channel.publish(kEnd);
  }
  cpu.report(state, published);
  if (followers == 0) return;
  std::vector<double> all;
  for (const auto& own : delays) all.insert(all.end(), own.begin(), own.end());
  state.counters["delay_ns"] = quantile(all, 0.5);
  state.counters["p99_delay_ns"] = quantile(all, 0.99);
}

// Publishes 3,000 values, and waits until a follower has seen them all.
template <Channel C>
void batches(benchmark::State& state, Core follower_core) {
  constexpr std::uint64_t kBatch = 3000;
  Alone<C> values;
  Alone<C> seen_batches;
  const auto follower = start(follower_core, [&] {
    for (std::uint64_t seen = 0; seen != kEnd;) {
      seen = values.await(seen + 1);
      if (seen % kBatch == 0) seen_batches.publish(seen / kBatch);
    }
  });
  start(Core::first, [&] {
    repeat(state, 1, [&](std::uint64_t n) {
      for (std::uint64_t i = 1; i <= kBatch; ++i) values.publish((n - 1) * kBatch + i);
      seen_batches.await(n);
    });
    values.publish(kEnd);
  });
}

// The delay of the first of each burst of values. The publisher sleeps between bursts.
template <Channel C>
void sparse(benchmark::State& state, std::uint64_t burst) {
  constexpr std::uint64_t kBursts = 200;
  constexpr std::uint64_t kUnmetered = 5;  // A process pays page faults for its first waits.
  Alone<C> channel;
  std::vector<double> published_at(kBursts);
  std::vector<double> delays(kBursts);
  CpuMeter cpu;
  {
    const auto waiter = start(Core::second, [&] {
      const auto receive = [&](std::uint64_t from, std::uint64_t to) {
        for (std::uint64_t i = from; i < to; ++i) {
          std::uint64_t seen = channel.await(i * burst + 1);
          delays[i] = now_ns() - published_at[i];
          while (seen < (i + 1) * burst) seen = channel.await(seen + 1);
        }
      };
      receive(0, kUnmetered);
      cpu.run([&] { receive(kUnmetered, kBursts); });
    });
    start(Core::first, [&] {
      for (std::uint64_t i = 0; i < kBursts; ++i) {
        std::this_thread::sleep_for(500us);
        published_at[i] = now_ns();
        for (std::uint64_t j = 1; j <= burst; ++j) {
          channel.publish(i * burst + j);
          work(200);
        }
      }
    });
  }
  state.counters["ns"] = quantile(delays, 0.5);
  state.counters["p99_ns"] = quantile(delays, 0.99);
  cpu.report(state, kBursts - kUnmetered);
}

// A token goes round a ring of threads, each with a channel of its own.
template <Channel C>
void ring(benchmark::State& state, int size) {
  std::vector<Alone<C>> channels(static_cast<std::size_t>(size) + 1);
  std::latch started(size);
  const auto threads = start_many(size, [&](int i) {
    started.count_down();
    answer<C>(channels[i], channels[i + 1]);
    channels[i + 1].publish(kEnd);
  });
  started.wait();
  start(Core::either, [&] {
    repeat(state, 1, [&](std::uint64_t n) {
      channels.front().publish(n);
      channels.back().await(n);
    });
    channels.front().publish(kEnd);
  });
  state.counters["ns"].value /= size;
  state.counters["p99_ns"].value /= size;
}

// Starts a thread, makes one round trip with it, and joins it.
template <Channel C>
void short_lived(benchmark::State& state) {
  start(Core::either, [&] {
    repeat(state, 1, [](std::uint64_t) {
      Alone<C> ping;
      Alone<C> pong;
      const std::jthread thread([&] {
        pong.publish(1);
        ping.await(1);
      });
      pong.await(1);
      ping.publish(1);
    });
  });
}

// What a busy thread loses while, on the other core, a channel keeps changing between many publishes to
// nobody and a real wait. That is the worst case for a fence that interrupts every core.
template <Channel C>
void bystander(benchmark::State& state) {
  constexpr std::uint64_t kIdle = 2000;
  Alone<C> channel;
  Alone<C> turn;
  std::atomic<bool> done{false};
  const auto waiter = start(Core::first, [&] {
    for (std::uint64_t n = 1; turn.await(n) != kEnd; ++n) channel.await(n * kIdle + 1);
  });
  const auto publisher = start(Core::first, [&] {
    for (std::uint64_t n = 1, value = 0; !done.load(std::memory_order_relaxed); ++n) {
      while (value < n * kIdle) channel.publish(++value);
      turn.publish(n);
      std::this_thread::sleep_for(200us);
      channel.publish(++value);
    }
    turn.publish(kEnd);
  });
  start(Core::second, [&] { repeat(state, 64, [](std::uint64_t) { work(1000); }); });
  done.store(true, std::memory_order_relaxed);
}

template <Channel C>
void add_far(const std::string& workload, const std::string& name, int waiters) {
  add(workload, name, [waiters](auto& state) { far<C>(state, *std::make_unique<Alone<C>>(), waiters); });
}

// The workloads that have one waiter on a channel.
template <Channel C>
void add_channel(const std::string& name) {
  const auto add_round_trip = [&](const std::string& workload, RoundTrip setting) {
    add(workload, name, [setting](auto& state) { round_trip<C>(state, setting); });
  };
  add_far<C>("idle", name, 0);
  add("idle_unrolled", name, [](auto& state) { publish_forever<8>(state, *std::make_unique<Alone<C>>()); });
  add_round_trip("two_cores", {});
  add_round_trip("one_core", {.answerer = Core::first});
  add_round_trip("crowded", {.crowded = true});
  add_round_trip("unpinned", {Core::either, Core::either});
  add_round_trip("crowded_unpinned", {Core::either, Core::either, /*crowded=*/true});
  add_round_trip("crowded_one_core", {.answerer = Core::first, .crowded = true});
  add_round_trip("slow_answer", {.steps = 10'000});
  add("follow_1", name, [](auto& state) { follow<C>(state, 1); });
  add("sparse", name, [](auto& state) { sparse<C>(state, 1); });
  add("bursts", name, [](auto& state) { sparse<C>(state, 200); });
  add("batches_two_cores", name, [](auto& state) { batches<C>(state, Core::second); });
  add("batches_one_core", name, [](auto& state) { batches<C>(state, Core::first); });
  add("ring_1000", name, [](auto& state) { ring<C>(state, 1000); });
  add("short_lived", name, short_lived<C>);
  add("bystander", name, bystander<C>);
}

}  // namespace bench
