// One job done in each of the library's ways, so that a test of a common promise is written once.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <ostream>
#include <variant>

namespace latchkey::test {

// A clock that the kernel does not know. It runs at half speed.
struct SlowClock {
  using duration = std::chrono::nanoseconds;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<SlowClock>;
  static constexpr bool is_steady = true;
  static time_point now() { return time_point(std::chrono::steady_clock::now().time_since_epoch() / 2); }
};

using Timeout = std::variant<std::chrono::nanoseconds, std::chrono::hours, std::chrono::duration<double>,
                             std::chrono::steady_clock::time_point, std::chrono::system_clock::time_point,
                             std::chrono::sys_days, SlowClock::time_point>;

// A counter with one publisher and one follower at a time.
class Channel {
 public:
  virtual ~Channel() = default;
  virtual void publish(std::uint64_t value) = 0;
  virtual void await(std::uint64_t value) = 0;
  virtual bool await_within(const Timeout& timeout, std::uint64_t value) = 0;
};

enum class Way : std::uint8_t {
  latch,
  notify_one,
  notify_all,
  advance,
  advance_exclusive,
  set_on_futex,  // A WaitSet with a Watermark.
  set_in_epoll,  // A WaitSet with a ConditionVariable and an idle descriptor.
  wait_any,
  with_mutex,
};

inline constexpr std::array kLockFreeWays{Way::latch,        Way::notify_one,        Way::notify_all,
                                          Way::advance,      Way::advance_exclusive, Way::set_on_futex,
                                          Way::set_in_epoll, Way::wait_any};
inline constexpr std::array kWays{Way::latch,        Way::notify_one,        Way::notify_all,
                                  Way::advance,      Way::advance_exclusive, Way::set_on_futex,
                                  Way::set_in_epoll, Way::wait_any,          Way::with_mutex};

std::unique_ptr<Channel> make_channel(Way way);
std::ostream& operator<<(std::ostream& out, Way way);

// Passes a turn between this thread and another, and plain data with it. Returns whether the data arrived.
bool hand_back_and_forth(Way way, std::uint64_t rounds);

}  // namespace latchkey::test
