// The sources that wait on a Channel: to send, to receive, or only to learn that either would not wait.
#pragma once

#include <latchkey/detail/channel/core.hpp>

namespace latchkey::detail {

// A wait on one side of a Channel. Its Attempt is a function of the core that returns whether the wait is
// over.
template <class Platform, class Core, Side kSide, class Attempt>
class ChannelWait final : public Awaited<Platform> {
 public:
  ChannelWait(Core& core, Attempt attempt) : core_(&core), attempt_(std::move(attempt)) {}

  [[nodiscard]] bool try_complete() override { return attempt_(*core_); }
  [[nodiscard]] WaitSubject subject() const noexcept override {
    return {kSide == Side::send ? WaitKind::send : WaitKind::receive, core_};
  }

  // For the sources of ChannelAccess.
  [[nodiscard]] decltype(auto) result() noexcept { return attempt_.result(); }

 private:
  void enqueue(Waiter<Platform>& waiter) override {
    core_->enqueue(kSide, waiter, requires { Attempt::kObserves; });
  }
  void cancel(const Waiter<Platform>& waiter, bool used_wake) noexcept override {
    core_->cancel(kSide, waiter, used_wake);
  }

  Core* core_;
  Attempt attempt_;
};

template <Side kSide>
struct Observe {
  static constexpr bool kObserves = true;

  bool operator()(auto& core) const noexcept { return core.readiness(kSide) != Readiness::blocked; }
};

// Refers to the caller's value, and leaves it alone unless it is sent. If making a T of it may throw, it does
// that at once, so that nothing can fail while a cell is held: from a copy, unless the value can only be
// moved.
template <class T, class Value>
class Send {
 public:
  explicit Send(Value&& value) : value_(static_cast<Given>(value)) {}

  bool operator()(auto& core) {
    if (outcome_ == Readiness::blocked) outcome_ = core.try_send(static_cast<Held&&>(value_));
    return outcome_ != Readiness::blocked;
  }
  [[nodiscard]] bool result() const noexcept { return outcome_ == Readiness::ready; }

 private:
  using Held = std::conditional_t<std::is_nothrow_constructible_v<T, Value>, Value&&, T>;
  using Original = const std::remove_reference_t<Value>&;
  using Given =
      std::conditional_t<!std::is_reference_v<Held> && std::copy_constructible<std::remove_cvref_t<Value>> &&
                             std::constructible_from<T, Original>,
                         Original, Value&&>;

  Held value_;
  Readiness outcome_ = Readiness::blocked;
};

template <class T>
class Receive {
 public:
  bool operator()(auto& core) { return item_ || core.try_receive(item_) != Readiness::blocked; }
  [[nodiscard]] std::optional<T>&& result() noexcept { return std::move(item_); }

 private:
  std::optional<T> item_;
};

}  // namespace latchkey::detail
