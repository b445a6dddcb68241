// Concurrency Kit's event count as a Channel: one producer, and its default spinning.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

extern "C" {
#include <ck_ec.h>
}

namespace bench {

// The user supplies the system calls. kScope is FUTEX_PRIVATE_FLAG, or zero between processes.
template <int kScope>
class CkEventCount {
 public:
  void publish(std::uint64_t next) {
    ck_ec32_add(&count_, &kMode, static_cast<std::uint32_t>(next - published_));
    published_ = next;
  }
  std::uint64_t await(std::uint64_t target) {
    for (;;) {
      const std::uint32_t seen = ck_ec32_value(&count_);
      if (seen >= target) return seen;
      ck_ec32_wait(&count_, &kMode, seen, nullptr);
    }
  }

 private:
  static constexpr ck_ec_ops kOps = [] {
    ck_ec_ops ops{};
    ops.gettime = [](const ck_ec_ops*, timespec* now) { return clock_gettime(CLOCK_MONOTONIC, now); };
    ops.wait32 = [](const ck_ec_wait_state*, const std::uint32_t* word, std::uint32_t expected,
                    const timespec* at) {
      syscall(SYS_futex, word, FUTEX_WAIT_BITSET | kScope, expected, at, nullptr, FUTEX_BITSET_MATCH_ANY);
    };
    ops.wake32 = [](const ck_ec_ops*, const std::uint32_t* word) {
      syscall(SYS_futex, word, FUTEX_WAKE | kScope, INT32_MAX);
    };
    return ops;
  }();
  static constexpr ck_ec_mode kMode{.ops = &kOps, .single_producer = true};

  ck_ec32 count_{};
  alignas(128) std::uint64_t published_ = 0;
};

}  // namespace bench
