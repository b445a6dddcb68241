#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

namespace bench {

// A Channel for one waiter, who blocks in read().
struct EventfdChannel {
  std::atomic<std::uint64_t> value{0};
  int fd = eventfd(0, EFD_CLOEXEC);

  EventfdChannel() = default;
  ~EventfdChannel() { close(fd); }

  void publish(std::uint64_t next) {
    value.store(next, std::memory_order_release);
    eventfd_write(fd, 1);
  }

  template <class Sleep>
  std::uint64_t await(std::uint64_t target, Sleep sleep) {
    for (;;) {
      if (const std::uint64_t seen = value.load(std::memory_order_acquire); seen >= target) return seen;
      sleep();
    }
  }

  std::uint64_t await(std::uint64_t target) {
    eventfd_t count = 0;
    return await(target, [&] { eventfd_read(fd, &count); });
  }
};

}  // namespace bench
