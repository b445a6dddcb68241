// An AliveFlag shows with one load that a member lives. It is a robust mutex that one of the member's threads
// holds: the kernel clears the holder from the mutex's word when that thread dies. It cannot say "dead",
// since the thread may have exited alone.
//
// A thread other than the first takes over the process's id as it calls exec, and the kernel then fails to
// find it in the word. So such a thread holds a second mutex, the exec guard, whose word names the process.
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

// A member is known here by its generation, which counts how often its slot has been taken.
class AliveFlag {
 public:
  // Prepares the flag for a new member. Returns false if it cannot work: under an emulator or in a sandbox,
  // glibc's robust mutexes may never report a death.
  [[nodiscard]] bool reset() noexcept {
    pthread_mutexattr_t attributes;
    ::pthread_mutexattr_init(&attributes);
    ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    const bool made = ::pthread_mutex_init(&mutex_, &attributes) == 0 &&
                      ::pthread_mutex_init(&exec_guard_, &attributes) == 0;
    ::pthread_mutexattr_destroy(&attributes);
    void* list = nullptr;
    std::size_t size = 0;
    return made && ::syscall(SYS_get_robust_list, 0, &list, &size) == 0 && list != nullptr;
  }

  // Makes the calling thread the flag's holder, unless it has one.
  void raise(std::uint64_t generation) noexcept {
    if (!take(mutex_)) return;
    const bool guarded = this_thread() != ::getpid();
    if (guarded) {
      // The kernel did not mark the exec guard when its last holder exited.
      word(exec_guard_).store(FUTEX_OWNER_DIED, std::memory_order_relaxed);
      if (!take(exec_guard_)) return;
      word(exec_guard_).store(::getpid(), std::memory_order_relaxed);
    }
    // Outside the model: the words that it follows are glibc's and the kernel's.
    stamp().store(stamp_of(generation) | (guarded ? kGuarded : 0), std::memory_order_release);
  }

  // Returns false if another thread holds it. Until that thread lowers it or exits, its robust list points
  // here, so the memory must stay mapped and the slot taken.
  [[nodiscard]] bool try_lower() noexcept {
    // Outside the model: it pairs with glibc's unlock, or the kernel's mark.
    const int holder = word(mutex_).load(std::memory_order_acquire) & FUTEX_TID_MASK;
    if (holder != this_thread()) return holder == 0;
    if (holder != ::getpid()) {
      word(exec_guard_).store(holder, std::memory_order_relaxed);
      ::pthread_mutex_unlock(&exec_guard_);
    }
    ::pthread_mutex_unlock(&mutex_);
    return true;
  }

  // From now on the flag does not vouch for this member, even if a thread still holds it.
  void revoke(std::uint64_t generation) noexcept {
    for (std::uint32_t own : {stamp_of(generation), stamp_of(generation) | kGuarded}) {
      stamp().compare_exchange_strong(own, 0, std::memory_order_relaxed);
    }
  }

  // False proves nothing: the holder may have exited alone.
  [[nodiscard]] bool is_raised(std::uint64_t generation) const noexcept {
    const std::uint64_t seen = read(mutex_);
    if ((seen & FUTEX_TID_MASK) == 0) return false;
    const std::uint64_t differs = seen >> 32 ^ stamp_of(generation);
    if (differs == 0) [[likely]] {
      return true;
    }
    return differs == kGuarded && (read(exec_guard_) & FUTEX_TID_MASK) != 0;
  }

  // While reading() stays equal to this, the flag is raised: a test of one comparison. It is never equal if
  // the flag is not raised now, or needs its exec guard.
  [[nodiscard]] std::uint64_t healthy_reading(std::uint64_t generation) const noexcept {
    const std::uint64_t seen = reading();
    return seen >> 32 == stamp_of(generation) && (seen & FUTEX_TID_MASK) != 0 ? seen : kNoReading;
  }
  [[nodiscard]] std::uint64_t reading() const noexcept { return read(mutex_); }
  static constexpr std::uint64_t kNoReading = UINT64_MAX;

 private:
  // glibc keeps a recursion count beside the mutex's word, and reads it only for a recursive mutex. The
  // generation is stamped there, so that one load sees both that the flag is raised and whose it is.
  static_assert(offsetof(pthread_mutex_t, __data.__lock) == 0 &&
                offsetof(pthread_mutex_t, __data.__count) == 4);
  static_assert(std::endian::native == std::endian::little);

  static constexpr std::uint32_t kStamped = 1U << 31;
  static constexpr std::uint32_t kGuarded = 1U << 30;

  static constexpr std::uint32_t stamp_of(std::uint64_t generation) noexcept {
    return static_cast<std::uint32_t>(generation % kGuarded) | kStamped;
  }

  static int this_thread() noexcept { return static_cast<int>(::syscall(SYS_gettid)); }

  static bool take(pthread_mutex_t& mutex) noexcept {
    const int result = ::pthread_mutex_trylock(&mutex);
    return result == 0 || (result == EOWNERDEAD && ::pthread_mutex_consistent(&mutex) == 0);
  }

  static std::atomic_ref<int> word(pthread_mutex_t& mutex) noexcept {
    return std::atomic_ref(mutex.__data.__lock);
  }
  std::atomic_ref<std::uint32_t> stamp() noexcept { return std::atomic_ref(mutex_.__data.__count); }

  static std::uint64_t read(const pthread_mutex_t& mutex) noexcept {
    using Both [[gnu::may_alias]] = std::uint64_t;
    return __atomic_load_n(reinterpret_cast<const Both*>(&mutex), __ATOMIC_RELAXED);
  }

  pthread_mutex_t mutex_{};
  pthread_mutex_t exec_guard_{};
};

}  // namespace latchkey::detail
