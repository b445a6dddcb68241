// A Seat is a member's row in a Region. Three things tell whether its member lives:
//
//   the pulse      says "alive" with one load, but cannot say "dead". See pulse.hpp.
//   the seat lock  an open-file-description lock on one byte of the file. It lasts exactly as long as the
//                  process, in any PID namespace, and costs a system call to test.
//   the lifeline   a FIFO that the member holds open, whose hang-up wakes an epoll.
//
// Whoever finds a member dead records that here, so a death that has been seen once is seen by all for good.
#pragma once

#include <latchkey/detail/region/occupancy.hpp>
#include <latchkey/detail/region/pulse.hpp>

namespace latchkey::detail {

class alignas(64) Seat {
 public:
  [[nodiscard]] PeerId occupant() const noexcept { return occupancy_.occupant(); }
  [[nodiscard]] const Occupancy<Platform>& occupancy() const noexcept { return occupancy_; }

  // The caller holds the seat lock.
  void occupy(PeerId id) noexcept { occupancy_.occupy(id); }

  void vacate(PeerId id) noexcept {
    pulse_.disown(generation_of(id));
    occupancy_.vacate(id);
  }

  // Called once by the new member's own process. Returns whether it can have a pulse.
  [[nodiscard]] bool settle_in() noexcept {
    occupancy_.set_pid(::getpid());
    return pulse_.reset();
  }

  void start_pulse(PeerId id) noexcept { pulse_.start(generation_of(id)); }
  [[nodiscard]] bool try_stop_pulse() noexcept { return pulse_.try_stop(); }

  [[nodiscard]] const Pulse& pulse() const noexcept { return pulse_; }
  [[nodiscard]] std::uint64_t healthy_reading(PeerId id) const noexcept {
    return pulse_.healthy_reading(generation_of(id));
  }

  [[nodiscard]] bool has_pulse(PeerId id) const noexcept { return pulse_.beats(generation_of(id)); }
  [[nodiscard]] bool has_pulse(MemberId member) const noexcept {
    return pulse_.beats(member >> kSeatBits, (1U << (kMemberIdBits - kSeatBits)) - 1);
  }

 private:
  Pulse pulse_;
  Occupancy<Platform> occupancy_;
};

// Makes a request about the seat locks from `first` on. A count of zero means all of them.
inline int seat_lock_request(int file, int command, short& type, std::size_t first,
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

// Returns false if another has it.
inline bool try_lock_seat(int file, std::size_t number) {
  short type = F_WRLCK;
  if (seat_lock_request(file, F_OFD_SETLK, type, number, 1) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) refuse(errno, "cannot lock a seat in the region's file");
  return false;
}

inline void unlock_seat(int file, std::size_t number) noexcept {
  const KeepErrno keep;
  short type = F_UNLCK;
  seat_lock_request(file, F_OFD_SETLK, type, number, 1);
}

// Whether it is locked through another description than `file`. Nobody is declared dead on a refusal.
inline bool is_seat_locked(int file, std::size_t number, std::size_t count = 1) noexcept {
  const KeepErrno keep;
  short type = F_RDLCK;
  return seat_lock_request(file, F_OFD_GETLK, type, number, count) != 0 || type != F_UNLCK;
}

inline bool is_any_seat_locked(int file) noexcept { return is_seat_locked(file, 0, 0); }

}  // namespace latchkey::detail
