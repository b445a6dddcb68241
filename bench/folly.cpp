// folly's peers, built only where folly is installed.
#if __has_include(<folly/synchronization/EventCount.h>)
#include <folly/SharedMutex.h>
#include <folly/synchronization/EventCount.h>
#include <folly/synchronization/MicroSpinLock.h>

#include "mutex_workloads.hpp"
#include "sleeper_workloads.hpp"

namespace bench {
namespace {

struct FollyEventCount {
  std::atomic<std::uint64_t> value{0};
  folly::EventCount changed;

  void publish(std::uint64_t next) {
    value.store(next, std::memory_order_release);
    changed.notifyAll();
  }
  std::uint64_t await(std::uint64_t target) {
    std::uint64_t seen = 0;
    changed.await([&] { return (seen = value.load(std::memory_order_acquire)) >= target; });
    return seen;
  }
};

[[maybe_unused]] const bool kRegistered = [] {
  add_crowd_channel<FollyEventCount>("folly EventCount");
  add_lock<folly::MicroSpinLock>("folly MicroSpinLock");
  add_mutex<folly::SharedMutex>("folly");
  add_shared_mutex<folly::SharedMutex>("folly");
  return true;
}();

}  // namespace
}  // namespace bench
#endif
