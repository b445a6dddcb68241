// Group commit: clients hand their records to one writer, who makes a whole batch durable with one flush.
// The slower the disk, the larger the batches.
#include <latchkey/channel.hpp>
#include <latchkey/condition_variable.hpp>

#include <err.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <span>
#include <thread>
#include <vector>

constexpr std::size_t kClients = 16;
constexpr int kCommitsEach = 20;

struct Record {
  std::size_t client;
  int number;
};

class Log {
 public:
  // Returns once the record is on disk.
  void commit(Record record) {
    records_.send(record);
    flushed_.wait([&] { return durable_[record.client].load(std::memory_order_acquire) >= record.number; });
  }

  void close() { records_.close(); }

  // Runs until close().
  void write_to(std::FILE* file) {
    std::array<Record, kClients> batch{};
    std::size_t commits = 0;
    std::size_t flushes = 0;
    // It waits for one record, and takes with it those that came during the last flush.
    while (const std::size_t count = records_.receive_batch(batch.begin(), batch.size())) {
      const auto taken = std::span(batch).first(count);
      for (const Record& record : taken) std::fprintf(file, "%zu %d\n", record.client, record.number);
      if (std::fflush(file) != 0 || fdatasync(fileno(file)) != 0) err(1, "flush");
      for (const Record& record : taken)
        durable_[record.client].store(record.number, std::memory_order_release);
      flushed_.notify_all();  // No mutex is needed: store, and then notify.
      commits += count;
      ++flushes;
    }
    std::printf("%zu commits took %zu flushes\n", commits, flushes);
  }

 private:
  latchkey::Channel<Record, kClients> records_;
  std::array<std::atomic<int>, kClients> durable_{};
  latchkey::ConditionVariable flushed_;
};

int main() {
  std::FILE* file = std::tmpfile();
  if (file == nullptr) err(1, "tmpfile");
  Log log;
  const std::jthread writer([&] { log.write_to(file); });

  std::vector<std::jthread> clients(kClients);
  for (std::size_t client = 0; client < kClients; ++client) {
    clients[client] = std::jthread([&log, client] {
      for (int number = 1; number <= kCommitsEach; ++number) log.commit({client, number});
    });
  }
  clients.clear();  // Joins them.
  log.close();
}
