// A pool of processes that outlives a killed worker.
//
// A Channel loses at most the job in the dead worker's hands. The supervisor cannot tell which that was, so
// it sends every unfinished job again. Doing a job twice must therefore be harmless.
#include <latchkey/latchkey.hpp>

#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

struct Result {
  std::atomic<long> value{-1};

  [[nodiscard]] bool known() const { return value.load(std::memory_order_acquire) >= 0; }
};

struct Pool {
  latchkey::Channel<std::size_t, 8> jobs;
  std::array<Result, 100> results;
  latchkey::ConditionVariable job_done;
  std::atomic<bool> sabotage{true};
};

void work(const latchkey::Region<Pool>& pool, const latchkey::Peer& supervisor) {
  const auto supervisor_left = supervisor.exited();
  while (latchkey::wait_any(supervisor_left, pool->jobs.readable()) == 1) {
    while (const auto job = pool->jobs.try_receive()) {
      if (*job == 42 && pool->sabotage.exchange(false, std::memory_order_relaxed)) std::raise(SIGKILL);
      pool->results[*job].value.store(static_cast<long>(*job * *job), std::memory_order_release);
      pool->job_done.notify_all();
    }
  }
}

// Returns true once every job is done, or false if a worker dies first.
bool run_unfinished_jobs(const latchkey::Region<Pool>& pool) {
  const auto changed = pool.membership_changed();  // First, so that it covers any death after the look.
  if (pool.peers().size() == 1) errx(1, "no worker is left");
  for (std::size_t job = 0; job < pool->results.size(); ++job) {
    while (!pool->results[job].known() && pool->jobs.try_send(job) == latchkey::SendStatus::full) {
      if (latchkey::wait_any(changed, pool->jobs.writable()) == 0) return false;
    }
  }
  const auto finished =
      pool->job_done.when([&] { return std::ranges::all_of(pool->results, &Result::known); });
  return latchkey::wait_any(finished, changed) == 0;
}

void supervise(const latchkey::Region<Pool>& pool) {
  while (!run_unfinished_jobs(pool)) std::puts("a worker died");
  long sum = 0;
  for (const Result& result : pool->results) sum += result.value.load(std::memory_order_relaxed);
  std::printf("the sum of 100 squares is %ld\n", sum);
}

int main() {
  {
    const auto pool = latchkey::Region<Pool>::anonymous();
    // Not creator(): in a Region with a name, that stays the first supervisor after a restart.
    const latchkey::Peer supervisor = pool.self();
    for (int i = 0; i < 3; ++i) {
      const pid_t child = fork();  // The child is a member by the time this returns.
      if (child < 0) err(1, "fork");
      if (child > 0) continue;
      work(pool, supervisor);
      return 0;
    }
    supervise(pool);
  }  // To the workers, closing the Region is the supervisor's exit.
  while (wait(nullptr) > 0) {
  }
}
