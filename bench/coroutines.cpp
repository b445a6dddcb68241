// Coroutines on a Reactor.
#include <deque>
#include <fstream>
#include <latchkey/latchkey.hpp>
#include <random>

#include "coroutine_workloads.hpp"

namespace bench::coroutines {
namespace {

using latchkey::Reactor;
using latchkey::Watermark;

constexpr std::uint64_t kFar = std::uint64_t{1} << 60;

template <class Awaiter>
Task idle(Awaiter awaiter) {
  co_await awaiter;
}

enum class Idle : std::uint8_t { none, same_object, one_each, with_deadlines, descriptor };

// A token goes round `size` coroutines. With two, that is a round trip. With more, each wait is queued.
void ring(benchmark::State& state, std::size_t size, Idle beside, bool timed = false) {
  std::deque<Watermark> marks(size);
  std::deque<Watermark> others(beside == Idle::none || beside == Idle::descriptor ? 0 : 10'000);
  std::array<int, 2> pipe{};
  if (::pipe(pipe.data()) != 0) return state.SkipWithError("no pipe");
  Reactor reactor;
  std::vector<Task> waiting;
  for (std::size_t i = 0; i < others.size(); ++i) {
    const auto source = (beside == Idle::same_object ? marks[0] : others[i]).at_least(kFar + i);
    waiting.push_back(beside == Idle::with_deadlines ? idle(reactor.wait_for(1h, source))
                                                     : idle(reactor.wait(source)));
  }
  if (beside == Idle::descriptor) waiting.push_back(idle(reactor.wait(pipe[0], latchkey::Io::readable)));

  const auto pass = [&](Watermark& in, Watermark& out) -> Task {
    for (std::uint64_t n = 1;; ++n) {
      const bool reached =
          timed ? co_await reactor.wait_for(1h, in.at_least(n)) : co_await reactor.wait(in.at_least(n));
      if (!reached) break;
      out.advance(n);
    }
  };
  const auto lead = [&]() -> Task {
    for (Rounds rounds(state, size == 2 ? 1 : static_cast<double>(size)); rounds.another();) {
      marks[1].advance(rounds.count());
      co_await reactor.wait(marks[0].at_least(rounds.count()));
    }
    waiting.clear();
    for (Watermark& mark : marks) mark.close();
  };
  std::vector<Task> tasks;
  for (std::size_t i = 1; i < size; ++i) tasks.push_back(pass(marks[i], marks[(i + 1) % size]));
  tasks.push_back(lead());
  reactor.run();
  for (const int end : pipe) ::close(end);
}

void channel_round_trip(benchmark::State& state) {
  latchkey::Channel<std::uint64_t, 1> there;
  latchkey::Channel<std::uint64_t, 1> back;
  Reactor reactor;
  const auto answer = [&]() -> Task {
    while (const auto item = co_await reactor.receive(there)) co_await reactor.send(back, *item);
  };
  const auto ask = [&]() -> Task {
    for (Rounds rounds(state); rounds.another();) {
      co_await reactor.send(there, rounds.count());
      co_await reactor.receive(back);
    }
    there.close();
  };
  const std::array tasks{answer(), ask()};
  reactor.run();
}

// With `queued`, the leader lets the followers queue before each round.
void fan_out(benchmark::State& state, bool queued) {
  Watermark go;
  Watermark done;
  Reactor reactor;
  const auto follow = [&]() -> Task {
    for (std::uint64_t n = 1;; ++n) {
      const bool reached = co_await reactor.wait(go.at_least(n));
      if (!reached) break;
      done.advance_exclusive(done.value() + 1);
    }
  };
  const auto lead = [&]() -> Task {
    for (Rounds rounds(state); rounds.another();) {
      if (queued) co_await reactor.sleep_for(0s);
      go.advance(rounds.count());
      co_await reactor.wait(done.at_least(rounds.count() * kFanOut));
    }
    go.close();
  };
  std::vector<Task> tasks;
  tasks.reserve(kFanOut + 1);
  for (int i = 0; i < kFanOut; ++i) tasks.push_back(follow());
  tasks.push_back(lead());
  reactor.run();
}

// Each gives the others a turn while it holds the lock.
void contend(benchmark::State& state, int coroutines) {
  latchkey::Mutex mutex;
  Reactor reactor;
  Rounds rounds(state);
  bool going = true;
  const auto work = [&]() -> Task {
    while (going) {
      const auto guard = co_await reactor.lock(mutex);
      if (coroutines > 1) co_await reactor.sleep_for(0s);
      going = going && rounds.another();
    }
  };
  std::vector<Task> tasks;
  tasks.reserve(kContenders);
  mutex.lock();
  for (int i = 0; i < coroutines; ++i) tasks.push_back(work());
  mutex.unlock();
  reactor.run();
}

void with_a_thread(benchmark::State& state) {
  Watermark there;
  Watermark back;
  const std::jthread answerer = start(Core::second, [&] {
    for (std::uint64_t n = 1; there.wait(n); ++n) back.advance(n);
  });
  start(Core::first, [&] {
    Reactor reactor;
    const auto ask = [&]() -> Task {
      for (Rounds rounds(state); rounds.another();) {
        there.advance(rounds.count());
        co_await reactor.wait(back.at_least(rounds.count()));
      }
      there.close();
    };
    const Task task = ask();
    reactor.run();
  });
}

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::getpagesize();
}

// Each has a random target and a random deadline. It times the beginning and the end of a wait together.
void crowd(benchmark::State& state, std::size_t size) {
  Watermark mark;
  Reactor reactor;
  std::mt19937_64 random(1);
  const auto follow = [&]() -> Task {
    co_await reactor.wait_for(1h + std::chrono::microseconds(random() % size),
                              mark.at_least(1 + random() % size));
  };
  std::vector<Task> tasks;
  tasks.reserve(size);
  const double bytes_before = resident_bytes();
  const double start = now_ns();
  for (std::size_t i = 0; i < size; ++i) tasks.push_back(follow());
  state.counters["bytes"] = (resident_bytes() - bytes_before) / static_cast<double>(size);
  for (std::uint64_t position = 0; reactor.pending() != 0; reactor.poll()) mark.advance(position += 10);
  state.counters["ns"] = (now_ns() - start) / static_cast<double>(size);
}

[[maybe_unused]] const bool kReactorRegistered = [] {
  const auto add_ring = [](const std::string& name, std::size_t size, Idle beside, bool timed = false) {
    add("co_" + name, "Watermark", [=](auto& state) { ring(state, size, beside, timed); });
  };
  add_ring("round_trip", 2, Idle::none);
  add_ring("idle_same", 2, Idle::same_object);
  add_ring("idle_each", 2, Idle::one_each);
  add_ring("idle_deadlines", 2, Idle::with_deadlines);
  add_ring("idle_descriptor", 2, Idle::descriptor);
  add_ring("timed", 2, Idle::none, /*timed=*/true);
  add_ring("ring", 10, Idle::none);
  add_ring("ring_idle_same", 10, Idle::same_object);
  add_ring("ring_idle_each", 10, Idle::one_each);
  add("co_round_trip", "Channel", channel_round_trip);
  add("co_fan_out", "Watermark", [](auto& state) { fan_out(state, /*queued=*/false); });
  add("co_fan_out_queued", "Watermark", [](auto& state) { fan_out(state, /*queued=*/true); });
  add("co_lock_1", "Mutex", [](auto& state) { contend(state, 1); });
  add("co_lock_100", "Mutex", [](auto& state) { contend(state, kContenders); });
  add("co_thread", "Watermark", with_a_thread);
  add("co_crowd_10000", "Watermark", [](auto& state) { crowd(state, 10'000); });
  add("co_crowd_1000000", "Watermark", [](auto& state) { crowd(state, 1'000'000); });
  return true;
}();

}  // namespace
}  // namespace bench::coroutines
