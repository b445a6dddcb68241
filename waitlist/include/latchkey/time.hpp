// What a timed wait accepts: any std::chrono duration or time point, and any type with a TimeTraits.
//
// Every value is legal. A duration that is zero, negative or not a number looks once and returns; one too
// long to count in nanoseconds waits for ever.
#pragma once

#include <latchkey/detail/os/supported.hpp>

#include <chrono>

namespace latchkey {

// Specialise this with a static to_chrono() to let timed waits take another library's type.
template <class T>
struct TimeTraits {};

template <class Rep, class Period>
struct TimeTraits<std::chrono::duration<Rep, Period>> {
  static auto to_chrono(std::chrono::duration<Rep, Period> duration) { return duration; }
};

template <class Clock, class Unit>
struct TimeTraits<std::chrono::time_point<Clock, Unit>> {
  static auto to_chrono(std::chrono::time_point<Clock, Unit> time) { return time; }
};

template <class T>
concept Duration = requires(const T& duration) { TimeTraits<T>::to_chrono(duration).count(); };

template <class T>
concept TimePoint = requires(const T& time) { TimeTraits<T>::to_chrono(time).time_since_epoch(); };

}  // namespace latchkey
