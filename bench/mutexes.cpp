// Mutex and SharedMutex beside their peers, between threads and between processes.
#include <oneapi/tbb/mutex.h>
#include <oneapi/tbb/rw_mutex.h>
#include <sys/wait.h>

#include <latchkey/region.hpp>
#include <shared_mutex>

#include "mutex_workloads.hpp"
#include "peer_locks.hpp"

namespace bench {
namespace {

template <class Lock>
struct InRegion {
  Guarded<Lock> guarded;
  alignas(128) std::atomic<int> arrived{0};
  std::atomic<std::uint64_t> turns{0};
  std::array<double, 4> worst{};
};

template <class Lock>
void add_region_shape(const std::string& workload, const std::string& name, LockShape shape) {
  add(workload, name, [shape](auto& state) {
    const auto region = latchkey::Region<InRegion<Lock>>::anonymous();
    use_locks<Lock>(state, {&region->guarded, 1}, shape);
  });
}

// Returns once each child has run work(index) and exited. The parent runs meanwhile(children).
void in_children(std::size_t count, auto work, auto meanwhile) {
  std::vector<pid_t> children;
  while (children.size() < count) {
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child == 0) work(children.size()), _exit(0);
    children.push_back(child);
  }
  meanwhile(children);
  for (const pid_t child : children) waitpid(child, nullptr, 0);
}

// Four processes each hold the lock for 2 ms, and take it again at once.
template <class Lock>
void take_long_turns(benchmark::State& state) {
  const auto region = latchkey::Region<InRegion<Lock>>::anonymous();
  const double end = now_ns() + 400e6;
  const auto take_turns = [&](std::size_t index) {
    for (double asked = now_ns(); asked < end; asked = now_ns()) {
      const std::scoped_lock held(region->guarded.lock);
      const double taken = now_ns();
      region->worst[index] = std::max(region->worst[index], taken - asked);
      while (now_ns() < taken + 2e6) {
      }
    }
  };
  in_children(region->worst.size(), take_turns, [](auto&) {});
  state.counters["ns"] = std::ranges::max(region->worst);
}

// The CPU that a thousand processes use each second, while they wait for a lock that stays held.
template <class Lock>
void wait_in_a_crowd(benchmark::State& state) {
  constexpr int kCrowd = 1000;
  const auto region = latchkey::Region<InRegion<Lock>>::anonymous();
  const auto wait = [&](std::size_t) {
    region->arrived.fetch_add(1, std::memory_order_relaxed);
    const std::scoped_lock held(region->guarded.lock);
  };
  region->guarded.lock.lock();
  in_children(kCrowd, wait, [&](const std::vector<pid_t>& children) {
    const auto cpu = [&children] {
      double sum = 0;
      for (clockid_t clock{}; const pid_t child : children)
        clock_getcpuclockid(child, &clock), sum += now_ns(clock);
      return sum;
    };
    while (region->arrived.load(std::memory_order_relaxed) < kCrowd) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(50ms);
    const double before = cpu();
    std::this_thread::sleep_for(3s);
    state.counters["ns"] = (cpu() - before) / 3;
    region->guarded.lock.unlock();
  });
}

template <class Lock>
void add_region_mutex(const std::string& name) {
  add_region_shape<Lock>("region_mutex_1", name, {});
  add_region_shape<Lock>("region_mutex_8", name, {8, 50, 200});
  add("region_long_turns", name, take_long_turns<Lock>);
}

template <class Lock>
void add_region_shared_mutex(const std::string& name) {
  add_region_shape<Lock>("region_reads_1", name, {.writes = 0});
  add_region_shape<Lock>("region_reads_2", name, {.threads = 2, .writes = 0});
  add_region_shape<Lock>("region_mixed_8", name, {.threads = 8, .writes = 0.1});
}

[[maybe_unused]] const bool kMutexesRegistered = [] {
  add_mutex<latchkey::Mutex>("Mutex");
  add_mutex<std::mutex>("std");
  add_mutex<AbslMutex>("absl");
  add_mutex<NsyncMutex>("nsync");
  add_mutex<tbb::mutex>("tbb");
  add_shared_mutex<latchkey::SharedMutex>("SharedMutex");
  add_shared_mutex<std::shared_mutex>("std");
  add_shared_mutex<AbslMutex>("absl");
  add_shared_mutex<NsyncMutex>("nsync");
  add_shared_mutex<tbb::rw_mutex>("tbb");
  add_queue<latchkey::Mutex, latchkey::ConditionVariable>("Mutex");
  add_region_mutex<latchkey::Mutex>("Mutex");
  add("region_crowd", "Mutex", wait_in_a_crowd<latchkey::Mutex>);
  add_region_mutex<PthreadMutex<PTHREAD_MUTEX_ROBUST>>("pthread robust");
  add_region_shared_mutex<latchkey::SharedMutex>("SharedMutex");
  add_region_shared_mutex<PthreadRwlock>("pthread rwlock");
  return true;
}();

}  // namespace
}  // namespace bench
