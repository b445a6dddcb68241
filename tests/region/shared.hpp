// What the tests put in a Region.
#pragma once

#include <latchkey/latchkey.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace latchkey::test {

// The ways to tell another process that a count has grown.
enum class Method : std::uint8_t { notify_one, notify_all, watermark, latch };
inline constexpr std::array kMethods{Method::notify_one, Method::notify_all, Method::watermark,
                                     Method::latch};

struct Mailbox {
  [[nodiscard]] bool has(std::uint64_t n) const { return count.load(std::memory_order_acquire) >= n; }

  void send(Method method) {
    const std::uint64_t n = count.fetch_add(1, std::memory_order_release) + 1;
    switch (method) {
      case Method::notify_one:
        return cv.notify_one();
      case Method::notify_all:
        return cv.notify_all();
      case Method::watermark:
        return mark.advance(n);
      case Method::latch:
        return latch.set();
    }
  }

  void await(Method method, std::uint64_t n) {
    if (method == Method::watermark) {
      std::ignore = mark.wait(n);
    } else if (method == Method::latch) {
      for (latch.reset(); !has(n); latch.reset()) latch.wait();
    } else {
      cv.wait([&] { return has(n); });
    }
  }

  Source add_to(WaitSet& set, Method method, std::uint64_t n, std::uint64_t tag = 0) {
    if (method == Method::watermark) return set.add(mark.at_least(n), tag);
    if (method != Method::latch) return set.add(cv.when([this, n] { return has(n); }), tag);
    latch.reset();
    if (has(n)) latch.set();
    return set.add(latch, tag);
  }

  std::atomic<std::uint64_t> count{0};
  ConditionVariable cv;
  Watermark mark;
  Latch latch;
};

struct Shared {
  Mailbox ping;
  Mailbox pong;
  SpinLock spin;
  int plain = 0;
  std::atomic<PeerId> peer{};
  std::atomic<std::uintptr_t> address{0};
};

using SharedRegion = Region<Shared>;

}  // namespace latchkey::test
