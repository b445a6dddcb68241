// The seam between the algorithms and the machine.
//
// Each type of the library is an alias of a template over this struct: Latch is BasicLatch<Platform>. The
// model checker passes a struct of its own, and so runs the very code that ships. Programs need this
// header only to have their own algorithms checked in the same way.
#pragma once

#include <latchkey/detail/os/backoff.hpp>
#include <latchkey/detail/os/deadline.hpp>
#include <latchkey/detail/os/descriptor.hpp>
#include <latchkey/detail/os/errors.hpp>
#include <latchkey/detail/os/sanitizer.hpp>
#include <latchkey/detail/wait/adaptive_spin.hpp>

#include <linux/futex.h>
#include <linux/membarrier.h>

#include <atomic>
#include <cstdint>
#include <stop_token>

namespace latchkey {

namespace detail {
class Poller;
}

struct Platform {
  template <class T>
  using Atomic = std::atomic<T>;
  // Data that is not atomic, since a lock or a release orders every access.
  template <class T>
  using Plain = T;

  using StopToken = std::stop_token;
  template <class Function>
  using StopCallback = std::stop_callback<Function>;

  using Backoff = detail::Backoff;
  using Patience = detail::Patience;
  using Poller = detail::Poller;

  // More notify_one calls than this, owed at once, become a notify_all.
  static constexpr unsigned kMostOwed = 63;
  // A queue goes cold after this many notifies with no new waiter.
  static constexpr unsigned kIdleNotifies = 1000;
  // A notify lists this many sleepers on its stack, and searches the table for the rest.
  static constexpr unsigned kWakeBatch = 128;

  static detail::Nanos now(clockid_t clock) noexcept { return detail::read_clock(clock); }

  static void fence([[maybe_unused]] std::memory_order order) noexcept {
#if !defined(LATCHKEY_THREAD_SANITIZER)
    std::atomic_thread_fence(order);
#elif defined(__x86_64__)  // ThreadSanitizer ignores fences, and GCC warns about that.
    asm volatile("mfence" ::: "memory");
#else
    asm volatile("dmb ish" ::: "memory");
#endif
  }

  // Costs nothing, yet acts as a full fence towards a thread that calls heavy_fence().
  // Outside the model, which has a platform of its own and removes each call of this instead.
  static void light_fence() noexcept { std::atomic_signal_fence(std::memory_order_seq_cst); }

  // Makes every running thread of this process execute a full fence. Partner: light_fence().
  // Returns false if the system refuses.
  static bool heavy_fence() noexcept {
    const detail::KeepErrno keep;
    const auto barrier = [] {
      return ::syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
    };
    return barrier() || (errno == EPERM && prepare_heavy_fence() && barrier());
  }

  // Takes milliseconds once a process has threads, so it is best done early.
  static bool prepare_heavy_fence() noexcept {
    const detail::KeepErrno keep;
    return ::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
  }

  // Sleeps while `word` holds `expected`. May return early.
  static void futex_wait(Atomic<std::uint32_t>& word, std::uint32_t expected, detail::Deadline deadline,
                         bool shared) {
    const int operation = FUTEX_WAIT_BITSET | (shared ? 0 : FUTEX_PRIVATE_FLAG) |
                          (deadline.clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
    const timespec at = detail::to_timespec(deadline.at);
#ifdef LATCHKEY_THREAD_SANITIZER
    // It puts off a signal's handler until this call returns, which under SA_RESTART only a timed one does.
    const timespec* timeout = &at;
#else
    const timespec* timeout = deadline.never() ? nullptr : &at;
#endif
    if (::syscall(SYS_futex, &word, operation, expected, timeout, nullptr, FUTEX_BITSET_MATCH_ANY) == 0)
      return;
    if (errno != EAGAIN && errno != EINTR && errno != ETIMEDOUT) detail::refuse(errno, "futex wait");
  }

  // Returns false if the system refuses.
  static bool futex_wake(Atomic<std::uint32_t>& word, bool shared) noexcept {
    const detail::KeepErrno keep;
    return ::syscall(SYS_futex, &word, FUTEX_WAKE | (shared ? 0 : FUTEX_PRIVATE_FLAG), 1) >= 0;
  }

  // Makes an eventfd or a FIFO readable. Returns false if the system refuses.
  static bool ring(int fd) noexcept {
    const detail::KeepErrno keep;
    const std::uint64_t one = 1;
    return ::syscall(SYS_write, fd, &one, sizeof one) >= 0 || errno == EAGAIN;  // A full one is readable.
  }

  // Whether a page that has been written to is shared with other processes. False where /proc cannot say.
  static bool is_shared_memory(const void* address) noexcept {
    constexpr int kFileOrSharedBit = 61;
    const detail::KeepErrno keep;
    const auto pages = detail::Descriptor::open(AT_FDCWD, "/proc/self/pagemap", O_RDONLY);
    const auto page = reinterpret_cast<std::uintptr_t>(address) / static_cast<unsigned>(::getpagesize());
    std::uint64_t flags = 0;
    ::syscall(SYS_pread64, pages.get(), &flags, sizeof flags, page * sizeof flags);
    return (flags >> kFileOrSharedBit & 1) != 0;
  }
};

}  // namespace latchkey
