// Watermark: a 64-bit position that only grows, and the threads that wait for it to reach their targets.
//
//   latchkey::Watermark replayed;
//   replayed.advance(lsn);                      // the replayer, after every record
//   if (replayed.wait_for(1s, my_commit)) ...   // a reader
//
// It wakes only those whose target it has reached, and a waiter that returns true sees what was written
// before the advance that it saw. Below every target, advance_exclusive is plain loads and stores. Advancing
// and closing never wait or allocate, keep errno, and are safe in a signal handler.
//
// The gate holds minus a threshold, so that zero means "none". An advance to the threshold or beyond takes
// the slow path, through WaitQueue's word. The threshold is never above a queued target:
//
//   lowering it   by a waiter, who then pays with a heavy fence for the advances that saw the old one
//   leaving it    when targets are reached, so that a steady follower finds it low enough and pays nothing
//   raising it    to the lowest target, after about a thousand slow advances with no new waiter
#pragma once

#include <latchkey/detail/wait/block.hpp>

namespace latchkey {

template <class Platform>
class BasicWatermark {
  using StopToken = typename Platform::StopToken;

 public:
  class AtLeast;

  constexpr BasicWatermark() noexcept = default;
  constexpr explicit BasicWatermark(std::uint64_t start) noexcept : value_(start), ceiling_(start) {}
  BasicWatermark(const BasicWatermark&) = delete;
  BasicWatermark& operator=(const BasicWatermark&) = delete;

  [[nodiscard]] std::uint64_t value() const noexcept { return value_.load(std::memory_order_acquire); }
  [[nodiscard]] bool closed() const noexcept { return closed_.load(std::memory_order_acquire) != 0; }

  // For any number of writers. It keeps the maximum, and says nothing about positions below it.
  void advance(std::uint64_t position) noexcept {
    if (ceiling_.load(std::memory_order_relaxed) != kUnknown)
      ceiling_.store(kUnknown, std::memory_order_relaxed);
    std::uint64_t seen = value_.load(std::memory_order_relaxed);
    do {
      if (!grows(seen, position)) return;
    } while (!value_.compare_exchange_strong(seen, position, std::memory_order_release,
                                             std::memory_order_relaxed));
    publish(position);
  }

  // The same for one writer at a time, with no read-modify-write.
  [[gnu::always_inline]] void advance_exclusive(std::uint64_t position) noexcept {
    if (position <= ceiling_.load(std::memory_order_relaxed)) [[unlikely]] {
      if (!grows(value_.load(std::memory_order_relaxed), position)) return;
    }
    ceiling_.store(position, std::memory_order_relaxed);
    value_.store(position, std::memory_order_release);
    publish(position);
  }

  // Ends every wait, now and later. Later advances do nothing, unless this call overlapped an
  // advance_exclusive(): then they may go on moving the value.
  void close() noexcept {
    ceiling_.store(kUnknown, std::memory_order_relaxed);
    closed_.store(UINT64_MAX, std::memory_order_release);
    if (!queue_.cold()) notify();
  }

  // Each returns whether the target was reached.

  bool wait(std::uint64_t target) { return value() >= target || block(target, {}); }

  bool wait_for(const Duration auto& timeout, std::uint64_t target) {
    return value() >= target || block(target, {detail::deadline_after<Platform>(timeout)});
  }

  bool wait_until(const TimePoint auto& time, std::uint64_t target) {
    return block_until(time, target, nullptr);
  }

  bool wait(const StopToken& stop, std::uint64_t target) {
    return value() >= target || block(target, {.stop = &stop});
  }

  bool wait_for(const StopToken& stop, const Duration auto& timeout, std::uint64_t target) {
    return value() >= target || block(target, {detail::deadline_after<Platform>(timeout), &stop});
  }

  bool wait_until(const StopToken& stop, const TimePoint auto& time, std::uint64_t target) {
    return block_until(time, target, &stop);
  }

  // A source for a WaitSet or wait_any, ready once the target is reached or the Watermark is closed.
  [[nodiscard]] AtLeast at_least(std::uint64_t target) noexcept { return {*this, target}; }

  // A common mistake. The compiler quotes the line.
  bool wait_for(std::uint64_t, auto) = delete;  // The timeout comes first, with a unit: wait_for(1s, target).

 private:
  using Limits = detail::Limits<Platform>;
  using Queue = detail::WaitQueue<Platform>;
  using Holder = typename Queue::Holder;
  using Waiter = detail::Waiter<Platform>;

  static constexpr std::uint64_t kUnknown = UINT64_MAX;

  struct Rules {
    BasicWatermark& mark;

    void deliver(Holder& holder, detail::Wakes /*wakes*/) const noexcept {
      const std::uint64_t reached =
          mark.value_.load(std::memory_order_relaxed) | mark.closed_.load(std::memory_order_relaxed);
      while (const auto lowest = holder.tree().lowest(holder.table().slots)) {
        if (holder.table().slot(*lowest).target > reached) return;
        unlink(holder, *lowest);
        holder.wake(*lowest);
      }
    }

    static void unlink(Holder& holder, detail::SlotIndex index) noexcept {
      holder.tree().remove(holder.table().slots, index);
    }

    void cool(Holder& holder) const noexcept {
      const auto lowest = holder.tree().lowest(holder.table().slots);
      mark.gate_.store(lowest ? gate_for(holder.table().slot(*lowest).target) : 0, std::memory_order_relaxed);
    }
  };

  // A larger gate lets more through. A target of zero is reached already, but must not read as "none".
  static std::uint64_t gate_for(std::uint64_t target) noexcept {
    return target == 0 ? UINT64_MAX : 0 - target;
  }

  [[nodiscard]] bool grows(std::uint64_t from, std::uint64_t to) const noexcept {
    return to > (from | closed_.load(std::memory_order_relaxed));
  }

  [[gnu::always_inline]] void publish(std::uint64_t position) noexcept {
    Platform::light_fence();  // Partner: Table::heavy_fence(). Keeps the load behind the store of the value.
    if (position > ~gate_.load(std::memory_order_relaxed)) [[unlikely]]
      notify();
  }

  [[gnu::noinline]] void notify() noexcept {
    const Rules rules{*this};
    queue_.notify(rules, {.all = true});
  }

  void enqueue(Waiter& waiter, std::uint64_t target) noexcept {
    const Rules rules{*this};
    queue_.update(waiter.table(), rules, [&](Holder& holder) {
      const bool lowers = gate_for(target) > gate_.load(std::memory_order_relaxed);
      if (lowers) gate_.store(gate_for(target), std::memory_order_relaxed);
      if (lowers || !holder.warm()) holder.warm_up();
      holder.admit(waiter.index());
      waiter.slot().target = target;
      holder.tree().insert(waiter.table().slots, waiter.index());
    });
    waiter.queued_without_lock();
  }

  [[gnu::noinline]] bool block(std::uint64_t target, const Limits& limits) {
    detail::block(at_least(target), limits);
    return value() >= target;
  }

  bool block_until(const TimePoint auto& time, std::uint64_t target, const StopToken* stop) {
    if (value() >= target) return true;
    detail::wait_until<Platform>(time, [&](detail::Deadline deadline) {
      const Limits limits{deadline, stop};
      return block(target, limits) || closed() || limits.stopped();
    });
    return value() >= target;
  }

  typename Platform::template Atomic<std::uint64_t> value_{0};
  typename Platform::template Atomic<std::uint64_t> closed_{0};  // All ones once closed: above any position.
  // Waiters poll the two words above. A writer that never loads from their cache line never stalls for it.
  std::array<char, 56> apart_from_waiters_{};
  typename Platform::template Atomic<std::uint64_t> ceiling_{0};  // No less than the value.
  typename Platform::template Atomic<std::uint64_t> gate_{0};
  Queue queue_;
  std::array<char, 24> apart_from_next_{};
};

template <class Platform>
class BasicWatermark<Platform>::AtLeast final : public BasicWaitable<Platform> {
 public:
  [[nodiscard]] bool ready() override {
    const std::uint64_t position = mark_->value();
    if (position >= target_) return true;
    wants_next_ = position + 1 == target_;
    return mark_->closed();
  }
  [[nodiscard]] detail::WaitSubject subject() const noexcept override {
    return {WaitKind::watermark, mark_, target_};
  }
  void arm(Waiter& waiter) override { mark_->enqueue(waiter, target_); }
  void disarm(Waiter& waiter) noexcept override {
    const Rules rules{*mark_};
    Queue::leave(&mark_->queue_, waiter.table(), waiter.index(), rules);
  }
  // A waiter for a distant target costs the writer one wake in a long while, however fast that writes.
  [[nodiscard]] bool outpaced() const noexcept override {
    return wants_next_ && mark_->gate_.load(std::memory_order_relaxed) < gate_for(target_);
  }
  [[nodiscard]] std::uint64_t progress() noexcept override { return mark_->value(); }

 private:
  friend BasicWatermark;
  AtLeast(BasicWatermark& mark, std::uint64_t target) noexcept : mark_(&mark), target_(target) {}

  BasicWatermark* mark_;
  std::uint64_t target_;
  bool wants_next_ = false;
};

using Watermark = BasicWatermark<Platform>;

}  // namespace latchkey
