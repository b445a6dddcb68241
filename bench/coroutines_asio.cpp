// Coroutines of standalone Asio: its own channel, and waits for a position through <latchkey/asio.hpp>.
#ifdef __clang__  // Asio 1.22 does not know that it has the standard's coroutines.
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1
#endif

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/experimental/channel.hpp>
#include <asio/io_context.hpp>
#include <asio/use_awaitable.hpp>
// This line keeps the order.
#include <latchkey/asio.hpp>
#include <latchkey/wait_set.hpp>
#include <latchkey/watermark.hpp>
#include <map>
#include <random>

#include "coroutine_workloads.hpp"

namespace bench::coroutines_asio {
namespace {

using asio::use_awaitable;
using latchkey::Watermark;

void channel_round_trip(benchmark::State& state) {
  asio::io_context io(1);
  using Channel = asio::experimental::channel<void(std::error_code, std::uint64_t)>;
  Channel there(io, 1);
  Channel back(io, 1);
  const auto answer = [&]() -> asio::awaitable<void> {
    for (;;) {
      const std::uint64_t item = co_await there.async_receive(use_awaitable);
      co_await back.async_send(std::error_code(), item, use_awaitable);
    }
  };
  const auto ask = [&]() -> asio::awaitable<void> {
    for (Rounds rounds(state); rounds.another();) {
      co_await there.async_send(std::error_code(), rounds.count(), use_awaitable);
      co_await back.async_receive(use_awaitable);
    }
    there.cancel();
  };
  asio::co_spawn(io, answer(), asio::detached);
  asio::co_spawn(io, ask(), asio::detached);
  io.run();
}

struct ByAsyncWait {
  ByAsyncWait(asio::io_context& /*io*/, Watermark& watermark) : mark(watermark) {}
  auto wait(std::uint64_t target) { return latchkey::async_wait(mark.at_least(target), use_awaitable); }

  Watermark& mark;
};

// What one would write by hand for a loop with one thread: an ordered map in front of one source of a
// WaitSet.
class ByMap {
 public:
  ByMap(asio::io_context& io, Watermark& mark) : mark_(mark), handle_(io, set_.native_handle()) {}
  ByMap(const ByMap&) = delete;
  ByMap& operator=(const ByMap&) = delete;
  ~ByMap() { handle_.release(); }

  auto wait(std::uint64_t target) {
    const auto initiate = [this, target](Handler handler) {
      const auto added = waiting_.emplace(target, std::move(handler));
      if (added == waiting_.begin() && !is_dispatching_) watch();
    };
    return asio::async_initiate<const asio::use_awaitable_t<>&, void()>(initiate, use_awaitable);
  }

 private:
  using Handler = asio::async_result<asio::use_awaitable_t<>, void()>::handler_type;

  void watch() {
    set_.modify(source_, mark_.at_least(waiting_.begin()->first));
    if (std::exchange(is_watching_, true)) return;
    if (!set_.arm()) return asio::post(handle_.get_executor(), [this] { dispatch(); });
    handle_.async_wait(asio::posix::descriptor_base::wait_read, [this](std::error_code) { dispatch(); });
  }

  void dispatch() {
    is_watching_ = false;
    is_dispatching_ = true;
    set_.poll();
    while (!waiting_.empty() && waiting_.begin()->first <= mark_.value())
      waiting_.extract(waiting_.begin()).mapped()();
    is_dispatching_ = false;
    if (!waiting_.empty()) watch();
  }

  Watermark& mark_;
  latchkey::WaitSet set_;
  latchkey::Source source_ = set_.add(mark_.at_least(UINT64_MAX), 0);
  asio::posix::stream_descriptor handle_;
  std::multimap<std::uint64_t, Handler> waiting_;
  bool is_watching_ = false;
  bool is_dispatching_ = false;
};

// 10,000 coroutines wait twice each for a position of their own, in random order. Another thread advances by
// `step` every `gap_ns`. "ns" is the loop's CPU time for a wait.
template <class Way>
void own_positions(benchmark::State& state, std::uint64_t step, double gap_ns) {
  constexpr std::uint64_t kCoroutines = 10'000;
  constexpr std::uint64_t kWaits = 2 * kCoroutines;
  Watermark mark;
  asio::io_context io(1);
  Way way(io, mark);
  std::vector<double> published_at(kWaits / step + 1);
  std::vector<double> delays;
  delays.reserve(kWaits);
  const auto follow = [&](std::uint64_t first) -> asio::awaitable<void> {
    for (std::uint64_t target = first; target <= kWaits; target += kCoroutines) {
      co_await way.wait(target);
      delays.push_back(now_ns() - published_at[(target + step - 1) / step]);
    }
  };
  std::vector<std::uint64_t> firsts(kCoroutines);
  std::iota(firsts.begin(), firsts.end(), 1);
  std::ranges::shuffle(firsts, std::mt19937(1));
  for (const std::uint64_t first : firsts) asio::co_spawn(io, follow(first), asio::detached);

  CpuMeter cpu;
  latchkey::Latch all_wait;
  const std::jthread publisher = start(Core::second, [&] {
    all_wait.wait();
    for (std::uint64_t n = 1; n * step <= kWaits; ++n) {
      for (const double due = now_ns() + gap_ns; now_ns() < due;) {
      }
      published_at[n] = now_ns();
      mark.advance(n * step);
    }
  });
  start(Core::first, [&] {
    cpu.run([&] {
      io.poll();
      all_wait.set();
      io.run();
    });
  });
  cpu.report(state, kWaits);
  state.counters["ns"] = state.counters["cpu_ns"];
  state.counters["delay_ns"] = quantile(delays, 0.5);
  state.counters["p99_delay_ns"] = quantile(delays, 0.99);
}

template <class Way>
void add_own_positions(const std::string& name) {
  add("co_asio_singly", name, [](auto& state) { own_positions<Way>(state, 1, 20e3); });
  add("co_asio_batches", name, [](auto& state) { own_positions<Way>(state, 50, 250e3); });
}

[[maybe_unused]] const bool kAsioRegistered = [] {
  add("co_round_trip", "asio channel", channel_round_trip);
  add_own_positions<ByAsyncWait>("Async wait");
  add_own_positions<ByMap>("map by hand");
  return true;
}();

}  // namespace
}  // namespace bench::coroutines_asio
