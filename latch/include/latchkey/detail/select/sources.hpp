// What a WaitSet or wait_any accepts, and how each becomes a Waitable.
#pragma once

#include <latchkey/latch.hpp>

namespace latchkey::detail {

// Ready once a stop has been requested.
template <class Platform>
class StopRequested final : public Awaited<Platform> {
 public:
  explicit StopRequested(typename Platform::StopToken token) noexcept : token_(std::move(token)) {}
  StopRequested(StopRequested&& other) noexcept : token_(std::move(other.token_)) {}
  StopRequested& operator=(StopRequested&&) = delete;

  [[nodiscard]] bool try_complete() override { return token_.stop_requested(); }
  [[nodiscard]] WaitSubject subject() const noexcept override { return {WaitKind::stop}; }

 private:
  struct Fire {
    void operator()() const noexcept {
      wake_now(table, [this](WakeBatch<Platform>& batch) { batch.add_if_watching(index, 0); });
    }
    const Table<Platform>& table;
    SlotIndex index;
  };

  void enqueue(Waiter<Platform>& waiter) override {
    waiter.watch(0);
    callback_.emplace(token_, Fire{waiter.table(), waiter.index()});
  }

  void cancel(const Waiter<Platform>& waiter, bool /*used_wake*/) noexcept override {
    callback_.reset();
    waiter.unwatch();
  }

  typename Platform::StopToken token_;
  std::optional<typename Platform::template StopCallback<Fire>> callback_;
};

template <class Platform>
auto to_waitable(BasicLatch<Platform>& latch) noexcept {
  return typename BasicLatch<Platform>::IsSet(latch);
}

template <class Platform>
auto to_waitable(typename Platform::StopToken token) noexcept {
  return StopRequested<Platform>(std::move(token));
}

template <class Platform, std::derived_from<Awaited<Platform>> Source>
Source to_waitable(Source source) {
  return source;
}

}  // namespace latchkey::detail

namespace latchkey {

// A Latch, a std::stop_token, or a Waitable such as cv.when(predicate) and watermark.at_least(n).
template <class T, class P = Platform>
concept WaitSource =
    std::same_as<T, BasicLatch<P>&> || std::same_as<std::remove_cvref_t<T>, typename P::StopToken> ||
    std::derived_from<std::remove_cvref_t<T>, detail::Awaited<P>>;

}  // namespace latchkey
