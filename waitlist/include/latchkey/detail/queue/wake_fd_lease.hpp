#pragma once

#include <latchkey/detail/queue/table.hpp>

namespace latchkey::detail {

// The use of one of a table's numbered doorbells. It is taken in the member's name, so it ends with the
// member.
template <class Platform>
class Loan {
 public:
  using Borrower = typename Platform::template Atomic<MemberId>;

  // Takes the lowest number that is free.
  static std::optional<Loan> take(const Table<Platform>& table, std::span<Borrower> borrowers) noexcept {
    for (std::uint32_t number = 0; number < borrowers.size(); ++number) {
      MemberId last = borrowers[number].load(std::memory_order_relaxed);
      if (last != 0 && table.seems_alive(last)) continue;
      if (borrowers[number].compare_exchange_strong(last, table.self, std::memory_order_acquire,
                                                    std::memory_order_relaxed)) {
        return Loan(table, borrowers[number], number);
      }
    }
    return std::nullopt;
  }

  Loan(Loan&& other) noexcept
      : table_(other.table_),
        borrower_(std::exchange(other.borrower_, nullptr)),
        member_(other.member_),
        number_(other.number_) {}
  Loan& operator=(Loan&&) = delete;

  // In the child of a fork it is still the parent's. Once the member has left, another may have it already.
  ~Loan() {
    if (borrower_ == nullptr || member_ != table_.self) return;
    borrower_->compare_exchange_strong(member_, 0, std::memory_order_release, std::memory_order_relaxed);
  }

  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }

 private:
  Loan(const Table<Platform>& table, Borrower& borrower, std::uint32_t number) noexcept
      : table_(table), borrower_(&borrower), member_(table.self), number_(number) {}

  const Table<Platform>& table_;
  Borrower* borrower_;
  MemberId member_;
  std::uint32_t number_;
};

}  // namespace latchkey::detail
