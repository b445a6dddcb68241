// Optional: lets every timed wait take absl::Duration and absl::Time. Link with Abseil's time library.
//
//   replayed.wait_for(absl::Seconds(1), lsn);
//   latch.wait_until(absl::InfiniteFuture());
//
// An absl::Time is on the wall clock, so a wait for one follows that clock when it is set.
#pragma once

#include <latchkey/time.hpp>

#include <absl/time/time.h>

namespace latchkey {

template <>
struct TimeTraits<absl::Duration> {
  // Abseil counts quarters of a nanosecond, which round up so that no wait ends early. The conversion
  // saturates, and the largest count means for ever.
  static std::chrono::nanoseconds to_chrono(absl::Duration duration) {
    return absl::ToChronoNanoseconds(absl::Ceil(duration, absl::Nanoseconds(1)));
  }
};

template <>
struct TimeTraits<absl::Time> {
  static std::chrono::sys_time<std::chrono::nanoseconds> to_chrono(absl::Time time) {
    return std::chrono::sys_time<std::chrono::nanoseconds>(
        TimeTraits<absl::Duration>::to_chrono(time - absl::UnixEpoch()));
  }
};

}  // namespace latchkey
