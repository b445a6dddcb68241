// The workloads of locks, and of condition variables that are used with one.
#pragma once

#include <latch>
#include <mutex>

#include "measure.hpp"

namespace bench {

// Runs loop(index, done) on each thread until time is up. Each returns how many operations it made.
template <class Loop, class Stop>
void run_together(benchmark::State& state, int threads, Loop loop, Stop stop) {
  alignas(128) std::atomic<bool> done{false};
  alignas(128) std::atomic<std::uint64_t> operations{0};
  std::latch started(threads + 1);
  double start = 0;
  double cpu = 0;
  {
    const auto workers = start_many(threads, [&](int index) {
      started.arrive_and_wait();
      operations.fetch_add(loop(index, done), std::memory_order_relaxed);
    });
    std::this_thread::sleep_for(2ms);
    start = now_ns();
    cpu = now_ns(CLOCK_PROCESS_CPUTIME_ID);
    started.count_down();
    std::this_thread::sleep_for(std::chrono::duration<double, std::nano>(kRunNs));
    done.store(true, std::memory_order_relaxed);
    stop();
  }
  const auto count = static_cast<double>(operations.load(std::memory_order_relaxed));
  state.counters["ns"] = (now_ns() - start) / count;
  state.counters["cpu_ns"] = (now_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu) / count;
}

// `inside` and `outside` are steps of work with and without the lock.
template <class Lock>
void contend(benchmark::State& state, int threads, int inside, int outside) {
  struct alignas(128) {
    Lock lock{};
    std::uint64_t counter = 0;
  } shared;
  const auto loop = [&shared, inside, outside](int, const std::atomic<bool>& done) {
    std::uint64_t count = 0;
    for (; !done.load(std::memory_order_relaxed); ++count) {
      shared.lock.lock();
      ++shared.counter;
      work(inside);
      shared.lock.unlock();
      work(outside);
    }
    return count;
  };
  run_together(state, threads, loop, [] {});
}

template <class Lock>
void add_lock(const std::string& name) {
  for (const int threads : {1, 2, 8, 64}) {
    add("lock_" + std::to_string(threads), name, [=](auto& state) { contend<Lock>(state, threads, 0, 0); });
  }
  add("lock_8_long_hold", name, [](auto& state) { contend<Lock>(state, 8, 5'000, 5'000); });
  add("lock_2_work_between", name, [](auto& state) { contend<Lock>(state, 2, 20, 300); });
}

// As many producers as consumers pass items through a queue of 16, under one mutex.
template <class Mutex, class Condition>
void bounded_queue(benchmark::State& state, int pairs) {
  constexpr int kCapacity = 16;
  Mutex mutex;
  Condition not_full;
  Condition not_empty;
  int items = 0;
  bool closed = false;
  const auto loop = [&](int index, const std::atomic<bool>&) {
    const bool produces = index % 2 == 0;
    for (std::uint64_t count = 0;; ++count) {
      std::unique_lock lock(mutex);
      (produces ? not_full : not_empty).wait(lock, [&] {
        return closed || items != (produces ? kCapacity : 0);
      });
      if (closed) return produces ? 0 : count;
      items += produces ? 1 : -1;
      lock.unlock();
      (produces ? not_empty : not_full).notify_one();
    }
  };
  run_together(state, 2 * pairs, loop, [&] {
    const std::scoped_lock lock(mutex);
    closed = true;
    not_full.notify_all();
    not_empty.notify_all();
  });
}

template <class Mutex, class Condition>
void add_queue(const std::string& name) {
  for (const int pairs : {1, 2, 4, 16, 64}) {
    add("queue_" + std::to_string(pairs), name,
        [=](auto& state) { bounded_queue<Mutex, Condition>(state, pairs); });
  }
}

}  // namespace bench
