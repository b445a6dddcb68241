#include "shims.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <ctime>
#include <new>

namespace latchkey::test {
namespace {

thread_local std::size_t allocations_made = 0;
thread_local std::size_t doomed_allocation = SIZE_MAX;
std::atomic<std::time_t> wall_clock_shift{0};

}  // namespace

std::size_t allocations() { return allocations_made; }

FailingAllocation::FailingAllocation(std::size_t successes) {
  doomed_allocation = allocations_made + successes;
}
FailingAllocation::~FailingAllocation() { doomed_allocation = SIZE_MAX; }

WallClockStep::WallClockStep(std::chrono::seconds step) : step_(step) {
  wall_clock_shift.fetch_add(step_.count(), std::memory_order_relaxed);
}
WallClockStep::~WallClockStep() { wall_clock_shift.fetch_sub(step_.count(), std::memory_order_relaxed); }

// The linker's --wrap sends operator new here. Replacing it instead would clash with the sanitizers' own.
void* real_new(std::size_t size) asm("__real__Znwm");
void* counting_new(std::size_t size) asm("__wrap__Znwm");

void* counting_new(std::size_t size) {
  if (allocations_made++ == doomed_allocation) throw std::bad_alloc();
  return real_new(size);
}

extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto kReal =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = kReal(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += wall_clock_shift.load(std::memory_order_relaxed);
  return result;
}

}  // namespace latchkey::test
