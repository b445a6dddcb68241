// Barrier: parties that go through phases together, each waiting for the rest. The calls of std::barrier.
//
//   latchkey::Barrier phase{8};
//   while (phase.arrive_and_wait()) step();      // sees what every party wrote before it arrived
//
//   auto party = phase.join();                   // or: one more party, until this guard ends
//
// It never waits for the dead. It breaks for all, and for good, when it is closed, when a party's wait gives
// up, and when a joined party's process dies. A wait is false if that happened before its phase ended.
//
// detail/counting/barrier_core.hpp has its word.
#pragma once

#include <latchkey/detail/counting/dead_search.hpp>
#include <latchkey/detail/counting/party.hpp>
#include <latchkey/detail/counting/word_watch.hpp>

namespace latchkey {

template <class Platform>
class BasicBarrier {
  using StopToken = typename Platform::StopToken;

 public:
  class Arrival;
  using Party = BasicParty<Platform>;
  using arrival_token = Arrival;

  [[nodiscard]] static constexpr std::ptrdiff_t max() noexcept { return detail::kMostParties; }

  constexpr BasicBarrier() noexcept = default;
  constexpr explicit BasicBarrier(std::ptrdiff_t parties) : core_(static_cast<std::uint32_t>(parties)) {
    if (parties < 0 || parties > max()) detail::misuse("a Barrier must have from 0 to 1,048,575 parties");
  }
  BasicBarrier(const BasicBarrier&) = delete;
  BasicBarrier& operator=(const BasicBarrier&) = delete;

  [[nodiscard]] std::ptrdiff_t parties() const noexcept { return core_.load().parties; }
  // How many phases have ended, modulo 4,194,304.
  [[nodiscard]] std::uint32_t phase() const noexcept { return core_.load().phase; }
  [[nodiscard]] bool broken() noexcept { return detail::settle_dead<Platform>(core_), core_.load().broken; }

  // Each returns whether the phase has ended. One that gives up breaks the Barrier.

  [[nodiscard]] bool arrive_and_wait() { return wait(arrive()); }
  [[nodiscard]] bool arrive_and_wait_for(const Duration auto& timeout) { return wait_for(timeout, arrive()); }
  [[nodiscard]] bool arrive_and_wait_until(const TimePoint auto& time) { return wait_until(time, arrive()); }
  [[nodiscard]] bool arrive_and_wait(const StopToken& stop) { return wait(stop, arrive()); }

  [[nodiscard]] bool arrive_and_wait_for(const StopToken& stop, const Duration auto& timeout) {
    return wait_for(stop, timeout, arrive());
  }

  [[nodiscard]] bool arrive_and_wait_until(const StopToken& stop, const TimePoint auto& time) {
    return wait_until(stop, time, arrive());
  }

  // The same in two steps. An Arrival is also a source for a WaitSet or wait_any.

  [[nodiscard]] Arrival arrive(std::ptrdiff_t count = 1) {
    const Word was = core_.arrive(count);
    return Arrival(core_, was.phase, /*was_last=*/!was.broken && was.missing() == count);
  }

  [[nodiscard]] bool wait(const Arrival& arrival) { return wait_within(arrival); }
  [[nodiscard]] bool wait(const StopToken& stop, const Arrival& arrival) {
    return wait_within(arrival, &stop);
  }

  [[nodiscard]] bool wait_for(const Duration auto& timeout, const Arrival& arrival) {
    return wait_within(arrival, timeout);
  }

  [[nodiscard]] bool wait_until(const TimePoint auto& time, const Arrival& arrival) {
    return wait_within(arrival, time);
  }

  [[nodiscard]] bool wait_for(const StopToken& stop, const Duration auto& timeout, const Arrival& arrival) {
    return wait_within(arrival, timeout, &stop);
  }

  [[nodiscard]] bool wait_until(const StopToken& stop, const TimePoint auto& time, const Arrival& arrival) {
    return wait_within(arrival, time, &stop);
  }

  // Arrives, and is no party to later phases. It is for those that the constructor counted.
  void arrive_and_drop() { core_.arrive_and_drop(); }

  // One more party, from the phase that is under way until the guard ends.
  [[nodiscard]] Party join() { return Party(core_); }

  // Breaks it. It never waits, and is safe in a signal handler.
  void close() noexcept { core_.close(); }

 private:
  using Core = detail::BarrierCore<Platform>;
  using Word = detail::BarrierWord;

  // However the wait ends, no party is left waiting for this one.
  bool wait_within(auto arrival, const auto&... until) {
    if (arrival.core_ != &core_) detail::misuse("Barrier::wait: this Arrival is another Barrier's");
    if (!arrival.is_over()) {
      const detail::OnExit give_up([&] {
        if (!arrival.is_over()) core_.close(arrival.phase_);
      });
      detail::block(arrival, detail::Until<Platform>(until...));
    }
    return arrival.passed();
  }

  Core core_{0};
};

// Ready once its phase has ended or the Barrier has broken.
template <class Platform>
class BasicBarrier<Platform>::Arrival final : public detail::WordWatch<Platform> {
 public:
  // Whether its phase has ended.
  [[nodiscard]] bool passed() const noexcept { return core_->load().phase != phase_; }
  // True for one arrival of a phase, unless a party ended that by leaving.
  [[nodiscard]] bool was_last() const noexcept { return was_last_; }

  [[nodiscard]] bool try_complete() override {
    return is_over() || (dead_.settle_if_due(*core_) && is_over());
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::barrier, core_, phase_};
  }

  // Once it is ready: whether that is only because the Barrier has broken.
  friend bool fell_short(const Arrival& arrival) noexcept { return !arrival.passed(); }

 private:
  friend BasicBarrier;
  Arrival(Core& core, std::uint32_t phase, bool was_last) noexcept
      : detail::WordWatch<Platform>(core.word(), Word{.must_wake = true}.bits()),
        core_(&core),
        phase_(phase),
        was_last_(was_last) {}

  [[nodiscard]] bool is_over() const noexcept {
    const Word word = core_->load();
    return word.phase != phase_ || word.broken;
  }

  void enqueue(detail::Waiter<Platform>& waiter) override {
    detail::WordWatch<Platform>::enqueue(waiter);
    waiter.watch_for_death(core_->may_have_holds());
  }

  Core* core_;
  detail::DeadSearch<Platform> dead_;
  std::uint32_t phase_;
  bool was_last_;
};

using Barrier = BasicBarrier<Platform>;

}  // namespace latchkey
