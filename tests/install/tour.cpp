// Uses every public template once, so that the compiler has its say on each.
#include <latchkey/latchkey.hpp>

#include <err.h>

#include <array>
#include <mutex>
#include <source_location>

namespace {

using namespace std::chrono_literals;

void check(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) errx(1, "the check at line %u failed", where.line());
}

constexpr std::chrono::steady_clock::time_point kPast;
bool never() { return false; }

struct Shared {
  latchkey::SpinLock lock;
  latchkey::Mutex mutex;
  latchkey::SharedMutex pages;
  latchkey::Latch latch;
  latchkey::ConditionVariable cv;
  latchkey::Watermark mark;
};

void use_lock(auto& lock) {
  const latchkey::LockGuard guard(lock);
  check(!lock.try_lock() && !lock.try_lock_for(1us) && !lock.try_lock_until(kPast));
}

void use_shared_mutex(latchkey::SharedMutex& lock) {
  const latchkey::SharedLockGuard guard(lock);
  check(lock.try_upgrade());
  check(!lock.try_lock_shared() && !lock.try_lock_shared_for(1us) && !lock.try_lock_shared_until(kPast));
  lock.downgrade();
}

void use_proc_list() {
  std::array<latchkey::ProcLink, 4> links{};
  latchkey::ProcList list;
  list.push_back(links, 1);
  list.push_front(links, 2);
  check(list.contains(links, 1) && list.next(links, 2) == 1U);
  list.remove(links, 2);
  check(list.pop_back(links) == 1U && !list.pop_front(links));
}

void use_latch(latchkey::Latch& latch) {
  check(!latch.wait_for(0.5ms) && !latch.wait_until(std::chrono::system_clock::now()));
  latch.set();
  latch.wait();
  latch.reset();
}

void use_condition_variable(latchkey::ConditionVariable& cv) {
  cv.notify_one();
  cv.notify_all();
  cv.wait([] { return true; });
  check(!cv.wait_for(1us, never) && !cv.wait_until(kPast, never));

  std::mutex mutex;
  std::unique_lock lock(mutex);
  cv.wait(lock, [] { return true; });
  check(cv.wait_for(lock, 0s) == std::cv_status::timeout &&
        cv.wait_until(lock, kPast) == std::cv_status::timeout);
  check(!cv.wait_for(lock, 1us, never) && !cv.wait_until(lock, kPast, never));
}

void use_watermark(latchkey::Watermark& mark) {
  mark.advance(1);
  mark.advance_exclusive(2);
  check(mark.wait(2) && !mark.wait_for(1us, 3) && !mark.wait_until(kPast, 3));
}

struct Job {
  unsigned number;
};

void use_channel() {
  latchkey::Channel<Job, 2> jobs;
  std::array<Job, 2> batch{};
  check(!jobs.receive_for(1us) && !jobs.receive_until(kPast) && !jobs.try_receive().closed());
  check(jobs.send({1}) && jobs.try_send(batch[0]) == latchkey::SendStatus::sent && jobs.size() == 2);
  check(!jobs.send_for(1us, {2}) && !jobs.send_until(kPast, {2}));
  check(latchkey::wait_any(jobs.writable(), jobs.readable()) == 1 &&
        jobs.receive_batch(batch.begin(), 2) == 2);
  check(jobs.try_send_batch(jobs.send_batch(batch.begin(), batch.begin() + 1), batch.end()) == batch.end());
#ifdef __cpp_lib_jthread
  const std::stop_token stop;
  check(jobs.receive(stop) && jobs.receive_for(stop, 1h) && !jobs.receive_until(stop, kPast));
  check(jobs.send(stop, {3}) && jobs.send_for(stop, 1h, {3}) && !jobs.send_until(stop, kPast, {3}));
#endif
  jobs.close();
  for (const Job& job : jobs) check(job.number <= 3);
  check(jobs.drained());
}

void use_several(Shared& shared) {
  check(latchkey::wait_any(shared.latch, shared.cv.when(never), shared.mark.at_least(2)) == 2);
  check(!latchkey::wait_any_for(1us, shared.latch) && !latchkey::wait_any_until(kPast, shared.latch));

  latchkey::WaitSet set;
  latchkey::WaitSet inner;
  set.add(shared.latch, 0);
  set.add(shared.cv.when(never), 1);
  set.modify(set.add(inner.native_handle(), latchkey::Io::none, 2), latchkey::Io::readable);
  const latchkey::Source position = set.add(shared.mark.at_least(3), 3);
  check(set.wait_for(1us).empty() && set.wait_until(kPast).empty() && set.arm() && set.poll().empty());
  set.modify(position, shared.mark.at_least(2));
  set.pause(position);
  set.resume(position);
  for (const latchkey::Event& event : set.wait()) set.remove(event.source);
}

void use_stop_forms([[maybe_unused]] Shared& shared) {
#ifdef __cpp_lib_jthread
  std::stop_source source;
  source.request_stop();
  const std::stop_token stopped = source.get_token();
  auto& [spin_lock, mutex, pages, latch, cv, mark] = shared;
  check(!latch.wait(stopped) && latchkey::wait_any(latch, stopped) == 1);
  check(!mark.wait(stopped, 3) && !mark.wait_for(stopped, 1h, 3) && !mark.wait_until(stopped, kPast, 3));
  check(!cv.wait(stopped, never) && !cv.wait_for(stopped, 1h, never) &&
        !cv.wait_until(stopped, kPast, never));
  std::unique_lock lock(spin_lock);
  check(!cv.wait(lock, stopped, never) && !cv.wait_for(lock, stopped, 1h, never) &&
        !cv.wait_until(lock, stopped, kPast, never));
#endif
}

void use_region(const latchkey::Region<Shared>& region) {
  using Region = latchkey::Region<Shared>;
  check(!region.lock(region->lock).owner_died() && region.creator() == region.self() &&
        region.self().alive());
  check(!latchkey::wait_any_for(1us, region.self().exited(), region.membership_changed()));
  check(latchkey::waiters().empty() && region.waiters().empty() && latchkey::inspect(region.path()).empty());
  const Region second = Region::open(region.path());
  const Region third = Region::open_or_create(region.path());
  check(region.peers().size() == 3);
}

struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    static Detached get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

Detached use_reactor(latchkey::Reactor& reactor) {
  latchkey::Latch latch;
  latchkey::Watermark mark;
  latchkey::SharedMutex pages;
  latchkey::Semaphore permits{1};
  latchkey::Barrier barrier{1};
  latchkey::Channel<int, 1> items;
  co_await reactor.sleep_for(1us);
  co_await reactor.wait_any_for(1us, latch, mark.at_least(1));
  std::ignore = co_await reactor.lock(pages);
  std::ignore = co_await reactor.try_lock_shared_until(kPast, pages);
  std::ignore = co_await reactor.hold(permits);
  co_await reactor.arrive_and_wait(barrier);
  co_await reactor.send(items, 1);
  const std::optional<int> item = co_await reactor.receive(items);
  check(item == 1);
}

}  // namespace

int main() {
  const latchkey::WaitLabel label("the tour");
  const auto region = latchkey::Region<Shared>::anonymous({.extra_bytes = 1, .fill = [](Shared&) {}});
  use_lock(region->lock);
  use_lock(region->mutex);
  use_lock(region->pages);
  use_shared_mutex(region->pages);
  use_proc_list();
  use_latch(region->latch);
  use_condition_variable(region->cv);
  use_watermark(region->mark);
  use_channel();
  use_several(*region);
  use_stop_forms(*region);
  use_region(region);
  latchkey::Reactor reactor;
  use_reactor(reactor);
  reactor.run();
}
