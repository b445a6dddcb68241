// The workloads of locks whose waiters sleep.
#pragma once

#include <span>

#include "lock_workloads.hpp"

namespace bench {

struct LockShape {
  int threads = 1;
  int inside = 0;  // Steps of work with and without the lock.
  int outside = 0;
  double writes = 1;  // Their share of the operations.
  std::size_t locks = 1;
};

template <class Lock>
struct Guarded {
  // Calls taken() as soon as it has the lock.
  [[gnu::always_inline]] void use(bool writes, int steps, auto taken) {
    if constexpr (requires { lock.lock_shared(); }) {
      if (!writes) {
        lock.lock_shared();
        taken();
        benchmark::DoNotOptimize(std::uint64_t{counter});
        if (steps != 0) work(steps);
        return lock.unlock_shared();
      }
    }
    lock.lock();
    taken();
    ++counter;
    if (steps != 0) work(steps);
    lock.unlock();
  }

  Lock lock{};
  std::uint64_t counter = 0;
};

// Reading the clock would outweigh a lock, so the longest wait comes from a run of its own.
template <class Lock>
void use_locks(benchmark::State& state, std::span<Guarded<Lock>> locks, LockShape shape) {
  std::vector<double> worst(static_cast<std::size_t>(shape.threads));
  const auto run = [&](auto timed) {
    const auto loop = [&worst, locks, shape](int index, const std::atomic<bool>& done) {
      const auto threshold = static_cast<std::uint64_t>(shape.writes * 0x1p32);
      std::uint64_t random = static_cast<std::uint64_t>(index) * 0x9E3779B97F4A7C15;
      std::uint64_t count = 0;
      double longest = 0;
      for (; !done.load(std::memory_order_relaxed); ++count) {
        random += 0x9E3779B97F4A7C15;
        const std::uint64_t mixed = (random ^ random >> 31) * 0xBF58476D1CE4E5B9;
        const double start = decltype(timed)::value ? now_ns() : 0;
        locks[(mixed >> 8) & (locks.size() - 1)].use(mixed >> 32 < threshold, shape.inside, [&] {
          if (decltype(timed)::value) longest = std::max(longest, now_ns() - start);
        });
        if (shape.outside != 0) work(shape.outside);
      }
      worst[static_cast<std::size_t>(index)] = longest;
      return count;
    };
    run_together(state, shape.threads, loop, [] {});
  };
  if (shape.threads > 1 && shape.writes > 0 && shape.locks == 1) {
    run(std::true_type());
    state.counters["worst_ns"] = std::ranges::max(worst);
  }
  run(std::false_type());
}

// `shape.locks` is a power of two.
template <class Lock>
void add_shape(const std::string& workload, const std::string& name, LockShape shape) {
  add(workload, name, [shape](auto& state) {
    struct alignas(128) {
      Guarded<Lock> lock;
    } alone;
    std::vector<Guarded<Lock>> many(shape.locks > 1 ? shape.locks : 0);
    use_locks<Lock>(state, many.empty() ? std::span(&alone.lock, 1) : many, shape);
  });
}

// A lock that is made, used a few times and destroyed.
template <class Lock>
void add_per_request(const std::string& workload, const std::string& name) {
  add(workload, name, [](auto& state) {
    const auto serve = [](std::uint64_t) {
      Guarded<Lock> request;
      benchmark::DoNotOptimize(&request);
      for (const bool writes : {true, false, false, true}) request.use(writes, 0, [] {});
    };
    // In a process that has never had a second thread, glibc's locks use no locked instruction.
    start(Core::either, [&] { repeat(state, 1000, serve); });
  });
}

// Hides a peer's calls for readers.
template <class Lock>
class Exclusive {
 public:
  [[gnu::always_inline]] void lock() { lock_.lock(); }
  [[gnu::always_inline]] void unlock() { lock_.unlock(); }

 private:
  Lock lock_{};
};

template <class AnyLock>
void add_mutex(const std::string& name) {
  using Lock = Exclusive<AnyLock>;
  for (const int threads : {1, 2, 8, 64})
    add_shape<Lock>("mutex_" + std::to_string(threads), name, {threads});
  for (const int threads : {2, 8})
    add_shape<Lock>("mutex_short_" + std::to_string(threads), name, {threads, 50, 200});
  add_shape<Lock>("mutex_long_8", name, {8, 3000, 3000});
  add_shape<Lock>("mutex_slow_8", name, {8, 100'000, 100'000});
  add_shape<Lock>("mutex_million", name, {.threads = 2, .locks = 1 << 20});
  add_shape<Lock>("mutex_sixteen", name, {.threads = 8, .inside = 50, .outside = 50, .locks = 16});
  add_per_request<Lock>("mutex_per_request", name);
}

// One thread reads and writes, beside a thousand that have each read it often and are now asleep.
template <class Lock>
void beside_idle_readers(benchmark::State& state, double writes) {
  constexpr int kIdle = 1000;
  Guarded<Lock> lock;
  std::latch have_read(kIdle);
  std::latch finished(1);
  const auto idle = start_many(kIdle, [&](int) {
    for (int i = 0; i < 10; ++i) lock.use(/*writes=*/false, 0, [] {});
    have_read.count_down();
    finished.wait();
  });
  have_read.wait();
  std::this_thread::sleep_for(20ms);
  use_locks<Lock>(state, {&lock, 1}, {.writes = writes});
  finished.count_down();
}

template <class Lock>
void add_shared_mutex(const std::string& name) {
  const auto add_mix = [&](const std::string& mix, int threads, double writes) {
    add_shape<Lock>("shared_" + mix + "_" + std::to_string(threads), name,
                    {.threads = threads, .writes = writes});
  };
  for (const int threads : {1, 2, 8}) add_mix("reads", threads, 0);
  add_mix("rare", 2, 0.0001);
  for (const int threads : {2, 8, 64}) add_mix("hundredth", threads, 0.01);
  add_mix("tenth", 2, 0.1);
  add_mix("half", 8, 0.5);
  add_mix("writes", 1, 1);
  add_shape<Lock>("shared_million", name, {.threads = 2, .writes = 0.05, .locks = 1 << 20});
  add_shape<Lock>("shared_long_8", name, {8, 3000, 3000, 0.1});
  add("shared_idle_writes", name, [](auto& state) { beside_idle_readers<Lock>(state, 1); });
  add("shared_idle_mixed", name, [](auto& state) { beside_idle_readers<Lock>(state, 0.01); });
  add_per_request<Lock>("shared_per_request", name);
}

}  // namespace bench
