// A Region's doorbells are FIFOs in its folder, which need no signal, PID or shared network namespace. One
// stays for the Region's life, so what a waker has opened stays right.
#pragma once

#include <latchkey/detail/on_exit.hpp>
#include <latchkey/detail/region_folder.hpp>

namespace latchkey::detail {

class Doorbells {
 public:
  Doorbells(const RegionMapping& mapping, const RegionFolder& folder) noexcept
      : mapping_(mapping), folder_(folder) {}
  Doorbells(const Doorbells&) = delete;
  Doorbells& operator=(const Doorbells&) = delete;

  ~Doorbells() {
    for (const std::atomic<int>& fd : ringers_)
      const Descriptor closed(fd.load(std::memory_order_relaxed) - 1);
  }

  // Says who borrows from now on. In the child of a fork, earlier loans are still the parent's.
  void lend_to(MemberId self) noexcept { self_ = self; }

  // A loan keeps `owner`, which keeps this object.
  std::unique_ptr<Doorbell> borrow(const Table<Platform>& table, std::shared_ptr<const void> owner) {
    const auto borrowers = mapping_.doorbells();
    for (std::uint32_t number = 0; number < borrowers.size(); ++number) {
      MemberId last = borrowers[number].load(std::memory_order_relaxed);
      if (last != 0 && table.seems_alive(last)) continue;
      if (!borrowers[number].compare_exchange_strong(last, self_, std::memory_order_acquire)) continue;
      bool lent = false;
      const OnExit undo([&] {
        if (!lent) give_back(number, self_);
      });
      auto loan = std::make_unique<Loan>(*this, std::move(owner), number, open_or_make(number));
      lent = true;
      return loan;
    }
    refuse_region(ENOSPC, folder_.path(), "is full: it has no room for another wait set");
  }

  // Safe in a signal handler.
  void ring(std::uint32_t number) noexcept {
    std::atomic<int>* kept = number < ringers_.size() ? &ringers_[number] : nullptr;
    int fd_plus_one = kept != nullptr ? kept->load(std::memory_order_acquire) : 0;
    if (fd_plus_one != 0) {
      Platform::ring(fd_plus_one - 1);
      return;
    }
    const KeepErrno keep;
    Descriptor fifo = folder_.open_here(name_of(number).c_str(), O_RDWR);
    if (!fifo) return;  // The sleeper looks again within a second.
    Platform::ring(fifo.get());
    if (kept != nullptr &&
        kept->compare_exchange_strong(fd_plus_one, fifo.get() + 1, std::memory_order_release,
                                      std::memory_order_relaxed)) {
      fifo.release();
    }
  }

 private:
  class Loan final : public Doorbell {
   public:
    Loan(Doorbells& lender, std::shared_ptr<const void> owner, std::uint32_t which, Descriptor fifo) noexcept
        : Doorbell(which, fifo.get()), lender_(lender), owner_(std::move(owner)), fifo_(std::move(fifo)) {}
    ~Loan() override {
      if (lender_.self_ == borrower_) lender_.give_back(number(), borrower_);
    }

   private:
    Doorbells& lender_;
    std::shared_ptr<const void> owner_;
    MemberId borrower_ = lender_.self_;
    Descriptor fifo_;
  };

  [[nodiscard]] FifoName name_of(std::uint32_t number) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::doorbell, number};
  }

  [[nodiscard]] Descriptor open_or_make(std::uint32_t number) const {
    Descriptor fifo = folder_.open_here(name_of(number).c_str(), O_RDWR);
    if (!fifo && errno != ENOENT) refuse_region(errno, folder_.path(), "cannot have a FIFO opened");
    return fifo ? std::move(fifo) : folder_.make_fifo(name_of(number));
  }

  // Once the borrower has left, another member may have it already.
  void give_back(std::uint32_t number, MemberId borrower) const noexcept {
    mapping_.doorbells()[number].compare_exchange_strong(borrower, 0, std::memory_order_release,
                                                         std::memory_order_relaxed);
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  MemberId self_ = 0;
  // The first doorbells stay open once rung, each as its descriptor plus one. The rest are opened for each
  // wake, so that a large Region does not use up the program's descriptors.
  std::array<std::atomic<int>, 64> ringers_{};
};

}  // namespace latchkey::detail
