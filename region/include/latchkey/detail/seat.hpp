// A Seat is a member's row in a Region. Three things tell whether its member lives:
//
//   the pulse      a robust mutex that one of its threads holds. The kernel clears the holder from its word
//                  when that thread dies, so one load can say "alive". It cannot say "dead": the thread may
//                  have exited alone.
//   the seat lock  an open-file-description lock on one byte of the file. It lasts exactly as long as the
//                  process, in any PID namespace, and costs a system call to test.
//   the lifeline   a FIFO that the member holds open, whose hang-up wakes an epoll.
//
// Whoever finds a member dead records that here, so a death that has been seen once is seen by all for good.
#pragma once

#include <latchkey/detail/table.hpp>
#include <latchkey/peer_id.hpp>

#include <pthread.h>

#ifndef __GLIBC__
#error "latchkey's Region needs glibc; the headers for threads do not"
#endif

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

  // The PID of `member`, dead or alive, unless the seat has been taken again.
  [[nodiscard]] pid_t pid_of(MemberId member) const noexcept {
    const pid_t seen = pid_.load(std::memory_order_acquire);
    return member_of(PeerId{state_.load(std::memory_order_relaxed)}) == member ? seen : 0;
  }

  // The caller holds the seat lock. A Region's seats all start from `first_generation`, which is random.
  PeerId occupy(std::size_t number, std::uint64_t first_generation) noexcept {
    const std::uint64_t last = (state_.load(std::memory_order_relaxed) & ~kOccupied) >> kSeatBits;
    std::uint64_t id = ((last != 0 ? last : first_generation) + 1) << kSeatBits | number;
    // To a SpinLock, the lowest member numbers mean something else.
    if (member_of(PeerId{id}) < kMostMembers) id += kMostMembers;
    pid_.store(0, std::memory_order_relaxed);
    state_.store(id | kOccupied, std::memory_order_seq_cst);
    return PeerId{id};
  }

  // Returns whether this call was the one that did it.
  bool vacate(PeerId id) noexcept {
    std::uint32_t own_stamp = stamp_of(id);
    stamp().compare_exchange_strong(own_stamp, 0, std::memory_order_relaxed);
    std::uint64_t occupied = bits_of(id) | kOccupied;
    return state_.compare_exchange_strong(occupied, bits_of(id), std::memory_order_seq_cst);
  }

  // Called once by the new member's own process.
  void settle_in() noexcept {
    pid_.store(::getpid(), std::memory_order_release);
    pthread_mutexattr_t attributes;
    ::pthread_mutexattr_init(&attributes);
    ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    // Where the kernel has no robust futexes this fails, and the member goes without a pulse.
    has_pulse_ = ::pthread_mutex_init(&pulse_, &attributes) == 0;
    ::pthread_mutexattr_destroy(&attributes);
  }

  // The calling thread must call stop_pulse() before the Region is unmapped: its robust list points here.
  bool start_pulse(PeerId id) noexcept {
    if (!has_pulse_ || ::pthread_mutex_trylock(&pulse_) != 0) return false;
    stamp().store(stamp_of(id), std::memory_order_relaxed);
    return true;
  }

  void stop_pulse() noexcept { ::pthread_mutex_unlock(&pulse_); }

  // One load. True proves that the member lives; false proves nothing.
  [[nodiscard]] bool has_pulse(PeerId id) const noexcept {
    const std::uint64_t seen = read_pulse();
    return seen >> 32 == stamp_of(id) && (seen & FUTEX_TID_MASK) != 0;
  }

  [[nodiscard]] bool has_pulse(MemberId member) const noexcept {
    const std::uint64_t seen = read_pulse();
    const PeerId low_bits{seen >> 32 << kSeatBits | member % kMostMembers};
    return seen >> 63 != 0 && member_of(low_bits) == member && (seen & FUTEX_TID_MASK) != 0;
  }

 private:
  static constexpr std::uint64_t kOccupied = std::uint64_t{1} << 63;

  // glibc keeps a recursion count beside the mutex's word, and reads it only for a recursive mutex. The
  // member's generation is stamped there, so that one load sees both that the pulse beats and whose it is.
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0 &&
                offsetof(pthread_mutex_t, __data.__count) == 4);
  static_assert(std::endian::native == std::endian::little);

  static constexpr std::uint32_t stamp_of(PeerId id) noexcept {
    return static_cast<std::uint32_t>(bits_of(id) >> kSeatBits) | 1U << 31;
  }

  std::atomic_ref<std::uint32_t> stamp() noexcept { return std::atomic_ref(pulse_.__data.__count); }

  [[nodiscard]] std::uint64_t read_pulse() const noexcept {
    using Both [[gnu::may_alias]] = std::uint64_t;
    return __atomic_load_n(reinterpret_cast<const Both*>(&pulse_), __ATOMIC_RELAXED);
  }

  pthread_mutex_t pulse_{};
  std::atomic<std::uint64_t> state_{0};  // The last PeerId given out here, and kOccupied.
  std::atomic<pid_t> pid_{0};
  bool has_pulse_ = false;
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

// Whether it is locked through another description than `file`. Nobody is declared dead on a refusal.
inline bool is_seat_locked(int file, std::size_t number, std::size_t count = 1) noexcept {
  const KeepErrno keep;
  short type = F_RDLCK;
  return seat_lock_request(file, F_OFD_GETLK, type, number, count) != 0 || type != F_UNLCK;
}

inline bool is_any_seat_locked(int file) noexcept { return is_seat_locked(file, 0, 0); }

}  // namespace latchkey::detail
