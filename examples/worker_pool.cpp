// A pool of processes that outlives a killed worker: the supervisor gives its job to another.
//
// Each change to a job is one atomic write, so a death at any instruction leaves nothing half-done.
#include <latchkey/latchkey.hpp>

#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

using latchkey::PeerId;

struct Job {
  std::atomic<PeerId> worker{};  // Nobody, until one takes it.
  std::atomic<long> result{-1};

  [[nodiscard]] bool free() const { return worker.load(std::memory_order_acquire) == PeerId{}; }
  [[nodiscard]] bool done() const { return result.load(std::memory_order_acquire) >= 0; }
};

struct Pool {
  std::array<Job, 100> jobs;
  latchkey::ConditionVariable job_freed;
  latchkey::ConditionVariable job_done;
  std::atomic<bool> sabotage{true};
};

void work(const latchkey::Region<Pool>& pool, const latchkey::Peer& supervisor) {
  const auto supervisor_left = supervisor.exited();
  const auto has_work = pool->job_freed.when([&] { return std::ranges::any_of(pool->jobs, &Job::free); });

  while (latchkey::wait_any(supervisor_left, has_work) == 1) {
    for (Job& job : pool->jobs) {
      PeerId nobody{};
      if (!job.worker.compare_exchange_strong(nobody, pool.self().id(), std::memory_order_acq_rel)) continue;
      const long number = &job - pool->jobs.data();
      if (number == 42 && pool->sabotage.exchange(false, std::memory_order_relaxed)) std::raise(SIGKILL);
      job.result.store(number * number, std::memory_order_release);
      pool->job_done.notify_all();
    }
  }
}

void free_jobs_of_the_dead(const latchkey::Region<Pool>& pool) {
  for (Job& job : pool->jobs) {
    // In this order: a worker may finish its job just before it dies, but not after.
    if (job.free() || pool.peer(job.worker.load(std::memory_order_acquire)).alive() || job.done()) continue;
    std::printf("a worker died with job %td\n", &job - pool->jobs.data());
    job.worker.store(PeerId{}, std::memory_order_release);
    pool->job_freed.notify_all();
  }
}

void supervise(const latchkey::Region<Pool>& pool) {
  const auto finished = pool->job_done.when([&] { return std::ranges::all_of(pool->jobs, &Job::done); });
  for (;;) {
    const auto changed = pool.membership_changed();  // First, so that it covers any death after the look.
    free_jobs_of_the_dead(pool);
    if (pool.peers().size() == 1) errx(1, "no worker is left");
    if (latchkey::wait_any(finished, changed) == 0) break;
  }
  long sum = 0;
  for (const Job& job : pool->jobs) sum += job.result.load(std::memory_order_relaxed);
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
