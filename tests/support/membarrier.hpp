// For tests that need sleepers to stay asleep.
#pragma once

#include <latchkey/membarrier.hpp>

namespace latchkey::test {

// Where membarrier is refused or turned off, sleepers wake by themselves to look again.
inline bool sleepers_stay_asleep() {
  static const bool kWorks =
      detail::this_process().table.can_fence.load(std::memory_order_relaxed) && Platform::heavy_fence();
  return kWorks;
}

}  // namespace latchkey::test

#define SKIP_WITHOUT_MEMBARRIER() \
  if (!::latchkey::test::sleepers_stay_asleep()) GTEST_SKIP() << "membarrier is refused or turned off"
