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
std::optional<std::size_t> wait_for_first(const Until<Platform>& until,
                                          std::span<Awaited<Platform>* const> sources) {
  std::optional<std::size_t> first;
  const auto look = [&](bool /*last*/ = false) {
    const auto found = std::ranges::find_if(sources, &Awaited<Platform>::try_complete);
    if (found != sources.end()) first = found - sources.begin();
    return first.has_value();
  };
  const auto park = [&] {
    Selector<Platform> selector;
    for (std::size_t id = 0; id < sources.size(); ++id) selector.assign(id, sources[id]);
    selector.wait(until, /*has_descriptors=*/false, look, [](int, Io) {});
    return first.has_value();
  };
  if (!look()) spin_then_park(sources[0]->subject().object, until, look, park);
  return first;
}

template <class Platform, class... Sources>
std::optional<std::size_t> wait_any_within(const Until<Platform>& until, Sources&&... sources) {
  return [&until](auto&&... waitables) {
    return wait_for_first<Platform>(until, std::array<Awaited<Platform>*, sizeof...(Sources)>{&waitables...});
  }(to_waitable<Platform>(std::forward<Sources>(sources))...);
}

}  // namespace detail

// The timed forms return nothing on a timeout.

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
[[nodiscard]] std::optional<std::size_t> wait_any_for(const Duration auto& timeout, Sources&&... sources) {
  return detail::wait_any_within<P>({timeout}, std::forward<Sources>(sources)...);
}

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
[[nodiscard]] std::optional<std::size_t> wait_any_until(const TimePoint auto& time, Sources&&... sources) {
  return detail::wait_any_within<P>({time}, std::forward<Sources>(sources)...);
}

template <class P = Platform, WaitSource<P>... Sources>
  requires(sizeof...(Sources) > 0)
std::size_t wait_any(Sources&&... sources) {
  return *detail::wait_any_within<P>({}, std::forward<Sources>(sources)...);
}

// Common mistakes. The compiler quotes the line.
template <class P = Platform, class... Sources>
  requires(!(WaitSource<Sources, P> && ...))
void wait_any(Sources&&...) = delete;  // Pass a Latch, a stop_token, cv.when(pred) or mark.at_least(n).
template <class P = Platform>
void wait_any_for(const TimePoint auto&, auto&&...) = delete;  // A time point goes with wait_any_until.
template <class P = Platform>
void wait_any_until(const Duration auto&, auto&&...) = delete;  // A duration goes with wait_any_for.

}  // namespace latchkey
