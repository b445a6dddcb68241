// Inside the library every timeout is an absolute Deadline, so that a signal cannot stretch it.
#pragma once

#include <latchkey/time.hpp>

#include <algorithm>
#include <cstdint>
#include <ctime>

namespace latchkey::detail {

using Nanos = std::int64_t;

inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kForever = INT64_MAX;

inline Nanos read_clock(clockid_t clock = CLOCK_MONOTONIC) noexcept {
  timespec now{};
  ::clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

inline timespec to_timespec(Nanos time) noexcept { return {time / kSecond, time % kSecond}; }

struct Deadline {
  Nanos at = kForever;
  clockid_t clock = CLOCK_MONOTONIC;

  [[nodiscard]] bool never() const noexcept { return at == kForever; }
};

inline constexpr Deadline kNever{};
inline constexpr Deadline kAlready{.at = 0};

// A long double holds any 64-bit count exactly, and no duration overflows it.
using WideNanos = std::chrono::duration<long double, std::nano>;

// Rounds up, so that no wait ends early.
inline Nanos saturate(WideNanos time) noexcept {
  if (!(time.count() > 0)) return 0;
  if (time.count() >= static_cast<long double>(kForever)) return kForever;
  const auto whole = static_cast<Nanos>(time.count());
  return static_cast<long double>(whole) < time.count() ? whole + 1 : whole;
}

template <class Platform>
Nanos time_left(Deadline deadline) noexcept {
  if (deadline.never() || deadline.at == 0) return deadline.at;
  const Nanos now = Platform::now(deadline.clock);
  return deadline.at > now ? deadline.at - now : 0;
}

template <class Platform>
bool expired(Deadline deadline) noexcept {
  return time_left<Platform>(deadline) == 0;
}

template <class Platform>
Deadline deadline_in(Nanos timeout) noexcept {
  if (timeout == 0) return kAlready;
  const Nanos now = Platform::now(CLOCK_MONOTONIC);
  return timeout < kForever - now ? Deadline{.at = now + timeout} : kNever;
}

template <class Platform, Duration D>
Deadline deadline_after(const D& timeout) {
  return deadline_in<Platform>(saturate(TimeTraits<D>::to_chrono(timeout)));
}

// The deadline, or `interval` from now if that comes first. Setting the wall clock back cannot put off the
// latter.
template <class Platform>
Deadline sooner(Deadline deadline, Nanos interval) noexcept {
  if (interval == kForever) return deadline;
  const Nanos left = time_left<Platform>(deadline);
  if (left <= interval && deadline.clock == CLOCK_MONOTONIC) return deadline;
  return deadline_in<Platform>(std::min(left, interval));
}

}  // namespace latchkey::detail
