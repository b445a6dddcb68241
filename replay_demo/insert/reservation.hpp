// Hands out places in the log with one compare-and-swap, each linked to the one before.
#pragma once

#include <atomic>
#include <cstdint>
#include <latchkey/watermark.hpp>

#include "insert/geometry.hpp"

namespace demo::insert {

struct Reservation {
  Lsn previous = 0;
  Lsn start = 0;
  Lsn end = 0;  // Where the next record starts.

  // An empty one stands for failure. Compilers keep it in registers, as they do not a std::optional.
  explicit operator bool() const { return end != 0; }
};

// The end of the reserved log, in one word. LSNs are multiples of 8, so their low three bits are left out.
//
//   bit 63      the last record is a redo point that may not have been published yet
//   bits 28-62  where the next record starts
//   bits 0-27   how far before that the last record starts
class Tail {
 public:
  // No record may start past this. The margin is more than the longest reservation.
  static constexpr Lsn kLimit = Lsn{254} << 30;

  constexpr explicit Tail(std::uint64_t word) : word_(word) {}
  constexpr Tail(Lsn last, Lsn next, bool redo_point)
      : word_(std::uint64_t{redo_point} << 63 | next << (kDistanceBits - 3) | (next - last) >> 3) {}

  constexpr std::uint64_t word() const { return word_; }
  constexpr bool redo_point() const { return word_ >> 63 != 0; }
  constexpr Tail without_redo_point() const { return Tail(word_ << 1 >> 1); }

  // After a redo point both are far past kLimit. So an inserter's check for room also checks for a redo
  // point, and ordinary records pay no branch for it.
  constexpr Lsn next() const { return word_ >> kDistanceBits << 3; }
  constexpr Lsn last() const { return next() - ((word_ & ((1U << kDistanceBits) - 1)) << 3); }

 private:
  static constexpr int kDistanceBits = 28;

  std::uint64_t word_;
};

template <class Platform>
class Reserver {
 public:
  void start_at(Lsn first) { tail_.store(Tail(0, first, false).word(), std::memory_order_relaxed); }

  Tail tail() const { return Tail(tail_.load(std::memory_order_acquire)); }
  Lsn reserved() const { return tail().without_redo_point().next(); }

  // Reserves from seen.next() to `end`, unless someone else has moved the tail since.
  [[gnu::always_inline]] bool try_reserve(Tail seen, Lsn end, bool redo_point) {
    return replace(seen, Tail(seen.next(), end, redo_point));
  }

  // Nobody can reserve past a redo point until it is published, and whoever meets one publishes it. So a
  // stalled checkpointer holds up no reservation, and no later record can use the older redo point.
  void publish_redo_point(Tail seen) {
    const Tail plain = seen.without_redo_point();
    redo_.advance(plain.last());
    replace(seen, plain);
  }

  // Read between tail() and a try_reserve() that succeeds, this is the last redo point before the new record.
  Lsn redo() const { return redo_.value(); }

 private:
  bool replace(Tail seen, Tail next) {
    std::uint64_t expected = seen.word();
    return tail_.compare_exchange_strong(expected, next.word(), std::memory_order_release,
                                         std::memory_order_relaxed);
  }

  typename Platform::template Atomic<std::uint64_t> tail_{0};
  latchkey::BasicWatermark<Platform> redo_;
};

}  // namespace demo::insert
