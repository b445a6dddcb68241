// A Pulse shows with one load that a member lives. It is a robust mutex that one of the member's threads
// holds: the kernel clears the holder from the mutex's word when that thread dies. It cannot say "dead",
// since the thread may have exited alone.
//
// A thread other than the first takes over the process's id as it calls exec, and the kernel then fails to
// find it in the word. So such a thread holds a second mutex, the witness, whose word names the process.
#pragma once

#include <latchkey/detail/os/errors.hpp>

#include <linux/futex.h>
#include <pthread.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#ifndef __GLIBC__
#error "latchkey's Region needs glibc; the headers for threads do not"
#endif

namespace latchkey::detail {

// A member is known here by its generation: how often its seat has been taken.
class Pulse {
 public:
  // For a new member, once no thread of the last one holds it. Returns false if it cannot work: under an
  // emulator or in a sandbox, glibc's robust mutexes may silently never report a death.
  [[nodiscard]] bool reset() noexcept {
    pthread_mutexattr_t attributes;
    ::pthread_mutexattr_init(&attributes);
    ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    const bool made =
        ::pthread_mutex_init(&beat_, &attributes) == 0 && ::pthread_mutex_init(&witness_, &attributes) == 0;
    ::pthread_mutexattr_destroy(&attributes);
    void* list = nullptr;
    std::size_t size = 0;
    return made && ::syscall(SYS_get_robust_list, 0, &list, &size) == 0 && list != nullptr;
  }

  // Has the calling thread hold it, unless one does already.
  void start(std::uint64_t generation) noexcept {
    if (!take(beat_)) return;
    const bool witnessed = this_thread() != ::getpid();
    if (witnessed) {
      // The kernel left the witness alone when its last holder exited.
      word(witness_).store(FUTEX_OWNER_DIED, std::memory_order_relaxed);
      if (!take(witness_)) return;
      word(witness_).store(::getpid(), std::memory_order_relaxed);
    }
    // Outside the model: the words that it follows are glibc's and the kernel's.
    stamp().store(stamp_of(generation) | (witnessed ? kWitnessed : 0), std::memory_order_release);
  }

  // Returns false if another thread holds it. Until that one stops it or exits, its robust list points here,
  // so the memory must stay mapped and the seat taken.
  [[nodiscard]] bool try_stop() noexcept {
    // Outside the model: it pairs with glibc's unlock, or the kernel's mark.
    const int holder = word(beat_).load(std::memory_order_acquire) & FUTEX_TID_MASK;
    if (holder != this_thread()) return holder == 0;
    if (holder != ::getpid()) {
      word(witness_).store(holder, std::memory_order_relaxed);
      ::pthread_mutex_unlock(&witness_);
    }
    ::pthread_mutex_unlock(&beat_);
    return true;
  }

  // From now on it says nothing of that member, whoever holds it.
  void disown(std::uint64_t generation) noexcept {
    for (std::uint32_t own : {stamp_of(generation), stamp_of(generation) | kWitnessed}) {
      stamp().compare_exchange_strong(own, 0, std::memory_order_relaxed);
    }
  }

  // True proves that the member lives; false proves nothing. Only the generation's bits in `mask` count.
  [[nodiscard]] bool beats(std::uint64_t generation, std::uint32_t mask = UINT32_MAX) const noexcept {
    const std::uint64_t seen = read(beat_);
    if ((seen & FUTEX_TID_MASK) == 0) return false;
    const std::uint64_t differs = (seen >> 32 ^ stamp_of(generation)) & (mask | kStamped | kWitnessed);
    if (differs == 0) [[likely]] {
      return true;
    }
    return differs == kWitnessed && (read(witness_) & FUTEX_TID_MASK) != 0;
  }

  // While reading() stays equal to this, the member lives: a test of one comparison. It is never equal if the
  // pulse does not beat now, or needs its witness.
  [[nodiscard]] std::uint64_t healthy_reading(std::uint64_t generation) const noexcept {
    const std::uint64_t seen = reading();
    return seen >> 32 == stamp_of(generation) && (seen & FUTEX_TID_MASK) != 0 ? seen : kNoReading;
  }
  [[nodiscard]] std::uint64_t reading() const noexcept { return read(beat_); }
  static constexpr std::uint64_t kNoReading = UINT64_MAX;

 private:
  // glibc keeps a recursion count beside the mutex's word, and reads it only for a recursive mutex. The
  // generation is stamped there, so that one load sees both that the pulse beats and whose it is.
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0 &&
                offsetof(pthread_mutex_t, __data.__count) == 4);
  static_assert(std::endian::native == std::endian::little);

  static constexpr std::uint32_t kStamped = 1U << 31;
  static constexpr std::uint32_t kWitnessed = 1U << 30;

  static constexpr std::uint32_t stamp_of(std::uint64_t generation) noexcept {
    return static_cast<std::uint32_t>(generation % kWitnessed) | kStamped;
  }

  static int this_thread() noexcept { return static_cast<int>(::syscall(SYS_gettid)); }

  static bool take(pthread_mutex_t& mutex) noexcept {
    const int result = ::pthread_mutex_trylock(&mutex);
    return result == 0 || (result == EOWNERDEAD && ::pthread_mutex_consistent(&mutex) == 0);
  }

  static std::atomic_ref<int> word(pthread_mutex_t& mutex) noexcept {
    return std::atomic_ref(mutex.__data.__lock);
  }
  std::atomic_ref<std::uint32_t> stamp() noexcept { return std::atomic_ref(beat_.__data.__count); }

  static std::uint64_t read(const pthread_mutex_t& mutex) noexcept {
    using Both [[gnu::may_alias]] = std::uint64_t;
    return __atomic_load_n(reinterpret_cast<const Both*>(&mutex), __ATOMIC_RELAXED);
  }

  pthread_mutex_t beat_{};
  pthread_mutex_t witness_{};
};

}  // namespace latchkey::detail
