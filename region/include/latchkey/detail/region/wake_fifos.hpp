// A Region's WakeFds are FIFOs in its folder, which need no signal, PID or shared network namespace. One
// stays for the Region's life, so what a waker has opened stays right.
#pragma once

#include <latchkey/detail/queue/wake_fd_lease.hpp>
#include <latchkey/detail/region/region_folder.hpp>
#include <latchkey/detail/region/region_layout.hpp>
#include <latchkey/detail/util/set_once.hpp>

namespace latchkey::detail {

class WakeFifos {
 public:
  WakeFifos(const RegionMapping& mapping, const RegionFolder& folder) noexcept
      : mapping_(mapping), folder_(folder) {}
  WakeFifos(const WakeFifos&) = delete;
  WakeFifos& operator=(const WakeFifos&) = delete;

  ~WakeFifos() {
    for (const auto& fd_plus_one : kept_open_) const Descriptor closed(fd_plus_one.get() - 1);
  }

  // Lends the lowest number that is free.
  std::unique_ptr<WakeFd> borrow(const Table<Platform>& table) const {
    for (std::uint32_t number = 0; number < mapping_.borrowers().size(); ++number) {
      auto lease = WakeFdLease<Platform>::try_take(table, mapping_.borrowers()[number]);
      if (!lease) continue;
      Descriptor fifo = open_or_make(number);
      const int fd = fifo.get();
      return std::make_unique<LeasedWakeFd>(std::move(*lease), number, fd, std::move(fifo));
    }
    Error(ENOSPC, "is full: it has no room for another wait set").raise(folder_.path());
  }

  // Safe in a signal handler.
  void signal(std::uint32_t number) noexcept {
    auto* kept = number < kept_open_.size() ? &kept_open_[number] : nullptr;
    if (const int fd_plus_one = kept != nullptr ? kept->get() : 0) {
      Platform::signal_fd(fd_plus_one - 1);
      return;
    }
    const KeepErrno keep;
    Descriptor fifo = folder_.open_fifo(name_of(number), O_RDWR);
    if (!fifo) return;  // The sleeper looks again within a second.
    Platform::signal_fd(fifo.get());
    if (kept != nullptr && kept->offer(fifo.get() + 1) == fifo.get() + 1) fifo.release();
  }

 private:
  [[nodiscard]] FifoName name_of(std::uint32_t number) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::wake_fifo, number};
  }

  [[nodiscard]] Descriptor open_or_make(std::uint32_t number) const {
    Descriptor fifo = folder_.open_fifo(name_of(number), O_RDWR);
    if (!fifo && errno != ENOENT) Error(errno, "cannot have a FIFO opened").raise(folder_.path());
    return fifo ? std::move(fifo) : folder_.make_fifo(name_of(number)).or_throw(folder_.path());
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  // The first FIFOs stay open once signalled, each as its descriptor plus one. The rest are opened for each
  // wake, so that a large Region does not use up the program's descriptors.
  std::array<SetOnce<Platform, int>, 64> kept_open_{};
};

}  // namespace latchkey::detail
