// SharedMutex: an eight-byte lock for many readers or one writer, with the calls of std::shared_timed_mutex.
//
//   latchkey::SharedMutex pages;
//   std::shared_lock reading(pages);      // or:  std::unique_lock writing(pages);
//
// A waiting writer holds back new readers, and sleepers of both kinds are served in order, as by a Mutex.
// What mutex.hpp says of destruction and of a dead holder is true here too. A dead reader's hold just ends.
//
// The longer a lock goes without a write, the less its readers pay, and the more the next writer does:
//
//   counted    a reader adds itself to the word
//   recorded   it names the lock in a record of its own, with a fence. A writer looks at every record
//   unfenced   the same with no fence. A writer issues the heavy fence first
//
// In a Region a reader is always recorded, in one of the Region's holds.
#pragma once

#include <latchkey/detail/lock/lock_sanitizer.hpp>
#include <latchkey/detail/lock/writer_wait.hpp>
#include <latchkey/lock_guard.hpp>

namespace latchkey {

template <class Platform>
class LATCHKEY_ANALYSIS(capability("mutex")) BasicSharedMutex {
  using StopToken = typename Platform::StopToken;

 public:
  constexpr BasicSharedMutex() noexcept = default;
  BasicSharedMutex(const BasicSharedMutex&) = delete;
  BasicSharedMutex& operator=(const BasicSharedMutex&) = delete;

  // For writing. Each call with a result returns whether it took the lock.

  void lock() LATCHKEY_ACQUIRES() { write_within(); }
  [[nodiscard]] bool lock(const StopToken& stop) LATCHKEY_TRIES() { return write_within(&stop); }
  [[nodiscard]] bool try_lock() LATCHKEY_TRIES() { return write_within(detail::kAlready); }
  [[nodiscard]] bool try_lock_for(const Duration auto& timeout) LATCHKEY_TRIES() {
    return write_within(timeout);
  }
  [[nodiscard]] bool try_lock_until(const TimePoint auto& time) LATCHKEY_TRIES() {
    return write_within(time);
  }

  [[nodiscard]] bool try_lock_for(const StopToken& stop, const Duration auto& timeout) LATCHKEY_TRIES() {
    return write_within(timeout, &stop);
  }

  [[nodiscard]] bool try_lock_until(const StopToken& stop, const TimePoint auto& time) LATCHKEY_TRIES() {
    return write_within(time, &stop);
  }

  void unlock() noexcept LATCHKEY_RELEASES() {
    detail::tell_unlocking(this, Mode::exclusive);
    release();
  }

  // For reading. The thread that took the lock must release it.

  [[gnu::always_inline]] void lock_shared() LATCHKEY_ACQUIRES_SHARED() { read_within(); }
  [[nodiscard]] bool lock_shared(const StopToken& stop) LATCHKEY_TRIES_SHARED() { return read_within(&stop); }
  [[nodiscard]] bool try_lock_shared() LATCHKEY_TRIES_SHARED() { return read_within(detail::kAlready); }

  [[nodiscard]] bool try_lock_shared_for(const Duration auto& timeout) LATCHKEY_TRIES_SHARED() {
    return read_within(timeout);
  }

  [[nodiscard]] bool try_lock_shared_until(const TimePoint auto& time) LATCHKEY_TRIES_SHARED() {
    return read_within(time);
  }

  [[nodiscard]] bool try_lock_shared_for(const StopToken& stop, const Duration auto& timeout)
      LATCHKEY_TRIES_SHARED() {
    return read_within(timeout, &stop);
  }

  [[nodiscard]] bool try_lock_shared_until(const StopToken& stop, const TimePoint auto& time)
      LATCHKEY_TRIES_SHARED() {
    return read_within(time, &stop);
  }

  [[gnu::always_inline]] void unlock_shared() noexcept LATCHKEY_RELEASES_SHARED() {
    detail::tell_unlocking(this, Mode::shared);
    if (!try_end_record(Runtime::reader().record)) end_other_read();
  }

  // Turns a write hold into a read hold, with no writer in between. If it throws, the write hold remains.
  void downgrade() LATCHKEY_LOCK_CALL(release_capability(), acquire_shared_capability()) {
    if (const Table* region = Runtime::region_of(this)) {
      const Holds holds(*region, this);
      holds.bind_to_this_thread(holds.take());
    }
    detail::tell_unlocking(this, Mode::exclusive);
    detail::release_lock<Platform>(word_, [](Word word, bool in_region) {
      return written(word).with(in_region ? Word{.recorded = true} : Word{.value = 1});
    });
    detail::tell_locked(this, Mode::shared, /*may_give_up=*/true);
  }

  // Turns a read hold into a write hold, if nobody else holds the lock or is about to. It does not wait.
  [[nodiscard]] bool try_upgrade() LATCHKEY_LOCK_CALL(requires_shared_capability(this)) {
    Locking source(word_, /*take_over=*/false, own_read_hold());
    if (!detail::block_to_take<Platform>(source, detail::kAlready)) return false;
    unlock_shared();
    detail::tell_locked(this, Mode::exclusive, /*may_give_up=*/true);
    return true;
  }

 private:
  friend detail::LockAccess;
  using Word = detail::LockWord;
  using Mode = detail::WaitMode;
  using Runtime = detail::Runtime<Platform>;
  using Table = detail::Table<Platform>;
  using Holds = detail::Holds<Platform>;
  using Record = detail::ReaderRecord<Platform>;
  using Locking = detail::WriterWait<Platform>;
  class Reading;

  [[nodiscard, gnu::always_inline]] Word peek() const noexcept {
    return Word::from(word_.load(std::memory_order_relaxed));
  }

  // Writers.

  bool write_within(const auto&... until) {
    const bool taken = (!Runtime::may_be_in_region(this) && try_write(0)) || write_slowly(until...);
    if (taken) detail::tell_locked(this, Mode::exclusive, /*may_give_up=*/sizeof...(until) != 0);
    return taken;
  }

  [[gnu::always_inline]] bool try_write(detail::MemberId self) noexcept {
    const Word seen = peek();
    return seen.is_open() && !seen.has_any({.value = detail::kLargestValue, .recorded = true}) &&
           try_replace(word_, seen, seen.taken_by(self));
  }

  [[gnu::noinline]] bool write_slowly(const auto&... until) {
    return take(Runtime::region_of(this), /*take_over=*/false, until...) == detail::LockOutcome::taken;
  }

  detail::LockOutcome take(const Table* region, bool take_over, const auto&... until) {
    if (try_write(member_in(region))) return detail::LockOutcome::taken;
    return detail::block_for_lock<Platform, Locking>(word_, take_over, until...);
  }

  void release(bool keep_mark = false) noexcept {
    detail::release_quickly<Platform>(word_, peek(), [keep_mark](Word word, bool in_region) {
      return in_region ? written(word).marked_if(keep_mark) : written(word);
    });
  }

  // A writer has seen every reader out.
  static Word written(Word word) noexcept {
    return word.without({.recorded = true, .streak = detail::kLongestStreak});
  }

  // Readers.

  [[gnu::always_inline]] bool read_within(const auto&... until) {
    const bool taken = try_unfenced_read() || read_fenced(until...);
    if (taken) detail::tell_locked(this, Mode::shared, /*may_give_up=*/sizeof...(until) != 0);
    return taken;
  }

  [[gnu::always_inline]] bool try_unfenced_read() noexcept {
    Record* record = Runtime::reader().record;
    if (record == nullptr || !peek().unfenced_reads || !record->has_room_for(this)) return false;
    record->name_unfenced(this);
    Platform::light_fence();  // Partner: the heavy fence in WriterWait::fence_readers().
    if (Word::from(word_.load(std::memory_order_acquire)).unfenced_reads) [[likely]]
      return true;
    record->end(this);
    return false;
  }

  // The usual read of a lock that is often written.
  [[gnu::noinline]] bool read_fenced(const auto&... until) {
    const Word seen = peek();
    const bool is_counted = seen.is_open() && !seen.recorded && seen.streak + 1U < Platform::kCountedReads &&
                            seen.value != detail::kLargestValue && !Runtime::may_be_in_region(this);
    return (is_counted && try_count(seen, seen.plus({.value = 1, .streak = 1}))) || read_slowly(until...);
  }

  // Two cores that take turns at the word are slower than one alone, so the loser stands back.
  [[gnu::always_inline]] bool try_count(Word seen, Word next) noexcept {
    constexpr unsigned kPauses = 24;
    if (try_replace(word_, seen, next)) return true;
    detail::relax(kPauses);
    return false;
  }

  [[gnu::noinline]] bool read_slowly(const auto&... until) {
    const Table* region = Runtime::region_of(this);
    const Word seen = peek();
    if (seen.is_open()) [[likely]] {
      if (region != nullptr) {
        if (seen.recorded && try_hold(*region)) return true;
      } else if ((seen.recorded && try_record()) || try_count(seen, with_reader(seen))) {
        return true;
      }
    }
    return block_to_read(region, until...);
  }

  [[gnu::noinline]] bool block_to_read(const Table* region, const auto&... until) {
    Reading source(word_);
    if (!detail::block_to_take(source, detail::Until<Platform>(until...))) return false;
    if (region != nullptr) Holds(*region, this).bind_to_this_thread(source.ticket());
    return true;
  }

  // A reader names the lock and then asks this. A writer sets `held` and then looks at the names.
  [[nodiscard]] bool admits_recorded_reader() const noexcept {
    const Word word = Word::from(word_.load(std::memory_order_seq_cst));
    return word.recorded && word.is_open();
  }

  [[gnu::always_inline]] bool try_hold(const Table& region) {
    const Holds holds(region, this);
    const detail::HoldIndex index = holds.take();
    const bool admitted = admits_recorded_reader();
    admitted ? holds.bind_to_this_thread(index) : holds.end(index);
    return admitted;
  }

  bool try_record() {
    auto& reader = Runtime::reader();
    Record& record = reader.record != nullptr ? *reader.record : Record::find_or_claim();
    if (!record.has_room_for(this)) return false;
    record.name(this);
    if (!admits_recorded_reader()) return record.end(this), false;
    if (++reader.fenced_reads % Platform::kReadsPerSample == 0) [[unlikely]]
      count_sample();
    return true;
  }

  // Recorded readers do not write to the word, but for these samples.
  [[gnu::noinline]] void count_sample() noexcept {
    const Word seen = peek();
    if (!seen.is_open() || seen.unfenced_reads ||
        !Runtime::own_table().can_fence.load(std::memory_order_relaxed))
      return;
    Word next = seen;
    next.unfenced_reads = ++next.streak == Platform::kCalmSamples;
    try_replace(word_, seen, next);
  }

  // Readers go on being counted until they have saved the next writer its look at every record.
  static Word with_reader(Word word) {
    if (word.value == detail::kLargestValue)
      detail::refuse(EAGAIN, "this SharedMutex has 1,073,741,823 readers already");
    if (word.recorded) return word.plus({.value = 1});
    const auto reads = static_cast<std::uint32_t>(word.streak) + 1;
    if (reads < Platform::kCountedReads || reads < std::min(Record::extent() / 2, detail::kLongestStreak))
      return word.plus({.value = 1, .streak = 1});
    return written(word).plus({.value = 1, .recorded = true});
  }

  [[gnu::always_inline]] bool try_end_record(Record* record) noexcept {
    if (record == nullptr || !record->names_own(this)) return false;
    record->end(this);
    return true;
  }

  [[gnu::noinline]] void end_other_read() noexcept {
    peek().recorded || Runtime::may_be_in_region(this) ? end_recorded_read() : end_counted_read();
  }

  // Or one that was counted all the same.
  [[gnu::noinline]] void end_recorded_read() noexcept {
    if (const Table* region = Runtime::region_of(this)) {
      const Holds holds(*region, this);
      return holds.end(own_hold(holds));
    }
    // Another module may have made this thread's record.
    if (Runtime::reader().record != nullptr || !try_end_record(Record::find())) end_counted_read();
  }

  void end_counted_read() noexcept {
    const void* writer_waits_for = detail::counted_readers_of(this);
    const Word was = Word::from(word_.fetch_sub(1, std::memory_order_acq_rel));
    if (was.value == 0) die_of_no_read_hold();
    if (was.value == 1 && was.held && was.must_wake) detail::Bucket<Platform>::wake(writer_waits_for);
  }

  void release_shared(std::uint32_t ticket) noexcept {
    const Table* region = Runtime::region_of(this);
    if (region == nullptr) return end_counted_read();
    // In the child of a fork it is still the parent's.
    if (const Holds holds(*region, this); region->is_self(holds.claimant(ticket))) holds.end(ticket);
  }

  [[nodiscard]] const void* own_read_hold() const noexcept {
    if (const Table* region = Runtime::region_of(this)) {
      const Holds holds(*region, this);
      return &holds[own_hold(holds)];
    }
    Record* record = Record::find();
    if (record != nullptr && record->names_own(this)) return record;
    if (peek().value == 0) die_of_no_read_hold();
    return &word_;
  }

  [[gnu::always_inline]] static detail::HoldIndex own_hold(const Holds& holds) noexcept {
    const std::optional<detail::HoldIndex> index = holds.find_own();
    if (!index) die_of_no_read_hold();
    return *index;
  }

  [[noreturn]] static void die_of_no_read_hold() noexcept {
    detail::die("this thread does not hold this SharedMutex for reading");
  }

  [[nodiscard]] bool is_inherited() const noexcept { return detail::is_inherited<Platform>(word_); }

  detail::LockAtomic<Platform> word_{0};
};

// A reader that may have to wait. Its hold belongs to no thread.
template <class Platform>
class BasicSharedMutex<Platform>::Reading final : public detail::LockWait<Platform> {
 public:
  explicit Reading(detail::LockAtomic<Platform>& word) noexcept
      : detail::LockWait<Platform>(word, Mode::shared, /*take_over=*/false) {}

  [[nodiscard]] std::uint32_t ticket() const noexcept { return hold_.value_or(0); }

  [[nodiscard]] bool try_complete() override {
    if (this->region() == nullptr) return this->try_enter(with_reader).has_value();
    const Holds holds(*this->region(), &this->atomic());
    detail::OnExit back_out([&] {
      if (hold_) holds.end(*std::exchange(hold_, std::nullopt));
    });
    const auto enter = [&](Word word) {
      if (!hold_) hold_ = holds.take();
      word.recorded = true;
      return word;
    };
    if (!this->try_enter(enter)) return false;
    back_out.dismiss();
    return true;
  }

  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::shared_lock, &this->atomic()};
  }

 private:
  void enqueue(detail::Waiter<Platform>& waiter) override {
    this->join_line(waiter, [](Word word) { return word; });
  }

  void cancel(const detail::Waiter<Platform>& waiter, bool /*used_wake*/) noexcept override {
    this->leave_line(waiter, /*takes_all=*/false);
  }

  std::optional<detail::HoldIndex> hold_;
};

using SharedMutex = BasicSharedMutex<Platform>;

}  // namespace latchkey
