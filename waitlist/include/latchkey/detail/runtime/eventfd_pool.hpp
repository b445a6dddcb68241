// The WakeFds of a process's own table. Each is made when it is first borrowed, and then stays open.
#pragma once

#include <latchkey/detail/queue/wake_fd_lease.hpp>
#include <latchkey/detail/util/raise_to.hpp>

#include <sys/eventfd.h>

namespace latchkey::detail {

class EventfdPool {
 public:
  std::unique_ptr<WakeFd> borrow(const Table<Platform>& table) {
    for (std::size_t number = 0; number < SegmentedArray<Entry>::kLargest; ++number) {
      entries_.reserve(number + 1);
      Entry& entry = entries_[number];
      auto lease = WakeFdLease<Platform>::try_take(table, entry.borrower);
      if (!lease) continue;
      raise_to(extent_, number + 1);
      if (entry.fd_plus_one == 0) {
        entry.fd_plus_one =
            Descriptor::adopt_or_throw(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd").release() + 1;
      }
      const int fd = entry.fd_plus_one - 1;
      return std::make_unique<LeasedWakeFd>(std::move(*lease), WakeFd(static_cast<std::uint32_t>(fd), fd));
    }
    refuse(EMFILE, "too many wait sets sleep in epoll");
  }

  // For the child of a fork, where no other thread uses them.
  void forget_all(bool close) noexcept {
    for (std::size_t number = 0; number < extent_.load(std::memory_order_relaxed); ++number) {
      const int fd = std::exchange(entries_[number].fd_plus_one, 0) - 1;
      const Descriptor closed(close ? fd : -1);
    }
  }

 private:
  struct Entry {
    std::atomic<MemberId> borrower;
    int fd_plus_one;
  };

  SegmentedArray<Entry> entries_;
  std::atomic<std::size_t> extent_{0};  // None from here on has ever been lent.
};

}  // namespace latchkey::detail
