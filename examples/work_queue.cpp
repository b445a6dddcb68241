// A work queue: a ConditionVariable with a mutex, in place of std::condition_variable_any.
#include <latchkey/condition_variable.hpp>

#include <atomic>
#include <cstdio>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

template <class Job>
class WorkQueue {
 public:
  void push(Job job) {
    {
      const std::scoped_lock lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    has_jobs_.notify_one();  // One load while every worker is busy.
  }

  // Returns nothing once the queue is empty and a stop has been requested.
  std::optional<Job> pop(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!has_jobs_.wait(lock, stop, [this] { return !jobs_.empty(); })) return std::nullopt;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

 private:
  std::mutex mutex_;
  std::deque<Job> jobs_;
  latchkey::ConditionVariable has_jobs_;
};

int main() {
  WorkQueue<long> queue;
  std::atomic<long> sum{0};

  std::vector<std::jthread> workers(4);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&](const std::stop_token& stop) {
      while (const auto job = queue.pop(stop)) sum.fetch_add(*job, std::memory_order_relaxed);
    });
  }
  for (long job = 1; job <= 10'000; ++job) queue.push(job);
  workers.clear();  // Asks each to stop, and joins it.

  std::printf("the sum of 1 to 10000 is %ld\n", sum.load(std::memory_order_relaxed));
}
