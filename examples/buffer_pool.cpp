// A buffer pool with a lock on each page. Threads move money between pages while others audit the total.
#include <latchkey/shared_mutex.hpp>

#include <array>
#include <iostream>
#include <mutex>
#include <random>
#include <shared_mutex>
#include <thread>
#include <vector>

namespace {

struct Page {
  latchkey::SharedMutex lock;  // Eight bytes, so each page can have one.
  long balance = 100;
};

using Pool = std::array<Page, 64>;

void transfer(Page& from, Page& to) {
  // Everyone takes the page with the lower address first, so that nobody deadlocks.
  const std::scoped_lock first(std::min(&from, &to)->lock);
  const std::scoped_lock second(std::max(&from, &to)->lock);
  --from.balance;
  ++to.balance;
}

long audit(Pool& pool) {
  std::vector<std::shared_lock<latchkey::SharedMutex>> held;
  long total = 0;
  for (Page& page : pool) {
    held.emplace_back(page.lock);
    total += page.balance;
  }
  return total;
}

}  // namespace

int main() {
  Pool pool;
  std::atomic<int> right{0};
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 1; seed <= 4; ++seed) {
      threads.emplace_back([&pool, random = std::minstd_rand(seed)]() mutable {
        for (int i = 0; i < 10'000; ++i) {
          const std::size_t from = random() % pool.size();
          transfer(pool[from], pool[(from + 1 + random() % (pool.size() - 1)) % pool.size()]);
        }
      });
      threads.emplace_back([&] {
        for (int i = 0; i < 100; ++i) right.fetch_add(audit(pool) == 6400 ? 1 : 0, std::memory_order_relaxed);
      });
    }
  }
  std::cout << right.load(std::memory_order_relaxed) << " of 400 audits found the total unchanged\n";
}
