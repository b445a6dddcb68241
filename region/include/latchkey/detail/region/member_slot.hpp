// A MemberSlot is a member's row in a Region. Three things tell whether its member lives:
//
//   the alive flag  says "alive" with one load, but cannot say "dead". See alive_flag.hpp.
//   the file lock   an open-file-description lock on one byte of the file. It lasts exactly as long as the
//                   process, in any PID namespace, and costs a system call to test.
//   the death FIFO  a FIFO that the member holds open, whose hang-up wakes an epoll.
//
// The kernel can fail to lower a dead member's flag: an out-of-memory killer may free its robust list first,
// and the kernel follows only 2,048 entries. So a flag is trusted only for a while after the lock was seen.
//
// Whoever finds a member dead records that here, so a death that has been seen once is seen by all for good.
#pragma once

#include <latchkey/detail/region/alive_flag.hpp>
#include <latchkey/detail/region/occupancy.hpp>
#include <latchkey/detail/region/result.hpp>

namespace latchkey::detail {

class alignas(64) MemberSlot {
 public:
  [[nodiscard]] PeerId occupant() const noexcept { return occupancy_.occupant(); }
  [[nodiscard]] const Occupancy<Platform>& occupancy() const noexcept { return occupancy_; }

  // The caller holds the file lock.
  void occupy(PeerId id) noexcept {
    confirm(now());
    has_left_.store(false, std::memory_order_relaxed);
    occupancy_.occupy(id);
  }

  void vacate(PeerId id) noexcept {
    flag_.revoke(generation_of(id));
    occupancy_.vacate(id);
  }

  // Whether its last member closed the Region, and did not die. Only inspect_members() asks.
  [[nodiscard]] bool has_left() const noexcept { return has_left_.load(std::memory_order_relaxed); }
  void leave(PeerId id) noexcept {
    has_left_.store(true, std::memory_order_relaxed);
    vacate(id);
  }

  // Called once by the new member's own process. Returns whether its alive flag can work.
  [[nodiscard]] bool initialize() noexcept {
    occupancy_.set_pid(::getpid());
    return flag_.reset();
  }

  void raise_flag(PeerId id) noexcept { flag_.raise(generation_of(id)); }
  [[nodiscard]] bool try_lower_flag() noexcept { return flag_.try_lower(); }

  [[nodiscard]] const AliveFlag& flag() const noexcept { return flag_; }
  [[nodiscard]] std::uint64_t healthy_reading(PeerId id) const noexcept {
    return flag_.healthy_reading(generation_of(id));
  }

  [[nodiscard]] bool is_flag_raised(PeerId id) const noexcept { return flag_.is_raised(generation_of(id)); }

  // Records that the occupant held its file lock at this time.
  void confirm(Nanos time) noexcept { confirmed_at_.store(time, std::memory_order_relaxed); }
  [[nodiscard]] static Nanos now() noexcept { return read_clock(CLOCK_MONOTONIC_COARSE); }

  // Whether the member may be taken for alive without asking the kernel.
  [[nodiscard]] bool vouches_for(PeerId id) const noexcept {
    // A time from another time namespace may lie in the future.
    const Nanos confirmed_at = confirmed_at_.load(std::memory_order_relaxed);
    const Nanos time = now();
    return is_flag_raised(id) && confirmed_at <= time && confirmed_at > time - kFlagTrustedFor;
  }

 private:
  static constexpr Nanos kFlagTrustedFor = 500 * kMillisecond;

  AliveFlag flag_;
  Occupancy<Platform> occupancy_;
  std::atomic<Nanos> confirmed_at_{0};
  std::atomic<bool> has_left_{false};
};

// Makes a request about the file locks of the member slots from `first` on. A count of zero means all of
// them.
inline int file_lock_request(int file, int command, short& type, std::size_t first,
                             std::size_t count) noexcept {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(first);
  range.l_len = static_cast<off_t>(count);
  const int result = ::fcntl(file, command, &range);
  type = range.l_type;
  return result;
}

// Fails with EAGAIN if another member has the lock.
inline Error lock_member_slot(int file, std::size_t number) noexcept {
  short type = F_WRLCK;
  if (file_lock_request(file, F_OFD_SETLK, type, number, 1) == 0) return {};
  return {errno == EACCES ? EAGAIN : errno, "cannot have a member slot locked"};
}

inline void unlock_member_slot(int file, std::size_t number) noexcept {
  const KeepErrno keep;
  short type = F_UNLCK;
  file_lock_request(file, F_OFD_SETLK, type, number, 1);
}

// Whether it is locked through another description than `file`. If the kernel refuses to say, the answer is
// yes, so that nobody is declared dead by mistake.
inline bool is_member_slot_locked(int file, std::size_t number, std::size_t count = 1) noexcept {
  const KeepErrno keep;
  short type = F_RDLCK;
  return file_lock_request(file, F_OFD_GETLK, type, number, count) != 0 || type != F_UNLCK;
}

inline bool has_living_member(int file) noexcept { return is_member_slot_locked(file, 0, 0); }

}  // namespace latchkey::detail
