// Waitable: a condition that a WaitSet or wait_any can wait for.
//
// ConditionVariable::when(), Watermark::at_least(), Peer::exited() and Region::membership_changed() return
// one. It is a small value that refers to its object, and does nothing until it is waited for. Only the
// library can make a new kind: for a condition of your own, use cv.when(predicate).
#pragma once

#include <latchkey/platform.hpp>

namespace latchkey {

namespace detail {
template <class Platform>
class Awaited;
}

template <class Platform>
class BasicWaitable {
 public:
  // Looks once, without blocking.
  [[nodiscard]] bool ready() { return static_cast<detail::Awaited<Platform>&>(*this).try_complete(); }

 private:
  friend detail::Awaited<Platform>;
  BasicWaitable() = default;
  BasicWaitable(const BasicWaitable&) = default;
  BasicWaitable& operator=(const BasicWaitable&) = default;
  ~BasicWaitable() = default;
};

using Waitable = BasicWaitable<Platform>;

}  // namespace latchkey
