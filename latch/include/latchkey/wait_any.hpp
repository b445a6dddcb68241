// wait_any: one wait for the first of several sources, with no WaitSet to build.
//
//   switch (latchkey::wait_any(shutdown, replayed.at_least(lsn), cv.when(has_work))) {
//     case 0: return;
//     case 1: ...
//   }
//
// It returns the index of a source that is ready: the lowest, so put first what must not be starved.
#pragma once

#include <latchkey/detail/select/selector.hpp>
#include <latchkey/detail/select/sources.hpp>

namespace latchkey {
namespace detail {

template <class Platform>
std::optional<std::size_t> wait_for_first(Deadline deadline,
                                          std::span<BasicWaitable<Platform>* const> sources) {
  std::optional<std::size_t> first;
  const auto found = [&] {
    for (std::size_t i = 0; i < sources.size() && !first; ++i) {
      if (sources[i]->ready()) first = i;
    }
    return first.has_value();
  };
  const bool giving_up = expired<Platform>(deadline);
  if (found() || giving_up) return first;

  typename Platform::Patience patience(sources[0]->subject().object);
  if (patience.linger(found, deadline, [sources] { return progress_of(sources); })) return first;
  Watch<Platform> watch;
  for (auto* source : sources) watch.enroll(*source);
  sleep_until_found(watch, sources, deadline, /*has_descriptors=*/false, found, [](int, Io) {});
  patience.after_sleep([&] { return first && sources[*first]->outpaced(); });
  return first;
}

// Calls wait(span of the sources as Waitables).
template <class Platform, class Wait, class... Sources>
auto with_waitables(Wait wait, Sources&&... sources) {
  return [&wait](auto&&... waitables) {
    const std::array<BasicWaitable<Platform>*, sizeof...(Sources)> pointers{&waitables...};
    return wait(std::span<BasicWaitable<Platform>* const>(pointers));
  }(to_waitable<Platform>(std::forward<Sources>(sources))...);
}

}  // namespace detail

// The timed forms return nothing on a timeout.

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
std::optional<std::size_t> wait_any_for(const Duration auto& timeout, Sources&&... sources) {
  const auto wait = [&](auto all) {
    return detail::wait_for_first<P>(detail::deadline_after<P>(timeout), all);
  };
  return detail::with_waitables<P>(wait, std::forward<Sources>(sources)...);
}

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
std::optional<std::size_t> wait_any_until(const TimePoint auto& time, Sources&&... sources) {
  const auto wait = [&](auto all) {
    return detail::wait_until<P>(time,
                                 [all](detail::Deadline at) { return detail::wait_for_first<P>(at, all); });
  };
  return detail::with_waitables<P>(wait, std::forward<Sources>(sources)...);
}

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
std::size_t wait_any(Sources&&... sources) {
  const auto wait = [](auto all) { return *detail::wait_for_first<P>(detail::kNever, all); };
  return detail::with_waitables<P>(wait, std::forward<Sources>(sources)...);
}

// A common mistake. The compiler quotes the line.
template <class P = Platform, class... Sources>
  requires(!(WaitSource<Sources, P> && ...))
void wait_any(Sources&&...) = delete;  // Pass a Latch, a stop_token, cv.when(pred) or mark.at_least(n).

}  // namespace latchkey
