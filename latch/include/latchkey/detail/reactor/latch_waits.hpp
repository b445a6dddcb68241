// One loop's waits for Latches.
//
// A watcher that leaves a Latch wakes all who came before it, which would cost a crowd O(n) for each timeout.
// So of the waits for one Latch only the oldest, the leader, watches it. As that leaves it wakes the next.
#pragma once

#include <latchkey/detail/reactor/ring.hpp>
#include <latchkey/detail/util/hash_address.hpp>
#include <latchkey/latch.hpp>

#include <vector>

namespace latchkey::detail {

template <class Platform>
class LatchWaits;

// It is in a ring with the other waits for its Latch.
template <class Platform>
class LatchSet final : public Awaited<Platform>, RingLink {
 public:
  explicit LatchSet(BasicLatch<Platform>& latch) noexcept : latch_(&latch) {}

  [[nodiscard]] bool try_complete() override { return IsSet(*latch_).try_complete(); }
  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::latch, latch_}; }

  void attach(auto& loop, auto& /*wait*/) { loop.latches().join(*this); }
  void detach(auto& loop) noexcept { loop.latches().leave(*this); }

 private:
  friend LatchWaits<Platform>;
  using IsSet = typename BasicLatch<Platform>::IsSet;

  [[nodiscard]] LatchSet* follower() const noexcept {
    return is_alone() ? nullptr : static_cast<LatchSet*>(&next());
  }

  void enqueue(Waiter<Platform>& waiter) override {
    slot_ = waiter.index();
    IsSet is_set(*latch_);
    leads_ ? static_cast<Awaited<Platform>&>(is_set).enqueue(waiter) : waiter.watch(0);
  }

  void cancel(const Waiter<Platform>& waiter, bool used_wake) noexcept override {
    left_ = &waiter.table();
    IsSet is_set(*latch_);
    leads_ ? static_cast<Awaited<Platform>&>(is_set).cancel(waiter, used_wake) : waiter.unwatch();
  }

  // If the Latch is set it goes on through the ring, up to a wait that has been woken already.
  void wake_from(LatchSet& first) const noexcept {
    wake_now(*left_, [&, is_set = latch_->is_set()](auto& batch) {
      for (LatchSet* wait = &first; wait != nullptr && batch.add_if_watching(wait->slot_, 0) && is_set;)
        wait = wait->follower();
    });
  }

  BasicLatch<Platform>* latch_;
  const Table<Platform>* left_ = nullptr;  // Set once this process has cancelled its op there.
  LatchSet* next_in_bucket_ = nullptr;
  SlotIndex slot_ = 0;
  bool leads_ = false;
};

// A hash table of the leaders, which chains them through themselves.
template <class Platform>
class LatchWaits {
 public:
  using Wait = LatchSet<Platform>;

  void join(Wait& wait) {
    if (leaders_ == buckets_.size()) grow();
    Wait*& leader = leader_of(wait.latch_);
    if (leader != nullptr) return leader->append(wait);
    lead(leader, wait, nullptr);
    ++leaders_;
  }

  // Does nothing for a wait that has not joined.
  void leave(Wait& wait) noexcept {
    Wait* follower = wait.follower();
    wait.unlink();
    if (!std::exchange(wait.leads_, false)) return;
    Wait*& leader = leader_of(wait.latch_);
    if (follower != nullptr) {
      lead(leader, *follower, wait.next_in_bucket_);
      if (wait.left_ != nullptr) wait.wake_from(*follower);
      return;
    }
    leader = wait.next_in_bucket_;
    --leaders_;
  }

 private:
  static void lead(Wait*& place, Wait& wait, Wait* next_in_bucket) noexcept {
    wait.leads_ = true;
    wait.next_in_bucket_ = next_in_bucket;
    place = &wait;
  }

  // The link that names it, or else the null one at the end of its bucket.
  Wait*& leader_of(const void* latch) noexcept {
    Wait** link = &buckets_[hash_address(latch, std::countr_zero(buckets_.size()))];
    while (*link != nullptr && (*link)->latch_ != latch) link = &(*link)->next_in_bucket_;
    return *link;
  }

  void grow() {
    for (Wait* wait : std::exchange(buckets_, std::vector<Wait*>(std::max<std::size_t>(2 * leaders_, 16)))) {
      while (wait != nullptr) {
        Wait& moved = *std::exchange(wait, wait->next_in_bucket_);
        lead(leader_of(moved.latch_), moved, nullptr);
      }
    }
  }

  std::vector<Wait*> buckets_;
  std::size_t leaders_ = 0;
};

}  // namespace latchkey::detail
