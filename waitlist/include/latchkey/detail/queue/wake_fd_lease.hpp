// The use of one of a table's WakeFds. It is taken in the member's name, so it ends with the member.
#pragma once

#include <latchkey/detail/queue/table.hpp>

#include <utility>

namespace latchkey::detail {

template <class Platform>
class WakeFdLease {
 public:
  using Borrower = typename Platform::template Atomic<MemberId>;

  // Empty if a living member has it.
  static std::optional<WakeFdLease> try_take(const Table<Platform>& table, Borrower& borrower) noexcept {
    MemberId last = borrower.load(std::memory_order_relaxed);
    if (table.seems_alive(last) ||
        !borrower.compare_exchange_strong(last, table.self, std::memory_order_acquire,
                                          std::memory_order_relaxed)) {
      return std::nullopt;
    }
    return WakeFdLease(table, borrower);
  }

  WakeFdLease(WakeFdLease&& other) noexcept
      : table_(other.table_), borrower_(std::exchange(other.borrower_, nullptr)), member_(other.member_) {}
  WakeFdLease& operator=(WakeFdLease&&) = delete;

  // In the child of a fork it is still the parent's. Once the member has left, another may have it already.
  ~WakeFdLease() {
    if (borrower_ == nullptr || member_ != table_.self) return;
    borrower_->compare_exchange_strong(member_, 0, std::memory_order_release, std::memory_order_relaxed);
  }

 private:
  WakeFdLease(const Table<Platform>& table, Borrower& borrower) noexcept
      : table_(table), borrower_(&borrower), member_(table.self) {}

  const Table<Platform>& table_;
  Borrower* borrower_;
  MemberId member_;
};

// A WakeFd that ends its lease as it goes. It closes `own`, unless that is empty.
class LeasedWakeFd final : public WakeFd {
 public:
  LeasedWakeFd(WakeFdLease<Platform> lease, const WakeFd& wake_fd, Descriptor own = {}) noexcept
      : WakeFd(wake_fd), lease_(std::move(lease)), own_(std::move(own)) {}

 private:
  WakeFdLease<Platform> lease_;
  Descriptor own_;
};

}  // namespace latchkey::detail
