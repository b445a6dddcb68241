// What all the unit tests use.
#pragma once

#include <latchkey/latchkey.hpp>

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <vector>

#include "shims.hpp"
#include "support/channel.hpp"
#include "support/child.hpp"
#include "support/flag.hpp"
#include "support/membarrier.hpp"
#include "support/pipe.hpp"
#include "support/seccomp.hpp"
#include "support/stepping.hpp"
#include "support/threads.hpp"

namespace latchkey::test {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using std::chrono::system_clock;

// A timeout that no test reaches: the watchdog comes first.
inline constexpr std::chrono::hours kAges{1};

using Flag = BasicFlag<Platform>;

inline bool always() { return true; }
inline bool never() { return false; }

// A T in zeroed pages of its own, with no constructor run. Once they are unmapped, any access crashes.
template <class T>
auto map_zeroed(int sharing = MAP_PRIVATE) {
  void* pages = ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  return std::unique_ptr<T, void (*)(T*)>(static_cast<T*>(pages),
                                          [](T* object) { ::munmap(object, sizeof(T)); });
}

template <class Error>
testing::AssertionResult throws(std::string_view words, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const bool found = std::string_view(error.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(found) << "it threw: " << error.what();
  }
  return testing::AssertionFailure() << "it threw nothing";
}

inline testing::AssertionResult is_misuse(std::string_view words, const std::function<void()>& action) {
  return throws<std::logic_error>(words, action);
}

// Whether the action throws a std::system_error with these words and this code.
inline testing::AssertionResult is_refused(std::string_view words, int code,
                                           const std::function<void()>& action) {
  return throws<std::system_error>(words, [&] {
    try {
      action();
    } catch (const std::system_error& error) {
      EXPECT_EQ(error.code().value(), code);
      throw;
    }
  });
}

// Runs other tests of this program in a new process, which has not used the library yet.
[[noreturn]] inline void run_afresh(const std::string& filter) {
  ::unsetenv("GTEST_OUTPUT");
  ::execl("/proc/self/exe", "unit", ("--gtest_filter=" + filter).c_str(), "--gtest_brief=1", nullptr);
  throw std::system_error(errno, std::generic_category(), "exec");
}

inline std::size_t slots_in_use() {
  const auto& table = detail::this_process().table;
  std::size_t count = 0;
  for (detail::SlotIndex index = 0; index < table.extent(); ++index) {
    count += table.slot(index).owner.load(std::memory_order_relaxed) != 0 ? 1 : 0;
  }
  return count;
}

// Enough notifies for any object to drop its fence.
inline constexpr std::uint64_t kManyNotifies = Platform::kIdleNotifies + 1;

inline void unfence(ConditionVariable& cv) {
  for (std::uint64_t i = 0; i < kManyNotifies; ++i) cv.notify_all();
}

using Tags = std::vector<std::uint64_t>;

inline Tags tags_of(const Events& events) {
  Tags tags;
  for (const Event& event : events) tags.push_back(event.tag);
  std::ranges::sort(tags);
  return tags;
}

// Whether a sleeper is left alone while the action runs. A wake makes it runnable before the waker returns.
inline bool sleeps_through(const Thread& sleeper, const std::function<void()>& action) {
  if (!sleeper.falls_asleep()) return false;
  const long before = times_blocked(sleeper.id());
  action();
  return sleeper.falls_asleep() && times_blocked(sleeper.id()) == before;
}

class EveryWay : public testing::TestWithParam<Way> {
 protected:
  std::unique_ptr<Channel> channel = make_channel(GetParam());
};
class EveryLockFreeWay : public EveryWay {};

}  // namespace latchkey::test
