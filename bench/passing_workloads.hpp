// The workloads of bounded queues. A contender is a template of the item's type and the capacity, with a
// send(item) and a receive(use) that both block.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "measure.hpp"

namespace bench::passing {

// The number zero ends a receiver's work.
template <std::size_t kBytes>
struct Item {
  std::array<std::uint64_t, kBytes / 8> words;
};

using Usual = Item<64>;
inline constexpr std::size_t kUsualCapacity = 256;

// For a contender whose ends must be made by those who use them.
decltype(auto) sender_of(auto& queue) {
  if constexpr (requires { queue.sender(); }) {
    return queue.sender();
  } else {
    return (queue);
  }
}

decltype(auto) receiver_of(auto& queue) {
  if constexpr (requires { queue.receiver(); }) {
    return queue.receiver();
  } else {
    return (queue);
  }
}

template <class T>
void send_number(auto& sender, T& item, std::uint64_t number) {
  item.words[0] = number;
  sender.send(item);
}

std::uint64_t receive_number(auto& receiver) {
  std::uint64_t number = 0;
  receiver.receive([&](auto& item) {
    asm volatile("" : : "r"(&item) : "memory");  // Or only the first word might be copied.
    number = item.words[0];
  });
  return number;
}

// What the parties to a workload share beside their queues. It works between processes too.
struct alignas(128) Tally {
  // Returns once `parties` have come.
  void meet(int parties) {
    if (arrived.fetch_add(1, std::memory_order_relaxed) + 1 == parties) {
      began.store(now_ns(), std::memory_order_relaxed);
    }
    while (began.load(std::memory_order_relaxed) == 0) std::this_thread::sleep_for(200us);
  }

  [[nodiscard]] double elapsed() const { return now_ns() - began.load(std::memory_order_relaxed); }

  void report(benchmark::State& state) const {
    if (received != sent) return state.SkipWithError("it lost or doubled an item");
    state.counters["ns"] = ns;
    if (p99_ns != 0) state.counters["p99_ns"] = p99_ns;
    cpu.report(state, sent);
  }

  std::atomic<int> arrived{0};
  std::atomic<double> began{0};
  std::atomic<int> senders_done{0};
  std::atomic<int> receivers_done{0};
  std::atomic<std::uint64_t> sent{0};
  std::atomic<std::uint64_t> received{0};
  CpuMeter cpu;
  double ns = 0;
  double p99_ns = 0;
};

// In each workload play(party) is the work of one thread or process.

// `ns` is for each item, and the CPU is that of both sides.
template <template <class, std::size_t> class Queue, int kSenders, int kReceivers, class T = Usual,
          std::size_t kCapacity = kUsualCapacity>
struct Stream {
  static constexpr int kParties = kSenders + kReceivers;

  void play(int party) { party < kSenders ? send() : receive(); }

  void send() {
    auto&& sender = sender_of(queue);
    T item{};
    std::uint64_t count = 0;
    tally.meet(kParties);
    tally.cpu.run([&] {
      while (count % 64 != 0 || tally.elapsed() < kRunNs) send_number(sender, item, ++count);
    });
    tally.sent += count;
    if (++tally.senders_done != kSenders) return;
    for (int i = 0; i < kReceivers; ++i) send_number(sender, item, 0);
  }

  void receive() {
    auto&& receiver = receiver_of(queue);
    std::uint64_t count = 0;
    tally.meet(kParties);
    tally.cpu.run([&] {
      while (receive_number(receiver) != 0) ++count;
    });
    tally.received += count;
    if (++tally.receivers_done != kReceivers) return;
    // A contender that keeps no order may give out the zeros early, and the rest are still inside.
    if constexpr (requires { queue.size(); }) tally.received += queue.size();
    tally.ns = tally.elapsed() / static_cast<double>(tally.received);
  }

  Tally tally;
  alignas(128) Queue<T, kCapacity> queue;
};

// An item goes out and comes back. The CPU is that of the side that answers.
template <template <class, std::size_t> class Queue>
struct RoundTrip {
  static constexpr int kParties = 2;

  void play(int party) {
    auto&& sender = sender_of(party == 0 ? there : back);
    auto&& receiver = receiver_of(party == 0 ? back : there);
    Usual item{};
    tally.meet(kParties);
    if (party == 1) {
      return tally.cpu.run([&] {
        while (const std::uint64_t number = receive_number(receiver)) send_number(sender, item, number);
      });
    }
    std::vector<double> samples;
    std::uint64_t count = 0;
    std::uint64_t answer = 0;
    for (double before = 0; (before = tally.elapsed()) < kRunNs;) {
      for (int i = 0; i < 16; ++i) {
        send_number(sender, item, ++count);
        answer = receive_number(receiver);
        if (i == 0) samples.push_back(tally.elapsed() - before);
      }
    }
    tally.ns = tally.elapsed() / static_cast<double>(count);
    tally.p99_ns = quantile(samples, 0.99);
    tally.sent = count;
    tally.received = answer;
    send_number(sender, item, 0);
  }

  Tally tally;
  alignas(128) Queue<Usual, kUsualCapacity> there;
  alignas(128) Queue<Usual, kUsualCapacity> back;
};

// An item every 500 µs finds the receiver asleep. `ns` is its delay, and the CPU is the receiver's.
template <template <class, std::size_t> class Queue>
struct Trickle {
  static constexpr int kParties = 2;
  static constexpr std::uint64_t kItems = 200;

  void play(int party) { party == 0 ? send() : receive(); }

  void send() {
    auto&& sender = sender_of(queue);
    Usual item{};
    tally.meet(kParties);
    for (; tally.sent < kItems; ++tally.sent) {
      std::this_thread::sleep_for(500us);
      send_number(sender, item, static_cast<std::uint64_t>(now_ns()));
    }
    send_number(sender, item, 0);
  }

  void receive() {
    auto&& receiver = receiver_of(queue);
    std::vector<double> delays;
    delays.reserve(kItems);
    tally.meet(kParties);
    tally.cpu.run([&] {
      while (const std::uint64_t sent_at = receive_number(receiver)) {
        delays.push_back(now_ns() - static_cast<double>(sent_at));
      }
    });
    tally.received = delays.size();
    tally.ns = quantile(delays, 0.5);
    tally.p99_ns = quantile(delays, 0.99);
  }

  Tally tally;
  alignas(128) Queue<Usual, kUsualCapacity> queue;
};

// Two parties have a core each. More share both.
template <class Workload>
Core core_of(int party) {
  return Workload::kParties > 2 ? Core::either : party == 0 ? Core::first : Core::second;
}

template <class Workload>
void between_threads(benchmark::State& state) {
  const auto workload = std::make_unique<Workload>();
  {
    std::vector<std::jthread> threads;
    threads.reserve(Workload::kParties);
    for (int party = 0; party < Workload::kParties; ++party) {
      threads.push_back(start(core_of<Workload>(party), [&workload, party] { workload->play(party); }));
    }
  }
  workload->tally.report(state);
}

// `workload` lies in shared memory.
template <class Workload>
void between_processes(benchmark::State& state, Workload& workload) {
  std::array<pid_t, Workload::kParties> children{};
  std::fflush(nullptr);
  for (int party = 0; party < Workload::kParties; ++party) {
    children[party] = fork();
    if (children[party] < 0) std::abort();
    if (children[party] != 0) continue;
    start(core_of<Workload>(party), [&] { workload.play(party); });
    std::exit(0);  // A peer may have files to remove.
  }
  for (const pid_t child : children) waitpid(child, nullptr, 0);
  workload.tally.report(state);
}

inline constexpr auto kInSharedMemory = []<class Workload>(benchmark::State& state,
                                                           std::type_identity<Workload>) {
  void* memory = mmap(nullptr, sizeof(Workload), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return state.SkipWithError("cannot map memory");
  auto* workload = new (memory) Workload;
  between_processes(state, *workload);
  std::destroy_at(workload);
  munmap(memory, sizeof(Workload));
};

// A name that ends in a star is shown, but takes no part in a ratio.
template <template <class, std::size_t> class Queue, bool kKeepsOrderOfSenders = true>
void add_threads(const std::string& name) {
  const std::string with_many = kKeepsOrderOfSenders ? name : name + "*";
  add("channel_1_1", name, between_threads<Stream<Queue, 1, 1>>);
  add("channel_4_4", with_many, between_threads<Stream<Queue, 4, 4>>);
  add("channel_32_32", with_many, between_threads<Stream<Queue, 32, 32>>);
  add("channel_round_trip", name, between_threads<RoundTrip<Queue>>);
  add("channel_small", name, between_threads<Stream<Queue, 1, 1, Item<8>>>);
  add("channel_large", name, between_threads<Stream<Queue, 1, 1, Item<65'536>, 16>>);
  add("channel_short", name, between_threads<Stream<Queue, 1, 1, Usual, 1>>);
  add("channel_long", name, between_threads<Stream<Queue, 1, 1, Usual, 65'536>>);
  add("channel_64_1", with_many, between_threads<Stream<Queue, 64, 1>>);
  add("channel_1_64", name, between_threads<Stream<Queue, 1, 64>>);
  add("channel_trickle", name, between_threads<Trickle<Queue>>);
}

// run(state, std::type_identity<Workload>) puts a workload in shared memory, and runs it.
template <template <class, std::size_t> class Queue>
void add_processes(const std::string& name, auto run) {
  const auto add_one = [&](const std::string& workload, auto type) {
    add(workload, name, [=](benchmark::State& state) { run(state, type); });
  };
  add_one("channel_processes_stream", std::type_identity<Stream<Queue, 1, 1>>());
  add_one("channel_processes_round_trip", std::type_identity<RoundTrip<Queue>>());
  add_one("channel_processes_trickle", std::type_identity<Trickle<Queue>>());
}

}  // namespace bench::passing
