// folly's coroutine Baton and Mutex, built only where folly is installed.
//
// Awaited bare, they resume a waiter inside the call that wakes it. In a folly::coro::Task they go through
// its executor, as a Reactor's waits go through its loop.
#if __has_include(<folly/coro/Baton.h>)
#include <folly/coro/Baton.h>
#include <folly/coro/CurrentExecutor.h>
#include <folly/coro/Mutex.h>
#include <folly/coro/Task.h>
#include <folly/executors/ManualExecutor.h>

#include "coroutine_workloads.hpp"

namespace bench::coroutines_folly {
namespace {

using folly::coro::Baton;
using FollyTask = folly::coro::Task<void>;

// Starts coroutines of either kind, and runs them to their ends.
class Runner {
 public:
  void add(Task task) { bare_.push_back(std::move(task)); }
  void add(FollyTask task) {
    co_withExecutor(&executor_, std::move(task)).start([](auto&&) {});
  }
  void run() { executor_.drain(); }

 private:
  folly::ManualExecutor executor_;
  std::vector<Task> bare_;
};

template <class Coroutine>
void fan_out(benchmark::State& state, int followers) {
  std::array<Baton, 2> go;
  Baton done;
  int left = 0;
  bool going = true;
  const auto follow = [&]() -> Coroutine {
    for (std::uint64_t n = 1; going; ++n) {
      co_await go[n % 2];
      if (--left == 0) done.post();
    }
  };
  const auto lead = [&]() -> Coroutine {
    for (Rounds rounds(state); going;) {
      going = rounds.another();
      left = followers;
      go[(rounds.count() + 1) % 2].reset();
      go[rounds.count() % 2].post();
      co_await done;
      done.reset();
    }
  };
  Runner runner;
  for (int i = 0; i < followers; ++i) runner.add(follow());
  runner.add(lead());
  runner.run();
}

void contend(benchmark::State& state, int coroutines) {
  folly::coro::Mutex mutex;
  Rounds rounds(state);
  bool going = true;
  const auto work = [&]() -> FollyTask {
    while (going) {
      const auto guard = co_await mutex.co_scoped_lock();
      if (coroutines > 1) co_await folly::coro::co_reschedule_on_current_executor;
      going = going && rounds.another();
    }
  };
  Runner runner;
  for (int i = 0; i < coroutines; ++i) runner.add(work());
  runner.run();
}

[[maybe_unused]] const bool kFollyCoroutinesRegistered = [] {
  add("co_round_trip", "folly Baton", [](auto& state) { fan_out<FollyTask>(state, 1); });
  add("co_round_trip", "folly Baton inline", [](auto& state) { fan_out<Task>(state, 1); });
  add("co_fan_out", "folly Baton", [](auto& state) { fan_out<FollyTask>(state, kFanOut); });
  add("co_fan_out", "folly Baton inline", [](auto& state) { fan_out<Task>(state, kFanOut); });
  add("co_lock_1", "folly Mutex", [](auto& state) { contend(state, 1); });
  add("co_lock_100", "folly Mutex", [](auto& state) { contend(state, kContenders); });
  return true;
}();

}  // namespace
}  // namespace bench::coroutines_folly
#endif
