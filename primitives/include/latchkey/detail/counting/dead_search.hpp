// DeadSearch: a wait's search for the holds that dead members have on its object, since a death wakes nobody.
#pragma once

#include <latchkey/detail/lock/holds.hpp>

namespace latchkey::detail {

// Returns whether there were any. `core` is a SemaphoreCore or a BarrierCore.
template <class Platform>
bool settle_dead(const auto& core) noexcept {
  const Table<Platform>* region = core.may_have_holds() ? Runtime<Platform>::region_of(&core) : nullptr;
  return region != nullptr && Holds<Platform>(*region, &core).settle_dead();
}

// A search reads every hold in use, so a waiter that spins does not make one at each look.
template <class Platform>
class DeadSearch {
 public:
  bool settle_if_due(const auto& core) noexcept {
    if (!core.may_have_holds()) return false;
    const Nanos now = Platform::now(CLOCK_MONOTONIC);
    if (now < next_) return false;
    next_ = now + 100 * kMicrosecond;
    return settle_dead<Platform>(core);
  }

  // The last look before a waiter parks must search: it may have been woken to adopt a hold.
  void make_due() noexcept { next_ = 0; }

 private:
  Nanos next_ = 0;
};

}  // namespace latchkey::detail
