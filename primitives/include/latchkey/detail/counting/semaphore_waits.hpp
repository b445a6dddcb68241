// The waits on a Semaphore: one that takes permits, and one that only looks.
#pragma once

#include <latchkey/detail/counting/dead_search.hpp>
#include <latchkey/detail/counting/hold_owner.hpp>
#include <latchkey/detail/counting/word_watch.hpp>

namespace latchkey::detail {

// Other holders go on working during a hand-off, so it is worth making more often than a lock's.
template <class Platform>
using SemaphoreLine = FairWait<Platform, SemaphoreWord, /*kRestFactor=*/2>;

// Takes permits, in its turn.
template <class Platform>
class PermitWait : public SemaphoreLine<Platform> {
 public:
  // With a `region`, it records them in a hold there.
  PermitWait(SemaphoreCore<Platform>& core, std::uint32_t count,
             const Table<Platform>* region = nullptr) noexcept
      : SemaphoreLine<Platform>(core.word(), WaitMode::exclusive),
        core_(&core),
        region_(region),
        count_(count) {}

  [[nodiscard]] bool try_complete() override {
    return count_ == 0 || attempt() || (dead_.settle_if_due(*core_) && attempt());
  }
  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::semaphore, core_, count_}; }

 protected:
  [[nodiscard]] SemaphoreCore<Platform>& core() const noexcept { return *core_; }
  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] HoldOwner<Platform> hold() const noexcept { return hold_; }

 private:
  using Word = SemaphoreWord;

  bool attempt() {
    if (region_ == nullptr) return take(/*flip=*/0);
    // Even a look that can take nothing mends the line after a death.
    if (core_->peek().free < count_)
      return this->try_take([](Word) { return std::optional<Word>(); }).has_value();
    const Holds<Platform> holds(*region_, core_);
    const HoldIndex index = holds.take();
    holds[index].set_stake(
        Stake::of(Stake::Kind::no_permits, core_->incarnation().number(*region_, core_), count_));
    bool taken = false;
    holds.in_lane(index, [&](Lane lane) {
      taken = core_->lend(holds[index], lane, [this](std::uint64_t flip) { return take(flip); });
    });
    if (taken) {
      hold_ = {*region_, index};
    } else {
      holds.end_with_stake(index);
    }
    return taken;
  }

  bool take(std::uint64_t flip) {
    const auto without_them = [this, flip](Word word) {
      const Word next = Word::from((bits_in(word) - count_) ^ flip);
      return word.free >= count_ ? std::optional(next) : std::nullopt;
    };
    return this->try_take(without_them).has_value();
  }

  void enqueue(Waiter<Platform>& waiter) override {
    this->join_line(waiter, [](Word word) { return word; });
    if (!core_->may_have_holds()) waiter.watch_for_death(false);
    dead_.make_due();
  }

  // Unlike a lock, a Semaphore can be released while the waiter that took from it is still first in line.
  // That wake was spent on this waiter, so once it has left it looks at what is free.
  void cancel(const Waiter<Platform>& waiter, bool /*used_wake*/) noexcept override {
    const bool was_first = this->is_first();
    this->leave_line(waiter, /*takes_all=*/true);
    // Its reservation goes with it, since nobody can tell that the line is empty while the Bucket is locked.
    if (was_first && core_->peek().reserved)
      this->atomic().fetch_and(~bits_in(Word{.reserved = true}), std::memory_order_relaxed);
    const std::uint64_t flag = bits_in(Word{.must_wake = true});
    // Survives mutation: it shows a later release that this waiter has left, and the model never lets a
    // read-modify-write overtake another.
    const Word left = Word::from(this->atomic().fetch_or(flag, std::memory_order_release));
    if (left.free != 0) Bucket<Platform>::wake(waiter.table(), core_);
  }

  SemaphoreCore<Platform>* core_;
  const Table<Platform>* region_;
  std::uint32_t count_;
  HoldOwner<Platform> hold_;
  DeadSearch<Platform> dead_;
};

// Ready while a thread that is not in line could take so many permits.
template <class Platform>
class PermitsAvailable final : public WordWatch<Platform> {
 public:
  PermitsAvailable(SemaphoreCore<Platform>& core, std::uint32_t count) noexcept
      : WordWatch<Platform>(core.word(), observed()), core_(&core), count_(count) {}

  [[nodiscard]] bool try_complete() override {
    return count_ == 0 || look() || (dead_.settle_if_due(*core_) && look());
  }
  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::semaphore, core_, count_}; }

 private:
  using Word = SemaphoreWord;

  static std::uint64_t observed() noexcept { return bits_in(Word{.observed = true}); }

  bool look() {
    // A member may have cleared the flag and died, and left this source in the queue.
    if (in_region_queue_ && !core_->peek().observed)
      this->word().fetch_or(observed(), std::memory_order_relaxed);
    const Word word = Word::from(this->word().load(std::memory_order_acquire));
    if (word.free < count_ || !word.reserved) return word.free >= count_;
    // Whoever leaves the line while permits are free wakes the observers.
    bool line_is_empty = Bucket<Platform>::is_empty(this->table(), core_);
    Bucket<Platform>::try_locked(this->table(), core_,
                                 [&](auto has_waiter) { line_is_empty = !has_waiter(); });
    return line_is_empty;
  }

  void enqueue(Waiter<Platform>& waiter) override {
    WordWatch<Platform>::enqueue(waiter);
    waiter.watch_for_death(core_->may_have_holds());
    in_region_queue_ = waiter.table().shared();
    dead_.make_due();
  }

  SemaphoreCore<Platform>* core_;
  std::uint32_t count_;
  bool in_region_queue_ = false;
  DeadSearch<Platform> dead_;
};

}  // namespace latchkey::detail
