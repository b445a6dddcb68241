#pragma once

#include <latchkey/detail/queue/claim.hpp>
#include <latchkey/detail/runtime/process.hpp>
#include <latchkey/detail/util/on_exit.hpp>

namespace latchkey::detail {

// Runs sleep() between the thread's hooks, if it has any.
template <class Platform, class Sleep>
void with_sleep_hooks(Sleep sleep) {
  const ThreadContext* context = Runtime<Platform>::context();
  if (context == nullptr || context->before_sleep == nullptr) return sleep();
  context->before_sleep();
  const OnExit wake_up(context->after_sleep);
  sleep();
}

// Owns a slot for the length of one wait.
template <class Platform>
class Waiter {
 public:
  // A wait on several objects of one table has a Waiter for each. The first sleeps for them all; each later
  // one is made from the one before.
  Waiter(Table<Platform>& table, WaitSubject subject, const Waiter* previous = nullptr)
      : table_(&table),
        member_(table.self),
        index_(claim_slot(table, previous != nullptr ? previous->index_ + 1 : first_guess(table))),
        sleeper_(previous != nullptr ? previous->sleeper_ : index_) {
    slot().sleeper.store(sleeper_, std::memory_order_relaxed);
    slot().sleep.store(kAwake, std::memory_order_relaxed);
    if (previous == nullptr) Runtime<Platform>::favourite_slot() = index_ + 1;
    if (!table.notes.empty()) write_note(subject);
  }

  Waiter(Waiter&& other) noexcept
      : table_(other.table_),
        member_(std::exchange(other.member_, kMovedFrom)),
        index_(other.index_),
        sleeper_(other.sleeper_),
        has_queued_(other.has_queued_),
        unfenced_at_(other.unfenced_at_) {}
  Waiter& operator=(Waiter&&) = delete;

  ~Waiter() {
    if (!owns_slot()) return;
    if (!table_->notes.empty()) table_->notes[index_].erase();
    slot().place.store(0, std::memory_order_release);
    slot().owner.store(0, std::memory_order_release);
  }

  // False in the child of a fork, where the slot is still the parent's.
  [[nodiscard]] bool owns_slot() const noexcept { return member_ == table_->self; }

  [[nodiscard]] Table<Platform>& table() const noexcept { return *table_; }
  [[nodiscard]] Slot<Platform>& slot() const noexcept { return table_->slots[index_]; }
  [[nodiscard]] SlotIndex index() const noexcept { return index_; }
  [[nodiscard]] SlotIndex sleeper() const noexcept { return sleeper_; }

  [[nodiscard]] bool queued() const noexcept {
    return (slot().place.load(std::memory_order_acquire) & kQueued) != 0;
  }

  // Whether it has called queued_without_lock(), and is no longer on that queue.
  [[nodiscard]] bool dropped() const noexcept { return has_queued_ && !queued(); }

  // Names an object that has no queue, for Table::wake_those_at().
  void stand_at(ObjectId object) const noexcept { slot().place.store(object, std::memory_order_release); }

  // Says that the wake, if it came from notify_one, has done its job and is not to be passed on.
  void use_wake() const noexcept { stand_at(0); }

  // Call after queueing with none of the user's locks held: the object's notifiers may have used no fence.
  void queued_without_lock() noexcept {
    has_queued_ = true;
    unfenced_at_ = table_->header->unfenced_at.load(std::memory_order_relaxed);
    // Another process wrote it, perhaps in another time namespace.
    if (unfenced_at_ == 0) return;
    const Nanos now = Platform::now(CLOCK_MONOTONIC);
    unfenced_at_ = unfenced_at_ < 0 ? 1 : unfenced_at_ > now ? now : unfenced_at_;
  }

  // How long it may sleep before it must look again unasked. Without a heavy fence, a notifier's store may
  // still have been on its way when this waiter last looked; in a Region, a waker may die half-way.
  [[nodiscard]] Nanos longest_sleep() const noexcept {
    constexpr Nanos kFirstLook = 100 * kMicrosecond;
    constexpr Nanos kGrowth = 8;
    if (unfenced_at_ == 0) return table_->shared() ? kSecond : kForever;
    const Nanos age = Platform::now(CLOCK_MONOTONIC) - unfenced_at_;
    if (age >= kSecond / kGrowth) return kSecond;
    return age > kFirstLook / kGrowth ? age * kGrowth : kFirstLook;
  }

  // Tells wakers how to rouse this thread. Returns false if one has come already.
  [[nodiscard]] bool doze(std::uint32_t how) const noexcept {
    std::uint32_t awake = kAwake;
    return slot().sleep.compare_exchange_strong(awake, how, std::memory_order_release,
                                                std::memory_order_relaxed);
  }

  // Follows every doze(). Returns whether a waker came.
  bool wake_up() const noexcept { return slot().sleep.exchange(kAwake, std::memory_order_acquire) == kWoken; }

  // Returns whether a waker came. May return early.
  bool sleep(Deadline deadline) const {
    if (doze(kInFutex)) {
      with_sleep_hooks<Platform>([&] {
        Platform::futex_wait(slot().sleep, kInFutex, sooner<Platform>(deadline, longest_sleep()),
                             table_->has_shared_futex(index_));
      });
    }
    return wake_up();
  }

 private:
  static constexpr MemberId kMovedFrom = UINT32_MAX;

  static SlotIndex first_guess(const Table<Platform>& table) noexcept {
    const SlotIndex favourite = Runtime<Platform>::favourite_slot();
    return favourite != 0 ? favourite - 1 : table.header->cursor.load(std::memory_order_relaxed);
  }

  void write_note(WaitSubject subject) const {
    WaitFacts facts{.since = Platform::now(CLOCK_MONOTONIC),
                    .object = subject.object != nullptr ? table_->id_of(subject.object) : 0,
                    .target = subject.target,
                    .thread = Runtime<Platform>::thread_id(),
                    .kind = subject.kind};
    if (const ThreadContext* context = Runtime<Platform>::context()) {
      facts.label_size =
          static_cast<std::uint8_t>(context->label.copy(facts.label.data(), facts.label.size()));
    }
    table_->notes[index_].write(facts);
  }

  Table<Platform>* table_;
  MemberId member_;
  SlotIndex index_;
  SlotIndex sleeper_;
  bool has_queued_ = false;
  Nanos unfenced_at_ = 0;
};

}  // namespace latchkey::detail
