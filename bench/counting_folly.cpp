// folly's semaphore and countdown, built only where folly is installed.
#if __has_include(<folly/synchronization/LifoSem.h>)
#include <folly/synchronization/Latch.h>
#include <folly/synchronization/LifoSem.h>

#include "counting_workloads.hpp"

namespace bench::counting {
namespace {

struct FollySemaphore : folly::LifoSem {
  explicit FollySemaphore(int count) : folly::LifoSem(static_cast<std::uint32_t>(count)) {}
  void acquire() { wait(); }
  void release() { post(); }
};

[[maybe_unused]] const bool kFollyCountingRegistered = [] {
  add_semaphore<FollySemaphore>("folly LifoSem");
  add_countdown<folly::Latch>("folly");
  return true;
}();

}  // namespace
}  // namespace bench::counting
#endif
