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

#include <latchkey/detail/counting/hold_owner.hpp>
#include <latchkey/detail/counting/word_watch.hpp>

namespace latchkey {

template <class Platform>
class BasicBarrier {
  using StopToken = typename Platform::StopToken;

 public:
  class Arrival;
  class Party;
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
  [[nodiscard]] bool broken() noexcept { return settle_dead(), core_.load().broken; }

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
    const Word was = core_.update([count](Word word) {
      require_room(word, count);
      word.arrived = (word.arrived + static_cast<std::uint64_t>(count)) & detail::kMostParties;
      return word.arrived == word.parties ? word.next_phase() : word;
    });
    return Arrival(*this, was.phase, /*was_last=*/!was.broken && was.arrived + count == was.parties);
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
  void arrive_and_drop() {
    core_.update([](Word word) {
      require_room(word, 1);
      return --word.parties == word.arrived ? word.next_phase() : word;
    });
  }

  // One more party, from the phase that is under way until the guard ends.
  [[nodiscard]] Party join() { return Party(*this); }

  // Breaks it. It never waits, and is safe in a signal handler.
  void close() noexcept { core_.close(); }

 private:
  using Word = detail::BarrierWord;
  using Runtime = detail::Runtime<Platform>;
  using Holds = detail::Holds<Platform>;

  static void require_room(Word word, std::ptrdiff_t count) {
    if (count < 1 || count > word.parties - word.arrived)
      detail::misuse("an arrival at a Barrier must count from 1 to the parties that have yet to arrive");
  }

  void settle_dead() noexcept {
    if (!core_.incarnation().is_assigned()) return;
    if (const auto* region = Runtime::region_of(this)) Holds(*region, this).settle_dead();
  }

  bool wait_within(const auto& arrival, const auto&... until) {
    if (arrival.barrier_ != this) detail::misuse("Barrier::wait: this Arrival is another Barrier's");
    if (!arrival.is_over()) block(arrival, detail::Until<Platform>(until...));
    return arrival.passed();
  }

  [[gnu::noinline]] void block(auto arrival, const detail::Until<Platform>& until) {
    const detail::OnExit give_up([&] {
      if (!arrival.is_over()) core_.close(arrival.phase_);
    });
    // A spinner does not search for the dead.
    typename Platform::Spin spin(this);
    const auto done = [&] { return arrival.is_over() || until.stopped(); };
    if (!until.reached() && !spin.spin_before_park(done, until.deadline()))
      park_until_complete(arrival, until);
  }

  detail::BarrierCore<Platform> core_{0};
};

// Ready once its phase has ended or the Barrier has broken.
template <class Platform>
class BasicBarrier<Platform>::Arrival final : public detail::WordWatch<Platform> {
 public:
  // Whether its phase has ended.
  [[nodiscard]] bool passed() const noexcept { return barrier_->phase() != phase_; }
  // True for one arrival of a phase, unless a party ended that by leaving.
  [[nodiscard]] bool was_last() const noexcept { return was_last_; }

  [[nodiscard]] bool try_complete() override { return is_over() || (barrier_->settle_dead(), is_over()); }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::barrier, barrier_, phase_};
  }

  // Once it is ready: whether that is only because the Barrier has broken.
  friend bool fell_short(const Arrival& arrival) noexcept { return !arrival.passed(); }

 private:
  friend BasicBarrier;
  Arrival(BasicBarrier& barrier, std::uint32_t phase, bool was_last) noexcept
      : detail::WordWatch<Platform>(barrier.core_.word(), Word{.must_wake = true}.bits()),
        barrier_(&barrier),
        phase_(phase),
        was_last_(was_last) {}

  [[nodiscard]] bool is_over() const noexcept {
    const Word word = barrier_->core_.load();
    return word.phase != phase_ || word.broken;
  }

  void enqueue(detail::Waiter<Platform>& waiter) override {
    detail::WordWatch<Platform>::enqueue(waiter);
    waiter.watch_for_death(barrier_->core_.incarnation().is_assigned());
  }

  BasicBarrier* barrier_;
  std::uint32_t phase_;
  bool was_last_;
};

// A party that has joined. It belongs to no thread, and must not leave between an arrival and the end of that
// phase. In the child of a fork, one in a Region is still the parent's.
template <class Platform>
class [[nodiscard]] BasicBarrier<Platform>::Party {
 public:
  Party(Party&& other) noexcept : core_(std::exchange(other.core_, nullptr)), hold_(other.hold_) {}
  Party& operator=(Party other) noexcept {
    std::swap(core_, other.core_);
    std::swap(hold_, other.hold_);
    return *this;
  }
  ~Party() { leave(); }

  // Leaves before the end of the scope. If all the others have arrived, that ends the phase.
  void leave() noexcept {
    auto* core = std::exchange(core_, nullptr);
    if (core == nullptr) return;
    if (!hold_.in_region()) return count_out(*core);
    hold_.end(core, [core](const Holds& holds, detail::HoldIndex index) {
      if (core->incarnation().is_named_by(holds[index].stake())) count_out(*core);
      holds.end_with_stake(index);
    });
  }

 private:
  friend BasicBarrier;

  // The hold comes first and goes last, so a party that is counted has one.
  explicit Party(BasicBarrier& barrier) : core_(&barrier.core_) {
    const auto* region = Runtime::region_of(core_);
    if (region == nullptr) {
      count_in(*core_);
      return;
    }
    const Holds holds(*region, core_);
    const detail::HoldIndex index = holds.take();
    holds[index].set_stake(
        detail::Stake::of(detail::Stake::Kind::party, core_->incarnation().number(*region, core_)));
    detail::OnExit undo([&] { holds.end_with_stake(index); });
    count_in(*core_);
    undo.dismiss();
    hold_ = {*region, index};
  }

  static void count_in(detail::BarrierCore<Platform>& core) {
    core.update([](Word word) {
      if (word.parties++ == detail::kMostParties)
        detail::refuse(EAGAIN, "this Barrier has 1,048,575 parties already");
      return word;
    });
  }

  static void count_out(detail::BarrierCore<Platform>& core) noexcept {
    core.update([](Word word) {
      if (word.parties == 0)
        detail::die("a Party left a Barrier that has none: did it call arrive_and_drop?");
      return --word.parties == word.arrived && word.arrived != 0 ? word.next_phase() : word;
    });
  }

  detail::BarrierCore<Platform>* core_;
  detail::HoldOwner<Platform> hold_;
};

using Barrier = BasicBarrier<Platform>;

}  // namespace latchkey
