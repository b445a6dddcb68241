#pragma once

#include <latchkey/detail/queue/wake_fd_lease.hpp>
#include <latchkey/detail/util/raise_to.hpp>

#include <sys/eventfd.h>

namespace latchkey::detail {

// The doorbells of a process's own table. Each is made at its first loan, and then stays open.
class Eventfds {
 public:
  // Both start as zeros.
  Eventfds(std::span<std::atomic<MemberId>> borrowers, std::span<int> fds_plus_one) noexcept
      : borrowers_(borrowers), fds_plus_one_(fds_plus_one) {}

  std::unique_ptr<Doorbell> borrow(const Table<Platform>& table) {
    auto loan = Loan<Platform>::take(table, borrowers_);
    if (!loan) refuse(EMFILE, "too many wait sets sleep in epoll");
    raise_to(extent_, loan->number() + 1);
    int& fd_plus_one = fds_plus_one_[loan->number()];
    if (fd_plus_one == 0) fd_plus_one = checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd") + 1;
    return std::make_unique<Lent>(std::move(*loan), fd_plus_one - 1);
  }

  // These two are for the child of a fork, where no other thread uses them.

  void close_all() noexcept {
    for (const int fd_plus_one : fds_plus_one_.first(extent_.load(std::memory_order_relaxed))) {
      const Descriptor closed(fd_plus_one - 1);
    }
    forget_all();
  }

  void forget_all() noexcept {
    for (int& fd_plus_one : fds_plus_one_.first(extent_.load(std::memory_order_relaxed))) fd_plus_one = 0;
  }

 private:
  class Lent final : public Doorbell {
   public:
    Lent(Loan<Platform> loan, int eventfd) noexcept
        : Doorbell(static_cast<std::uint32_t>(eventfd), eventfd), loan_(std::move(loan)) {}

   private:
    Loan<Platform> loan_;
  };

  std::span<std::atomic<MemberId>> borrowers_;
  std::span<int> fds_plus_one_;
  std::atomic<std::uint32_t> extent_{0};  // None from here on has ever been lent.
};

}  // namespace latchkey::detail
