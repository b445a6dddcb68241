// A Region's WakeFds are FIFOs in its folder, which need no signal, PID or shared network namespace.
//
// Each sleeper in epoll borrows a FIFO of its own, which wakers open by name. That fails in a member that has
// dropped its rights or run out of descriptors, and once the name is deleted. So every member also opens one
// common FIFO as it joins, and every sleeper in epoll watches it. It wakes them all, and is the last resort.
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
    for (const auto& kept : kept_open_) const Descriptor closed(fd_in(kept.get()));
  }

  static FifoName common_name(const RegionHeader& header) noexcept {
    return {header.instance, FifoName::Kind::common, 0};
  }

  // Comes before joining. Only the holder of the folder's lock may make it.
  Error open_common(bool may_make) noexcept {
    Result<Descriptor> fifo = open(common_name(mapping_.header()), may_make);
    if (!fifo.error()) common_ = std::move(*fifo);
    return fifo.error();
  }

  [[nodiscard]] bool is_common_deleted() const noexcept { return is_unlinked(common_.get()); }

  // Lends the lowest index that is free.
  std::unique_ptr<WakeFd> borrow(const Table<Platform>& table) const {
    for (std::uint32_t index = 0; index < mapping_.borrowers().size(); ++index) {
      auto lease = WakeFdLease<Platform>::try_take(table, mapping_.borrowers()[index]);
      if (!lease) continue;
      Result<Descriptor> fifo = open(name_of(index), /*may_make=*/true);
      const std::uint32_t number = fifo.error() ? kCommon : number_of(index, *fifo);
      if (number == kCommon) return std::make_unique<WakeFd>(kCommon, -1, common_.get());
      const WakeFd wake_fd(number, fifo->get(), common_.get());
      return std::make_unique<LeasedWakeFd>(std::move(*lease), wake_fd, std::move(*fifo));
    }
    Error(ENOSPC, "is full: it has no room for another wait set").raise(folder_.path());
  }

  // Safe in a signal handler.
  void signal(std::uint32_t number) noexcept {
    const KeepErrno keep;
    if (number != kCommon && signal_own(number)) return;
    // No sleeper reads the common FIFO, or it would take the others' wake.
    drain(common_.get());
    Platform::signal_fd(common_.get());
  }

 private:
  // A WakeFd's number is its FIFO's index, and above that the low bits of its inode number. Those tell it
  // from a deleted FIFO of the same name, which a waker or the sleeper may still have open.
  static constexpr std::uint32_t kCommon = UINT32_MAX;

  static std::uint32_t number_of(std::uint32_t index, const Descriptor& fifo) noexcept {
    struct stat status{};
    if (!fifo || ::fstat(fifo.get(), &status) != 0) return kCommon;
    return static_cast<std::uint32_t>(status.st_ino * kMostWaiters + index);
  }

  static int fd_in(std::uint64_t kept) noexcept { return static_cast<int>(kept >> 32) - 1; }

  bool signal_own(std::uint32_t number) noexcept {
    const auto index = static_cast<std::uint32_t>(number % kMostWaiters);
    const bool may_keep = index < kept_open_.size();
    if (const std::uint64_t kept = may_keep ? kept_open_[index].get() : 0;
        kept != 0 && static_cast<std::uint32_t>(kept) == number) {
      return Platform::signal_fd(fd_in(kept));
    }
    Descriptor fifo = folder_.open_fifo(name_of(index), O_RDWR);
    if (number_of(index, fifo) != number || !Platform::signal_fd(fifo.get())) return false;
    const std::uint64_t opened = static_cast<std::uint64_t>(fifo.get() + 1) << 32 | number;
    if (may_keep && kept_open_[index].offer(opened) == opened) fifo.release();
    return true;
  }

  [[nodiscard]] FifoName name_of(std::uint32_t index) const noexcept {
    return {mapping_.header().instance, FifoName::Kind::wake_fifo, index};
  }

  Result<Descriptor> open(const FifoName& name, bool may_make) const noexcept {
    if (Descriptor fifo = folder_.open_fifo(name, O_RDWR)) return fifo;
    if (errno == ENOENT && may_make) return folder_.make_fifo(name);
    return Error(errno, "cannot have a FIFO opened");
  }

  const RegionMapping& mapping_;
  const RegionFolder& folder_;
  Descriptor common_;
  // The first FIFOs stay open once signalled, each as its descriptor plus one, above its number. The rest are
  // opened for each wake, so that a large Region does not use up the program's descriptors.
  std::array<SetOnce<Platform, std::uint64_t>, 64> kept_open_{};
};

}  // namespace latchkey::detail
