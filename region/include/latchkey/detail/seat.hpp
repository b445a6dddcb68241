// A Seat is a member's row in a Region. Three things tell whether its member lives:
//
//   the pulse      says "alive" with one load, but cannot say "dead". See pulse.hpp.
//   the seat lock  an open-file-description lock on one byte of the file. It lasts exactly as long as the
//                  process, in any PID namespace, and costs a system call to test.
//   the lifeline   a FIFO that the member holds open, whose hang-up wakes an epoll.
//
// Whoever finds a member dead records that here, so a death that has been seen once is seen by all for good.
#pragma once

#include <latchkey/detail/pulse.hpp>
#include <latchkey/detail/table.hpp>
#include <latchkey/peer_id.hpp>

namespace latchkey::detail {

// A PeerId is a generation and a seat number. A MemberId is its low bits.
inline constexpr unsigned kSeatBits = 12;
inline constexpr std::size_t kMostMembers = 1 << kSeatBits;

constexpr std::uint64_t bits_of(PeerId id) noexcept { return static_cast<std::uint64_t>(id); }
constexpr std::size_t seat_of(PeerId id) noexcept { return bits_of(id) % kMostMembers; }
constexpr MemberId member_of(PeerId id) noexcept { return bits_of(id) % (1U << kMemberIdBits); }

class alignas(64) Seat {
 public:
  // The member, until it leaves or is found dead.
  [[nodiscard]] PeerId occupant() const noexcept {
    const std::uint64_t state = state_.load(std::memory_order_seq_cst);
    return (state & kOccupied) != 0 ? PeerId{state & ~kOccupied} : PeerId{};
  }

  // The last member to have it, dead or alive.
  [[nodiscard]] PeerId last() const noexcept {
    return PeerId{state_.load(std::memory_order_relaxed) & ~kOccupied};
  }

  // The PID of `member`, dead or alive, unless the seat has been taken again.
  [[nodiscard]] pid_t pid_of(MemberId member) const noexcept {
    const pid_t seen = pid_.load(std::memory_order_acquire);
    return member_of(last()) == member ? seen : 0;
  }

  // The id of its next member. A Region's seats all start from `first_generation`, which is random.
  [[nodiscard]] PeerId next(std::size_t number, std::uint64_t first_generation) const noexcept {
    const std::uint64_t generation = last() != PeerId{} ? generation_of(last()) : first_generation;
    const std::uint64_t id = ((generation + 1) << kSeatBits | number) & ~kOccupied;
    // To a SpinLock, the lowest member numbers mean something else.
    return PeerId{member_of(PeerId{id}) < kMostMembers ? id + kMostMembers : id};
  }

  // The caller holds the seat lock.
  void occupy(PeerId id) noexcept {
    pid_.store(0, std::memory_order_relaxed);
    state_.store(bits_of(id) | kOccupied, std::memory_order_seq_cst);
  }

  void vacate(PeerId id) noexcept {
    pulse_.disown(generation_of(id));
    std::uint64_t occupied = bits_of(id) | kOccupied;
    state_.compare_exchange_strong(occupied, bits_of(id), std::memory_order_seq_cst);
  }

  // Called once by the new member's own process. Returns whether it can have a pulse.
  [[nodiscard]] bool settle_in() noexcept {
    pid_.store(::getpid(), std::memory_order_release);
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
  static constexpr std::uint64_t kOccupied = std::uint64_t{1} << 63;

  static constexpr std::uint64_t generation_of(PeerId id) noexcept { return bits_of(id) >> kSeatBits; }

  Pulse pulse_;
  std::atomic<std::uint64_t> state_{0};  // The last PeerId given out here, and kOccupied.
  std::atomic<pid_t> pid_{0};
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
