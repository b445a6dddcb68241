// The loop behind every wait on a single object.
#pragma once

#include <latchkey/waitable.hpp>

namespace latchkey::detail {

// When a wait gives up.
template <class Platform>
struct Limits {
  Deadline deadline = kNever;
  const typename Platform::StopToken* stop = nullptr;

  [[nodiscard]] bool stopped() const noexcept { return stop != nullptr && stop->stop_requested(); }
  [[nodiscard]] bool reached() const noexcept { return stopped() || expired<Platform>(deadline); }
};

// The callback by which a request to stop wakes a waiter.
template <class Platform>
class WakeSlot {
 public:
  explicit WakeSlot(const Waiter<Platform>& waiter) noexcept
      : table_(waiter.table()), sleeper_(waiter.sleeper()) {}
  void operator()() const noexcept { table_.wake(sleeper_); }

 private:
  const Table<Platform>& table_;
  SlotIndex sleeper_;
};

template <class Platform>
class WakeOnStop {
 public:
  WakeOnStop(const Limits<Platform>& limits, const Waiter<Platform>& waiter) {
    if (limits.stop != nullptr) callback_.emplace(*limits.stop, WakeSlot<Platform>(waiter));
  }

 private:
  std::optional<typename Platform::template StopCallback<WakeSlot<Platform>>> callback_;
};

template <class Platform, class Source>
[[gnu::noinline]] bool sleep_until_ready(Source& source, const Limits<Platform>& limits) {
  Waiter<Platform> waiter(source.table(), source.subject());
  const OnExit leave([&] { source.disarm(waiter); });
  const WakeOnStop<Platform> wake_on_stop(limits, waiter);

  // The limits are read before each look, so that a wait that gives up has had a last look since.
  for (bool queued = false;;) {
    if (!queued) {
      source.arm(waiter);
      const bool giving_up = limits.reached();
      if (source.ready()) return true;  // A notify_one that picks this waiter now is passed on.
      if (giving_up) return false;
    }
    waiter.sleep(limits.deadline);
    queued = waiter.queued();
    const bool giving_up = limits.reached();
    if (source.ready()) {
      if (!queued) waiter.use_wake();
      return true;
    }
    if (giving_up) return false;
  }
}

// Waits until the source is ready, and returns whether it is. The caller has looked once.
template <class Platform, std::derived_from<BasicWaitable<Platform>> Source>
bool block(Source source, const Limits<Platform>& limits) {
  if (limits.reached()) return source.ready();
  // While it only watches, notifiers do not know of it and stay on their fast path.
  typename Platform::Patience patience(source.subject().object);
  bool ready = false;
  const auto done = [&] {
    const bool stopped = limits.stopped();
    ready = source.ready();
    return ready || stopped;
  };
  if (patience.linger(done, limits.deadline, [&source] { return source.progress(); })) return ready;
  if (!sleep_until_ready(source, limits)) return false;
  patience.after_sleep([&source] { return source.outpaced(); });
  return true;
}

}  // namespace latchkey::detail
