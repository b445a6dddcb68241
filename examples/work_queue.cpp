// A work queue: a Channel hands each job to one worker, and holds the producer back while it is full.
#include <latchkey/channel.hpp>

#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

int main() {
  latchkey::Channel<long, 64> jobs;
  std::atomic<long> sum{0};

  std::vector<std::jthread> workers(4);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (const long job : jobs) sum.fetch_add(job, std::memory_order_relaxed);
    });
  }
  for (long job = 1; job <= 10'000; ++job) jobs.send(job);
  jobs.close();     // Each worker's loop ends once no job is left.
  workers.clear();  // Joins them.

  std::printf("the sum of 1 to 10000 is %ld\n", sum.load(std::memory_order_relaxed));
}
