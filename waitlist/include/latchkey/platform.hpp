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
#include <latchkey/detail/os/stop_token.hpp>

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>

namespace latchkey {

namespace detail {
class Poller;
template <class T>
class SegmentedArray;
template <class Machine>
class AdaptiveSpin;
struct ThisThread;
}  // namespace detail

struct Platform {
  template <class T>
  using Atomic = std::atomic<T>;
  // Data that is not atomic, since a lock or a release orders every access.
  template <class T>
  using Plain = T;

  using StopToken = detail::StopToken;
  template <class Function>
  using StopCallback = detail::StopCallback<Function>;

  template <class T>
  using Array = detail::SegmentedArray<T>;
  using Backoff = detail::Backoff;
  using Spin = detail::AdaptiveSpin<detail::ThisThread>;
  using Poller = detail::Poller;

  // More notify_one calls than this, left with a lock's holder at once, become a notify_all.
  static constexpr unsigned kMostPending = 63;
  // An object drops its fence after so many notifies if it has had no waiter, and otherwise after so many
  // with no new one.
  static constexpr int kFirstIdleNotifies = 32;
  static constexpr int kIdleNotifies = 1000;
  // In the tree of a wait on many objects.
  static constexpr unsigned kChildren = 64;
  // A waker leaves so many threads, or more, to a relay.
  static constexpr unsigned kSmallestCrowd = 5;
  // In each table.
  static constexpr unsigned kBuckets = 256;
  static constexpr unsigned kLanes = 10;  // As many as fit in a Bucket's cache line.
  // In each ReaderRecord.
  static constexpr unsigned kReadEntries = 8;
  // A SharedMutex's readers are recorded after at least so many reads with no write.
  static constexpr unsigned kCountedReads = 8;
  // They drop their fence once it has been sampled so often with no write, at one in so many reads.
  static constexpr unsigned kCalmSamples = 4;
  static constexpr unsigned kReadsPerSample = 512;

  // How long running threads may overtake the first in a lock's line.
  static constexpr detail::Nanos overtaking_time() noexcept { return detail::kMillisecond; }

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

  // Whether this thread has the default policy and is not niced. False if the system will not say.
  static bool has_normal_priority() noexcept {
    struct {  // The first version of the kernel's sched_attr, which glibc declares only since 2.41.
      std::uint32_t size, policy;
      std::uint64_t flags;
      std::int32_t nice;
      std::uint32_t priority;
      std::uint64_t runtime, deadline, period;
    } attributes{};
    const detail::KeepErrno keep;
    return ::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
           attributes.policy == SCHED_OTHER && attributes.nice == 0;
  }

  // For a thread of this process. False if the system will not say.
  static bool has_exited(std::uint64_t thread) noexcept {
    const detail::KeepErrno keep;
    return ::syscall(SYS_tgkill, ::getpid(), thread, 0) != 0 && errno == ESRCH;
  }

  // Has the child of every later fork call kForget(), for as long as this module is loaded.
  template <void (*kForget)() noexcept>
  [[gnu::visibility("hidden")]] static void after_each_fork() {
    static constinit std::atomic<bool> registered{false};
    if (registered.load(std::memory_order_relaxed)) return;
    if (const int error = ::pthread_atfork(nullptr, nullptr, kForget))
      detail::refuse(error, "pthread_atfork");
    registered.store(true, std::memory_order_relaxed);
  }

  static void cancellation_point() { ::pthread_testcancel(); }

  // Sleeps while `word` holds `expected`. May return early. If `cancellable`, pthread_cancel unwinds from
  // within the system call, which only a function with nothing to destroy allows.
  [[gnu::noinline]] static void futex_wait(Atomic<std::uint32_t>& word, std::uint32_t expected,
                                           detail::Deadline deadline, bool shared, bool cancellable) {
    const int operation = FUTEX_WAIT_BITSET | (shared ? 0 : FUTEX_PRIVATE_FLAG) |
                          (deadline.clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
    const timespec at = detail::to_timespec(deadline.at);
#ifdef LATCHKEY_THREAD_SANITIZER
    // It puts off a signal's handler until this call returns, which under SA_RESTART only a timed one does.
    const timespec* timeout = &at;
#else
    const timespec* timeout = deadline.never() ? nullptr : &at;
#endif
    int type = PTHREAD_CANCEL_DEFERRED;
    if (cancellable) ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    const long result =
        ::syscall(SYS_futex, &word, operation, expected, timeout, nullptr, FUTEX_BITSET_MATCH_ANY);
    if (cancellable) ::pthread_setcanceltype(type, nullptr);
    if (result != 0 && errno != EAGAIN && errno != EINTR && errno != ETIMEDOUT)
      detail::refuse(errno, "futex wait");
  }

  // Returns how many it woke, or -1 if the system refuses.
  static long futex_wake(Atomic<std::uint32_t>& word, bool shared) noexcept {
    const detail::KeepErrno keep;
    return ::syscall(SYS_futex, &word, FUTEX_WAKE | (shared ? 0 : FUTEX_PRIVATE_FLAG), 1);
  }

  // Makes an eventfd or a FIFO readable. Returns false if the system refuses.
  static bool signal_fd(int fd) noexcept {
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
