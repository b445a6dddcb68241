#pragma once

#include <latchkey/detail/os/deadline.hpp>
#include <latchkey/detail/os/errors.hpp>

namespace latchkey::detail {

// Tells the processor that this is a spin loop.
inline void relax() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb" ::: "memory");  // `yield` does nothing on most cores.
#endif
}

// May return early.
inline void sleep_briefly(Nanos time) noexcept {
  const KeepErrno keep;
  const timespec length = to_timespec(time);
  ::syscall(SYS_nanosleep, &length, nullptr);
}

// Paces the attempts to take a lock whose holder wakes nobody: longer and longer spins, then longer and
// longer naps. It never yields, since a busy neighbour would then keep the core for a whole time slice.
class Backoff {
 public:
  void pause(Nanos at_most = kForever) noexcept {
    if (!napping()) {
      for (unsigned i = 0; i < spins_; ++i) relax();
      spins_ *= 2;
      return;
    }
    sleep_briefly(nap_ < at_most ? nap_ : at_most);
    if (nap_ < kLongestNap) nap_ += nap_ / 2;
  }

  // Whether the holder has taken so long that it is probably not running.
  [[nodiscard]] bool napping() const noexcept { return spins_ > kLongestSpin; }

 private:
  static constexpr unsigned kLongestSpin = 256;
  static constexpr Nanos kLongestNap = 2 * kMillisecond;

  unsigned spins_ = 4;
  Nanos nap_ = 50 * kMicrosecond;
};

}  // namespace latchkey::detail
