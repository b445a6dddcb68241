// Spinning, and pacing the attempts to take a lock whose holder wakes nobody.
#pragma once

#include <latchkey/detail/os/deadline.hpp>
#include <latchkey/detail/os/errors.hpp>

namespace latchkey::detail {

// Tells the processor, so many times, that this is a spin loop.
inline void relax(unsigned times = 1) noexcept {
  for (; times > 0; --times) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("isb" ::: "memory");  // `yield` does nothing on most cores.
#endif
  }
}

// Longer and longer spins, then longer and longer sleeps. It never yields, since a busy neighbour would then
// keep the core for a whole time slice.
class Backoff {
 public:
  void pause(Nanos at_most = kForever) noexcept {
    if (!sleeping()) {
      relax(spins_);
      spins_ *= 2;
      return;
    }
    const KeepErrno keep;
    const timespec length = to_timespec(std::min(sleep_, at_most));
    ::syscall(SYS_nanosleep, &length, nullptr);
    if (sleep_ < kLongestSleep) sleep_ += sleep_ / 2;
  }

  // Whether the holder has taken so long that it is probably not running.
  [[nodiscard]] bool sleeping() const noexcept { return spins_ > kLongestSpin; }

 private:
  static constexpr unsigned kLongestSpin = 256;
  static constexpr Nanos kLongestSleep = 2 * kMillisecond;

  unsigned spins_ = 4;
  Nanos sleep_ = 50 * kMicrosecond;
};

}  // namespace latchkey::detail
