// What a WaitSet or wait_any accepts, and how each becomes a Waitable.
#pragma once

#include <latchkey/latch.hpp>

namespace latchkey::detail {

// Ready once a stop has been requested.
template <class Platform>
class StopRequested final : public BasicWaitable<Platform> {
 public:
  explicit StopRequested(typename Platform::StopToken token) noexcept : token_(std::move(token)) {}
  StopRequested(StopRequested&& other) noexcept : token_(std::move(other.token_)) {}
  StopRequested& operator=(StopRequested&&) = delete;

  [[nodiscard]] bool ready() override { return token_.stop_requested(); }
  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::stop}; }
  void arm(Waiter<Platform>& waiter) override { callback_.emplace(token_, WakeSlot<Platform>(waiter)); }
  void disarm(Waiter<Platform>& /*waiter*/) noexcept override { callback_.reset(); }

 private:
  typename Platform::StopToken token_;
  std::optional<typename Platform::template StopCallback<WakeSlot<Platform>>> callback_;
};

template <class Platform>
auto to_waitable(BasicLatch<Platform>& latch) noexcept {
  return typename BasicLatch<Platform>::IsSet(latch);
}

template <class Platform>
auto to_waitable(typename Platform::StopToken token) noexcept {
  return StopRequested<Platform>(std::move(token));
}

template <class Platform, std::derived_from<BasicWaitable<Platform>> Source>
Source to_waitable(Source source) {
  return source;
}

}  // namespace latchkey::detail

namespace latchkey {

// A Latch, a std::stop_token, or a Waitable such as cv.when(predicate) and watermark.at_least(n).
template <class T, class P = Platform>
concept WaitSource =
    std::same_as<T, BasicLatch<P>&> || std::same_as<std::remove_cvref_t<T>, typename P::StopToken> ||
    std::derived_from<std::remove_cvref_t<T>, BasicWaitable<P>>;

}  // namespace latchkey
