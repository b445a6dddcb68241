#pragma once

#include <cstdint>
#include <mutex>

namespace bench {

// A Channel made of any mutex and condition variable.
template <class Mutex, class Condition>
struct LockedChannel {
  Mutex mutex;
  Condition changed;
  std::uint64_t value = 0;

  void publish(std::uint64_t next) {
    {
      const std::scoped_lock lock(mutex);
      value = next;
    }
    changed.notify_all();
  }
  std::uint64_t await(std::uint64_t target) {
    std::unique_lock lock(mutex);
    while (value < target) changed.wait(lock);
    return value;
  }
};

}  // namespace bench
