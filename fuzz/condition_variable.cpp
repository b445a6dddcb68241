#include <latchkey/condition_variable.hpp>

#include <list>
#include <mutex>

#include "observer.hpp"
#include "support/threads.hpp"

namespace latchkey::test {
namespace {

// The model is the order of the queue. Every thread has settled before the next step.
class Queue {
 public:
  void step(Script& script) {
    switch (script.below(7)) {
      case 0:
        if (threads_.size() < 8) threads_.emplace_back(cv_, script.flip());
        break;
      case 1:
        if (observers_.size() < 4) observers_.emplace_back(cv_.when([] { return false; }));
        break;
      case 2:
        notify_one(static_cast<Reaction>(script.below(3)));
        break;
      case 3:
        notify_all();
        break;
      case 4:
        if (!threads_.empty()) threads_.erase(std::next(threads_.begin(), script.below(threads_.size())));
        break;
      case 5:
        if (!observers_.empty()) observers_.pop_front();
        break;
      default:
        for (unsigned left = 8 * script.below(256); left > 0 && threads_.empty(); --left) notify_all();
    }
    for (const Waiter& waiter : threads_) require(waiter.thread.falls_asleep(), "the rest go on waiting");
    for (Observer& observer : observers_) observer.require_woken(false);
  }

 private:
  enum class Reaction : std::uint8_t { wait_again, finish, fail };

  // It is stopped as it goes.
  struct Waiter {
    Waiter(ConditionVariable& cv, bool locking) : thread([this, &cv, locking] { wait(cv, locking); }) {}
    ~Waiter() { stop.request_stop(); }

    void wait(ConditionVariable& cv, bool locking) const {
      struct Failure {};
      const auto ready = [this] {
        const Reaction now = reaction.load(std::memory_order_acquire);
        return now == Reaction::fail ? throw Failure() : now == Reaction::finish;
      };
      std::mutex mutex;
      std::unique_lock lock(mutex);
      try {
        locking ? cv.wait(lock, stop.get_token(), ready) : cv.wait(stop.get_token(), ready);
      } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): leaving is all that it has to do.
      }
    }

    std::atomic<Reaction> reaction{Reaction::wait_again};
    std::stop_source stop;
    Sleeper thread;
  };

  void notify_one(Reaction reaction) {
    // Without membarrier a thread may see its reaction before the notify, which then picks another.
    if (!sleepers_stay_asleep()) return notify_all();
    // One that fails passes the wake on to the next, which finishes.
    const std::size_t leaving = std::min(static_cast<std::size_t>(reaction), threads_.size());
    if (leaving > 0) threads_.front().reaction.store(reaction, std::memory_order_release);
    if (leaving > 1) std::next(threads_.begin())->reaction.store(Reaction::finish, std::memory_order_release);
    cv_.notify_one();
    if (leaving == 0 && !threads_.empty()) threads_.splice(threads_.end(), threads_, threads_.begin());
    see_off(leaving);
  }

  void notify_all() {
    for (Waiter& waiter : threads_) waiter.reaction.store(Reaction::finish, std::memory_order_release);
    cv_.notify_all();
    // Part of a crowd may still be asleep, until the relay reaches it.
    for (Waiter& waiter : threads_) waiter.thread.join();
    see_off(threads_.size());
  }

  void see_off(std::size_t oldest) {
    for (; oldest > 0; --oldest) {
      require(!threads_.front().thread.falls_asleep(), "a notify wakes the oldest");
      threads_.pop_front();
    }
    for (Observer& observer : observers_) observer.require_woken(true);
    observers_.clear();
  }

  ConditionVariable cv_;
  std::list<Waiter> threads_;
  std::list<Observer> observers_;
};

}  // namespace

void play_condition_variable(Script script) {
  for (Queue queue; !script.ended();) queue.step(script);
}

}  // namespace latchkey::test
