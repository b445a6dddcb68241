// A job queue between processes. A worker holds its job's Mutex while it works, so if it is killed, the next
// worker is told and does the job again. No job needs a lease or a heartbeat.
#include <latchkey/region.hpp>

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <iostream>

namespace {

struct Job {
  latchkey::Mutex in_progress;
  int attempts = 0;
  long result = 0;  // Zero until it is done.
};

using Queue = latchkey::Region<std::array<Job, 100>>;

void attempt(Job& job, long input, const latchkey::RegionGuard& guard) {
  if (job.result != 0) return;
  if (guard.owner_died()) std::cout << "job " << input << " is delivered again\n";
  if (++job.attempts == 1 && input == 42) ::raise(SIGKILL);  // Bad luck.
  job.result = input * input;
}

void work(const Queue& queue) {
  // First the jobs that nobody has. Then it waits for each of the others to be finished, or orphaned.
  for (long input = 0; Job & job : *queue) {
    ++input;
    if (const auto guard = queue.try_lock(job.in_progress)) attempt(job, input, *guard);
  }
  for (long input = 0; Job & job : *queue) attempt(job, ++input, queue.lock(job.in_progress));
}

}  // namespace

int main() {
  const Queue queue = Queue::anonymous();
  for (int worker = 0; worker < 3; ++worker) {
    if (::fork() == 0) return work(queue), 0;
  }
  while (::wait(nullptr) > 0) {
  }
  long sum = 0;
  for (const Job& job : *queue) sum += job.result;
  std::cout << "the squares of 1 to 100 add up to " << sum << "\n";
}
