// Stand-ins for the allocator and the wall clock, as this program sees them.
#pragma once

#include <chrono>
#include <cstddef>

namespace latchkey::test {

// Calls of operator new by this thread.
std::size_t allocations();

// Makes one operator new of this thread throw, after `successes` that do not, for the length of a scope.
class FailingAllocation {
 public:
  explicit FailingAllocation(std::size_t successes);
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation();
};

// Shifts what clock_gettime says of the wall clock, for the length of a scope. The kernel's clock stays.
class WallClockStep {
 public:
  explicit WallClockStep(std::chrono::seconds step);
  WallClockStep(const WallClockStep&) = delete;
  WallClockStep& operator=(const WallClockStep&) = delete;
  ~WallClockStep();

 private:
  std::chrono::seconds step_;
};

}  // namespace latchkey::test
