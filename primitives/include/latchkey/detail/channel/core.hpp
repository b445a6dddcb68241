// ChannelCore: a Ring that can be closed, with a queue of waiters for each side. Nothing here blocks.
//
// Closing. A sender claims a cell and then looks at `closed_`. A receiver looks at `closed_` and then at the
// cell. All four are sequentially consistent, so either the receiver waits for that sender, or the sender
// gives the cell up.
//
// Waking. Whoever releases a cell wakes one waiter of the other side. Cells are claimed in order but may be
// released in any, and a waiter that is woken for a cell behind a held one can only queue again. So a release
// also wakes a waiter for each cell that was ready behind it.
#pragma once

#include <latchkey/condition_variable.hpp>
#include <latchkey/detail/channel/ring.hpp>

namespace latchkey::detail {

enum class Readiness : std::uint8_t { ready, blocked, closed };

// Whether another process can use a T that this one has left in a cell.
template <class T>
inline constexpr bool kFitsRegion = std::is_trivially_copyable_v<T>;

template <class Platform, class T, std::size_t kCapacity>
class ChannelCore {
 public:
  constexpr ChannelCore() noexcept = default;

  ~ChannelCore() {
    for (Waiters& side : waiters_)
      side.queue.retire(OldestFirst{}, "a Channel was destroyed while a thread waits on it");
  }

  // Each does its work only if the result is `ready`.

  template <class Value>
    requires std::is_nothrow_constructible_v<T, Value>
  Readiness try_send(Value&& value) {
    return transfer(Side::send, [&](T* item) { std::construct_at(item, std::forward<Value>(value)); });
  }

  Readiness try_receive(std::optional<T>& result) {
    return transfer(Side::receive, [&](T* item) {
      result.emplace(std::move(*std::launder(item)));
      std::destroy_at(std::launder(item));
    });
  }

  [[nodiscard]] Readiness readiness(Side side) noexcept { return look(side).readiness; }

  void close() noexcept {
    closed_.store(true, std::memory_order_seq_cst);
    for (const Side side : {Side::send, Side::receive}) {
      if (!waiters(side).gate.skips(0)) notify(side, kAll);
    }
  }

  [[nodiscard]] bool closed() const noexcept { return closed_.load(std::memory_order_seq_cst); }

  [[nodiscard]] std::size_t size() const noexcept {
    const std::uint64_t received = ring_.front(Side::receive).position;
    return std::min<std::uint64_t>(std::max(ring_.front(Side::send).position, received) - received,
                                   kCapacity);
  }

  // An observer is woken by every release, and uses up no wake.
  void enqueue(Side side, Waiter<Platform>& waiter, bool observes) noexcept {
    waiters(side).queue.enqueue(
        waiter.table(), waiter.index(), observes ? 0 : 1, OldestFirst{},
        [&](auto& /*queue*/) { waiters(side).gate.admit(waiter, 0, /*needs_fence=*/true); });
    // A holder that dies wakes nobody, so whoever waits for one takes its second look soon.
    if (waiter.table().shared() && ring_.front(side).is_held()) {
      waiter.look_again_after(Platform::now(CLOCK_MONOTONIC));
    }
  }

  void cancel(Side side, const Waiter<Platform>& waiter, bool used_wake) noexcept {
    WaitQueue<Platform>::cancel(&waiters(side).queue, waiter.table(), waiter.index(), OldestFirst{},
                                used_wake);
  }

 private:
  using Front = typename Ring<Platform, T, kCapacity>::Front;

  struct Look {
    Readiness readiness;
    Front front{};
  };

  struct alignas(64) Waiters {
    FenceGate<Platform, std::uint32_t> gate;
    WaitQueue<Platform> queue;
  };

  Waiters& waiters(Side side) noexcept { return waiters_[static_cast<std::size_t>(side)]; }

  [[gnu::always_inline]] Look look(Side side) noexcept {
    for (;;) {
      const bool was_closed = closed();
      if (was_closed && side == Side::send) return {Readiness::closed};
      const Front front = ring_.front(side);
      if (front.is_ready()) return {Readiness::ready, front};
      if (was_closed && is_drained(front)) return {Readiness::closed};
      if (!front.is_held() || !skip_if_dead(side, front)) return {Readiness::blocked};
    }
  }

  // A sender that comes too late holds a cell for a moment, which must not make the Channel seem undrained.
  [[gnu::noinline]] bool is_drained(Front front) noexcept {
    if (drained_.load(std::memory_order_relaxed)) return true;
    if (!front.is_being_filled()) drained_.store(true, std::memory_order_relaxed);
    return !front.is_being_filled();
  }

  // Claims a cell, calls use(item) and releases it.
  [[gnu::always_inline]] Readiness transfer(Side side, auto use) {
    const MemberId self = this_member();
    for (unsigned pauses = kFirstPauses;; pauses = std::min(2 * pauses, kMostPauses)) {
      const auto [readiness, front] = look(side);
      if (readiness != Readiness::ready) return readiness;
      if (ring_.claim(side, front, self)) [[likely]] {
        if (side == Side::send && closed()) [[unlikely]] {
          ring_.skip(front.position);
          wake(Side::receive, front.position);
          return Readiness::closed;
        }
        use(ring_.item(front.position));
        ring_.release(side, front.position);
        wake(opposite(side), side == Side::send ? front.position : front.position + kCapacity);
        return Readiness::ready;
      }
      // Two cores that take turns cell by cell are slower than one alone, so the loser stands back.
      relax(pauses);
    }
  }

  [[nodiscard]] MemberId this_member() const {
    const Table<Platform>& table = Runtime<Platform>::table_of(this);
    if (!kFitsRegion<T> && table.shared()) misuse("a Channel in a Region needs a trivially copyable type");
    return table.require_member();
  }

  // Returns whether the holder was dead. Outside a Region that is a thread that a fork left in the parent.
  [[gnu::noinline]] bool skip_if_dead(Side side, Front held) noexcept {
    const Table<Platform>& table = Runtime<Platform>::table_of(this);
    if (!table.is_forked_copy(this, table.tag, held.holder()) && table.seems_alive(held.holder()))
      return false;
    if (const auto position = ring_.skip_dead(side, held)) {
      wake(Side::receive, *position);
      wake(Side::send, *position + kCapacity);
    }
    return true;
  }

  // Follows the release that lets `side` have `position`.
  [[gnu::always_inline]] void wake(Side side, std::uint64_t position) noexcept {
    if (!waiters(side).gate.skips(0)) [[unlikely]]
      wake_slow(side, position);
  }

  [[gnu::noinline]] void wake_slow(Side side, std::uint64_t position) noexcept {
    // This orders the rest after every release and close() whose waiters may have missed this release.
    notify(side, 1);
    if (!waiters(side).queue.may_have_waiters()) return;
    if (closed()) return notify(side, kAll);
    for (std::size_t left = ring_.ready_after(side, position); left != 0;) {
      const auto count = static_cast<unsigned>(std::min<std::size_t>(left, Platform::kMostPending));
      notify(side, count);
      left -= count;
    }
  }

  [[gnu::noinline]] void notify(Side side, unsigned count) noexcept {
    waiters(side).gate.notify(waiters(side).queue, OldestFirst{}, count,
                              [](std::uint64_t /*token*/) { return 0U; });
  }

  static constexpr unsigned kFirstPauses = 8;
  static constexpr unsigned kMostPauses = 256;

  typename Platform::template Atomic<bool> closed_{false};
  typename Platform::template Atomic<bool> drained_{false};
  std::array<Waiters, 2> waiters_;
  Ring<Platform, T, kCapacity> ring_;
};

}  // namespace latchkey::detail
