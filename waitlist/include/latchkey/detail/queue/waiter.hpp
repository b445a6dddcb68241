// Waiter: owns one slot. Sources queue it, or have it watch an object that has no queue.
#pragma once

#include <latchkey/detail/queue/claim.hpp>

#include <utility>

namespace latchkey::detail {

// Describes a wait that the calling thread begins now.
template <class Platform>
WaitFacts facts_of(const Table<Platform>& table, WaitSubject subject) noexcept {
  const std::uint64_t offset = subject.object != nullptr ? table.offset_of(subject.object) : 0;
  WaitFacts facts{.since = Platform::now(CLOCK_MONOTONIC),
                  .subject = {offset & (UINT64_MAX >> 8), subject.kind, subject.target},
                  .thread = Runtime<Platform>::thread_id()};
  facts.label_size =
      static_cast<std::uint32_t>(Runtime<Platform>::label().copy(facts.label.data(), kLongestLabel));
  return facts;
}

template <class Platform>
class Waiter {
 public:
  // A slot on which this thread is about to park.
  explicit Waiter(Table<Platform>& table) : Waiter(table, Runtime<Platform>::last_slot(), 0) {
    Runtime<Platform>::last_slot() = index_;
    slot().park_word.store(kAwake, std::memory_order_relaxed);
    slot().thread.store(table.this_thread(), std::memory_order_relaxed);
  }

  // A slot whose wakes go to `parent`, as the child of that number.
  Waiter(const Waiter& parent, unsigned child, SlotIndex hint)
      : Waiter(parent.table(), hint, (parent.index_ + 1) * kMostChildren + child) {}

  Waiter(Waiter&& other) noexcept
      : table_(other.table_),
        slot_(other.slot_),
        index_(other.index_),
        member_(std::exchange(other.member_, kMovedFrom)),
        unfenced_at_(other.unfenced_at_),
        watches_for_death_(other.watches_for_death_) {}
  Waiter& operator=(Waiter&&) = delete;

  ~Waiter() {
    if (owns_slot()) release_slot(*table_, index_);
  }

  // False in the child of a fork, where the slot is still the parent's, and after leaving a Region.
  [[nodiscard]] bool owns_slot() const noexcept { return member_ == table_->self; }

  [[nodiscard]] Table<Platform>& table() const noexcept { return *table_; }
  [[nodiscard]] Slot<Platform>& slot() const noexcept { return *slot_; }
  [[nodiscard]] SlotIndex index() const noexcept { return index_; }

  // Whether the slot's state has any of these flags.
  [[nodiscard]] bool is(std::uint64_t flags) const noexcept {
    return (slot().state.load(std::memory_order_acquire) & flags) != 0;
  }

  // Whether it has some of these flags, and has not been woken in place.
  [[nodiscard]] bool is_unwoken(std::uint64_t flags) const noexcept {
    // Survives mutation: a woken waiter that missed the waker's change would only queue and look again.
    const std::uint64_t state = slot().state.load(std::memory_order_acquire);
    return (state & flags) != 0 && (state & kHasWakeToken) == 0;
  }

  // For WakeBatch::add_if_watching().
  void watch(WaitKey key) const noexcept { slot().state.store(key | kWatching, std::memory_order_release); }
  void unwatch() const noexcept { slot().state.store(0, std::memory_order_relaxed); }

  // Says when a heavy fence was last left out, if ever. A notifier's store may then have been on its way.
  void look_again_after(Nanos unfenced_at) noexcept {
    // Another process may have written it, in another time namespace.
    unfenced_at_ = unfenced_at == 0 ? 0 : std::clamp<Nanos>(unfenced_at, 1, Platform::now(CLOCK_MONOTONIC));
  }

  // In a Region, has it look more often, since a death wakes nobody.
  void watch_for_death(bool watches = true) noexcept { watches_for_death_ = watches; }

  // How long it may stay parked before it must take a second look. In a Region a waker may die half-way.
  [[nodiscard]] Nanos longest_park() const noexcept {
    constexpr Nanos kFirstLook = 100 * kMicrosecond;
    constexpr Nanos kGrowth = 8;
    constexpr Nanos kLooksForDeath = 16;
    const Nanos interval =
        table_->look_interval / (watches_for_death_ && table_->shared() ? kLooksForDeath : 1);
    if (unfenced_at_ == 0) return table_->shared() ? interval : kForever;
    const Nanos age = Platform::now(CLOCK_MONOTONIC) - unfenced_at_;
    return std::min(std::max(age * kGrowth, kFirstLook), interval);
  }

  // For waiters() and inspect().
  void write_note(WaitSubject subject) const noexcept {
    if (table_->keeps_notes) table_->notes[index_].write(facts_of(*table_, subject));
  }

  void erase_note() const noexcept {
    if (table_->keeps_notes) table_->notes[index_].erase();
  }

 private:
  static constexpr MemberId kMovedFrom = UINT32_MAX;

  Waiter(Table<Platform>& table, SlotIndex hint, std::uint32_t parent)
      : table_(&table), index_(claim_slot(table, hint)), member_(table.self) {
    slot_ = &table.slot(index_);
    // Survives mutation, as does its partner in Table::climb().
    slot().parent.store(parent, std::memory_order_release);
  }

  Table<Platform>* table_;
  Slot<Platform>* slot_;
  SlotIndex index_;
  MemberId member_;
  Nanos unfenced_at_ = 0;
  bool watches_for_death_ = false;
};

}  // namespace latchkey::detail
