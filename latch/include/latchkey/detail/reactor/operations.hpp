// What can be awaited. Each `For...` turns a call's arguments into an Operation: the sources to wait for, and
// the way to the call's result. A Reactor and the Asio adapter share them.
#pragma once

#include <latchkey/barrier.hpp>
#include <latchkey/channel.hpp>
#include <latchkey/detail/reactor/descriptor_waits.hpp>
#include <latchkey/detail/reactor/latch_waits.hpp>
#include <latchkey/detail/reactor/locked_wait.hpp>
#include <latchkey/detail/reactor/spin_lock_wait.hpp>
#include <latchkey/detail/select/sources.hpp>
#include <latchkey/held_lock.hpp>
#include <latchkey/mutex.hpp>
#include <latchkey/semaphore.hpp>
#include <latchkey/shared_mutex.hpp>

#include <tuple>

namespace latchkey::detail {

// A result that is empty only if the wait gave up. A wait that cannot do so returns the T itself.
template <class T>
struct UnlessGivenUp : std::optional<T> {
  using std::optional<T>::optional;
};

// result_of(source, completed) makes the result. It is never a lambda: GCC warns of a coroutine in a header
// whose frame holds one.
template <class Source, class ResultOf>
class Operation {
 public:
  static constexpr std::size_t kSources = 1;

  Operation(Source source, ResultOf result_of)
      : source_(std::move(source)), result_of_(std::move(result_of)) {}

  void for_each_source(auto visit) { visit(source_); }
  [[nodiscard]] bool try_complete() { return source_.try_complete(); }
  [[nodiscard]] bool next_stage() { return source_.next_stage(); }
  auto result(bool completed) { return result_of_(source_, completed); }
  // The wait is over, though its coroutine may keep it for long.
  void discard() noexcept {
    if constexpr (requires { source_.let_go(); }) source_.let_go();
  }

 private:
  Source source_;
  [[no_unique_address]] ResultOf result_of_;
};

// As wait_any does, each look goes through the sources in order.
template <class... Sources>
class AnyOperation {
 public:
  static constexpr std::size_t kSources = sizeof...(Sources);

  explicit AnyOperation(Sources... sources) : sources_(std::move(sources)...) {}

  void for_each_source(auto visit) {
    std::apply([&](Sources&... each) { (visit(each), ...); }, sources_);
  }

  [[nodiscard]] bool try_complete() {
    first_ = 0;
    return std::apply(
        [this](Sources&... each) { return ((each.try_complete() || (++first_, false)) || ...); }, sources_);
  }

  [[nodiscard]] static bool next_stage() noexcept { return false; }

  [[nodiscard]] UnlessGivenUp<std::size_t> result(bool completed) const noexcept {
    return completed ? UnlessGivenUp<std::size_t>(first_) : std::nullopt;
  }

 private:
  std::tuple<Sources...> sources_;
  std::size_t first_ = 0;
};

template <class Platform, WaitSource<Platform> What>
auto to_awaited(What&& what) {
  if constexpr (std::same_as<What, BasicLatch<Platform>&>) {
    return LatchSet<Platform>(what);
  } else {
    return to_waitable<Platform>(std::forward<What>(what));
  }
}

struct WasReached {
  bool operator()(const auto& source, bool completed) const {
    if constexpr (requires { fell_short(source); }) {
      return completed && !fell_short(source);
    } else {
      return completed;
    }
  }
};

// For a source that keeps a result itself.
struct OwnResult {
  auto operator()(auto& source, bool /*completed*/) const { return source.result(); }
};

template <class Platform>
struct ForLock;
struct ForSharedLock;

template <class Platform>
struct ForSource {
  template <WaitSource<Platform> What>
  auto operator()(What&& what) const {
    auto source = to_awaited<Platform, What>(std::forward<What>(what));
    if constexpr (requires { use_up_wakes(source); }) use_up_wakes(source);
    return Operation(std::move(source), WasReached{});
  }

  auto operator()(int fd, Io io) const { return Operation(DescriptorReady<Platform>(fd, io), WasReached{}); }

  template <class Lock, bool kShared, Predicate Ready>
  auto operator()(BasicConditionVariable<Platform>& cv, Held<Lock, kShared>& held, Ready ready) const {
    using ForRelock = std::conditional_t<kShared, ForSharedLock, ForLock<Platform>>;
    return LockedWait<Platform, Held<Lock, kShared>, ForRelock, Ready>(cv, held, std::move(ready));
  }
};

template <class Platform>
struct ForAny {
  static constexpr bool kStopIsASource = true;

  template <WaitSource<Platform>... What>
    requires(sizeof...(What) > 0)
  auto operator()(What&&... what) const {
    return AnyOperation(to_awaited<Platform, What>(std::forward<What>(what))...);
  }
};

template <class Platform>
struct ForTime {
  struct Never final : Awaited<Platform> {
    [[nodiscard]] bool try_complete() override { return false; }
    void enqueue(Waiter<Platform>& waiter) override { waiter.watch(0); }
    [[nodiscard]] WaitSubject subject() const noexcept override { return {kNoSubject}; }
  };

  struct NoResult {
    void operator()(const Never& /*source*/, bool /*completed*/) const noexcept {}
  };

  auto operator()() const { return Operation(Never{}, NoResult{}); }
};

template <class Lock, class Platform>
concept AwaitableLock =
    std::same_as<Lock, BasicMutex<Platform>> || std::same_as<Lock, BasicSharedMutex<Platform>> ||
    std::same_as<Lock, BasicSpinLock<Platform>>;

template <class Lock, bool kShared>
struct HeldOf {
  Held<Lock, kShared> operator()(const auto& source, bool taken) const noexcept {
    if (!taken) return {};
    if constexpr (kShared) {
      return {LockAccess{}, *lock, source.ticket()};
    } else {
      return {LockAccess{}, *lock};
    }
  }

  Lock* lock;
};

template <class Guard>
struct RegionGuardOf {
  UnlessGivenUp<Guard> operator()(const auto& source, bool taken) noexcept {
    if (!taken) return std::nullopt;
    adopt_awaited_lock(guard, source.owner_died());
    return std::move(guard);
  }

  Guard guard;
};

template <class Platform>
struct ForLock {
  template <AwaitableLock<Platform> Lock>
  auto operator()(Lock& lock) const {
    return Operation(locking(lock, /*take_over=*/false), HeldOf<Lock, false>{&lock});
  }

  template <class Region, AwaitableLock<Platform> Lock>
    requires requires(const Region& region, Lock& lock) { guard_for_awaited_lock(region, lock); }
  auto operator()(const Region& region, Lock& lock) const {
    using Guard = decltype(guard_for_awaited_lock(region, lock));
    return Operation(locking(lock, /*take_over=*/true),
                     RegionGuardOf<Guard>{guard_for_awaited_lock(region, lock)});
  }

 private:
  static auto locking(auto& lock, bool take_over) noexcept { return LockAccess::locking(lock, take_over); }
  static auto locking(BasicSpinLock<Platform>& lock, bool take_over) noexcept {
    return SpinLockWait<Platform>(lock, take_over);
  }
};

struct ForSharedLock {
  template <class Platform>
  auto operator()(BasicSharedMutex<Platform>& lock) const {
    return Operation(LockAccess::reading(lock), HeldOf<BasicSharedMutex<Platform>, true>{&lock});
  }
};

struct ForAcquire {
  template <class Platform>
  auto operator()(BasicSemaphore<Platform>& semaphore, std::ptrdiff_t count = 1) const {
    return Operation(SemaphoreAccess::acquiring(semaphore, count), WasReached{});
  }
};

struct ForHold {
  struct PermitOf {
    auto operator()(auto& source, bool taken) const noexcept {
      using Result = UnlessGivenUp<decltype(source.permit())>;
      return taken ? Result(source.permit()) : Result();
    }
  };

  template <class Platform>
  auto operator()(BasicSemaphore<Platform>& semaphore, std::ptrdiff_t count = 1) const {
    return Operation(SemaphoreAccess::holding(semaphore, count), PermitOf{});
  }
};

// It arrives at its first look. It breaks the Barrier if it leaves before the phase has ended.
template <class Barrier>
class BarrierOperation {
 public:
  static constexpr std::size_t kSources = 1;

  explicit BarrierOperation(Barrier& barrier) noexcept : barrier_(barrier) {}

  void for_each_source(auto visit) { visit(*arrival_); }
  [[nodiscard]] bool try_complete() {
    has_arrived_ = true;
    return (arrival_ ? *arrival_ : arrival_.emplace(barrier_.arrive())).try_complete();
  }
  [[nodiscard]] static bool next_stage() noexcept { return false; }

  bool result(bool /*completed*/) {
    return barrier_.wait_for(std::chrono::seconds(0), *std::exchange(arrival_, std::nullopt));
  }
  void discard() noexcept {
    if (arrival_) result(/*completed=*/false);
    if (!std::exchange(has_arrived_, true)) barrier_.close();
  }

 private:
  Barrier& barrier_;
  std::optional<typename Barrier::Arrival> arrival_;
  bool has_arrived_ = false;
};

struct ForBarrier {
  template <class Platform>
  auto operator()(BasicBarrier<Platform>& barrier) const {
    return BarrierOperation(barrier);
  }
};

struct ForReceive {
  template <class Platform, class T, std::size_t kCapacity>
  auto operator()(BasicChannel<Platform, T, kCapacity>& channel) const {
    return Operation(ChannelAccess::receiving(channel), OwnResult{});
  }
};

// It refers to the caller's value.
struct ForSend {
  template <class Platform, class T, std::size_t kCapacity, std::convertible_to<T> Value>
  auto operator()(BasicChannel<Platform, T, kCapacity>& channel, Value&& value) const {
    return Operation(ChannelAccess::sending(channel, std::forward<Value>(value)), OwnResult{});
  }
};

}  // namespace latchkey::detail
