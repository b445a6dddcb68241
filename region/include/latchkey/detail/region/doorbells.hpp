// A Region's doorbells are FIFOs in its folder, which need no signal, PID or shared network namespace. One
// stays for the Region's life, so what a waker has opened stays right.
#pragma once

#include <latchkey/detail/queue/wake_fd_lease.hpp>
#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/region/region_layout.hpp>
#include <latchkey/detail/util/set_once.hpp>

namespace latchkey::detail {

class Doorbells {
 public:
  Doorbells(const RegionMapping& mapping, const RegionFolder& folder) noexcept
      : mapping_(mapping), folder_(folder) {}
  Doorbells(const Doorbells&) = delete;
  Doorbells& operator=(const Doorbells&) = delete;

  ~Doorbells() {
    for (const auto& fd_plus_one : ringers_) const Descriptor closed(fd_plus_one.get() - 1);
  }

  // The doorbell keeps `owner`, which keeps this object and the table.
  std::unique_ptr<Doorbell> borrow(const Table<Platform>& table, std::shared_ptr<const void> owner) const {
    auto loan = Loan<Platform>::take(table, mapping_.doorbells());
    if (!loan) Error(ENOSPC, "is full: it has no room for another wait set").raise(folder_.path());
    Descriptor fifo = open_or_make(loan->number());
    return std::make_unique<Lent>(std::move(owner), std::move(*loan), std::move(fifo));
  }

  // Safe in a signal handler.
  void ring(std::uint32_t number) noexcept {
    auto* kept = number < ringers_.size() ? &ringers_[number] : nullptr;
    if (const int fd_plus_one = kept != nullptr ? kept->get() : 0) {
      Platform::ring(fd_plus_one - 1);
      return;
    }
    const KeepErrno keep;
    Descriptor fifo = folder_.open_fifo(name_of(number), O_RDWR);
    if (!fifo) return;  // The sleeper looks again within a second.
    Platform::ring(fifo.get());
    if (kept != nullptr && kept->offer(fifo.get() + 1) == fifo.get() + 1) fifo.release();
  }

 private:
  class Lent final : public Doorbell {
   public:
    Lent(std::shared_ptr<const void> owner, Loan<Platform> loan, Descriptor fifo) noexcept
        : Doorbell(loan.number(), fifo.get()),
          owner_(std::move(owner)),
          loan_(std::move(loan)),
          fifo_(std::move(fifo)) {}

   private:
    std::shared_ptr<const void> owner_;
    Loan<Platform> loan_;
    Descriptor fifo_;
  };

  [[nodiscard]] FifoName name_of(std::uint32_t number) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::doorbell, number};
  }

  [[nodiscard]] Descriptor open_or_make(std::uint32_t number) const {
    Descriptor fifo = folder_.open_fifo(name_of(number), O_RDWR);
    if (!fifo && errno != ENOENT) Error(errno, "cannot have a FIFO opened").raise(folder_.path());
    return fifo ? std::move(fifo) : folder_.make_fifo(name_of(number)).or_throw(folder_.path());
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  // The first doorbells stay open once rung, each as its descriptor plus one. The rest are opened for each
  // wake, so that a large Region does not use up the program's descriptors.
  std::array<SetOnce<Platform, int>, 64> ringers_{};
};

}  // namespace latchkey::detail
