// Channel<T, N>: a queue of at most N items, first in first out, for any number of senders and receivers.
//
//   latchkey::Channel<Job, 256> jobs;
//   jobs.send(job);  ...  jobs.close();         for (Job& job : jobs) run(job);
//
// Each item is received once, whole and in order. One whose send returned true is received before "closed"
// is. A send that fails leaves the caller its value, and a receive that gives up takes nothing. It allocates
// nothing, and must outlive every call on it: a send may still be running when its item has been received.
//
// In a Region T must be trivially copyable. A member that is killed at any instruction blocks nobody and
// tears nothing: at most the item in its own hands is lost.
//
// detail/channel/ring.hpp has the states of a cell, and detail/channel/core.hpp closing and waking.
#pragma once

#include <latchkey/detail/channel/waits.hpp>

#include <iterator>

namespace latchkey {

namespace detail {
struct ChannelAccess;
}

enum class SendStatus : std::uint8_t { sent, full, closed };

// What try_receive() returns: an item, or none.
template <class T>
class Received : public std::optional<T> {
 public:
  // Whether there is no item because the Channel is closed and drained, so that there never will be.
  [[nodiscard]] bool closed() const noexcept { return closed_; }

 private:
  template <class Platform, class Item, std::size_t kCapacity>
  friend class BasicChannel;

  template <class Platform, std::size_t kCapacity>
  explicit Received(detail::ChannelCore<Platform, T, kCapacity>& core)
      : closed_(core.try_receive(*this) == detail::Readiness::closed) {}

  bool closed_;
};

template <class Platform, class T, std::size_t kCapacity>
class BasicChannel {
  static_assert(kCapacity > 0, "a Channel needs room for at least one item");
  static_assert(std::is_object_v<T> && !std::is_array_v<T> && !std::is_const_v<T>,
                "a Channel cannot hold a reference, an array or a const type");
  static_assert(std::is_nothrow_move_constructible_v<T>, "a Channel's type must move without throwing");

  using StopToken = typename Platform::StopToken;
  using Side = detail::Side;
  using Core = detail::ChannelCore<Platform, T, kCapacity>;
  template <Side kSide, class Attempt>
  using Wait = detail::ChannelWait<Platform, Core, kSide, Attempt>;

 public:
  using value_type = T;
  using Readable = Wait<Side::receive, detail::Observe<Side::receive>>;
  using Writable = Wait<Side::send, detail::Observe<Side::send>>;
  class Iterator;

  constexpr BasicChannel() noexcept = default;
  BasicChannel(const BasicChannel&) = delete;
  BasicChannel& operator=(const BasicChannel&) = delete;

  // Each waits for room, and returns false if the Channel is closed or the wait gives up.

  template <std::convertible_to<T> Value = T>
  bool send(Value&& value) {
    return send_within(std::forward<Value>(value));
  }

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] bool send_for(const Duration auto& timeout, Value&& value) {
    return send_within(std::forward<Value>(value), timeout);
  }

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] bool send_until(const TimePoint auto& time, Value&& value) {
    return send_within(std::forward<Value>(value), time);
  }

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] bool send(const StopToken& stop, Value&& value) {
    return send_within(std::forward<Value>(value), &stop);
  }

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] bool send_for(const StopToken& stop, const Duration auto& timeout, Value&& value) {
    return send_within(std::forward<Value>(value), timeout, &stop);
  }

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] bool send_until(const StopToken& stop, const TimePoint auto& time, Value&& value) {
    return send_within(std::forward<Value>(value), time, &stop);
  }

  // Each waits for an item, and returns none if the Channel is closed and drained or the wait gives up.

  [[nodiscard]] std::optional<T> receive() { return receive_within(); }
  [[nodiscard]] std::optional<T> receive_for(const Duration auto& timeout) { return receive_within(timeout); }
  [[nodiscard]] std::optional<T> receive_until(const TimePoint auto& time) { return receive_within(time); }
  [[nodiscard]] std::optional<T> receive(const StopToken& stop) { return receive_within(&stop); }

  [[nodiscard]] std::optional<T> receive_for(const StopToken& stop, const Duration auto& timeout) {
    return receive_within(timeout, &stop);
  }

  [[nodiscard]] std::optional<T> receive_until(const StopToken& stop, const TimePoint auto& time) {
    return receive_within(time, &stop);
  }

  // These two never wait.

  template <std::convertible_to<T> Value = T>
  [[nodiscard]] SendStatus try_send(Value&& value) {
    detail::Send<T, Value> attempt(std::forward<Value>(value));
    return !attempt(core_) ? SendStatus::full : attempt.result() ? SendStatus::sent : SendStatus::closed;
  }

  [[nodiscard]] Received<T> try_receive() { return Received<T>(core_); }

  // Each sends items in order, and returns an iterator to the first that it did not send. Those of other
  // senders may come in between.

  template <std::input_iterator In>
  In send_batch(In first, const std::sentinel_for<In> auto& last) {
    while (first != last && send(*first)) ++first;
    return first;
  }

  template <std::input_iterator In>
  [[nodiscard]] In try_send_batch(In first, const std::sentinel_for<In> auto& last) {
    while (first != last && try_send(*first) == SendStatus::sent) ++first;
    return first;
  }

  // Each writes up to `most` items to `out`, and returns how many. This one waits for the first only.

  template <std::output_iterator<T> Out>
  [[nodiscard]] std::size_t receive_batch(Out out, std::size_t most) {
    std::optional<T> first = most != 0 ? receive() : no_item();
    if (!first) return 0;
    *out = std::move(*first);
    return 1 + try_receive_batch(std::move(++out), most - 1);
  }

  template <std::output_iterator<T> Out>
  [[nodiscard]] std::size_t try_receive_batch(Out out, std::size_t most) {
    for (std::size_t count = 0; count < most; ++count, ++out) {
      Received<T> next = try_receive();
      if (!next) return count;
      *out = std::move(*next);
    }
    return most;
  }

  // A range that receives as it goes, and ends when the Channel is closed and drained.
  [[nodiscard]] Iterator begin() { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const noexcept { return {}; }

  // Ends all sending, for good. The items inside can still be received. It never waits, and is safe in a
  // signal handler.
  void close() noexcept { core_.close(); }
  [[nodiscard]] bool closed() const noexcept { return core_.closed(); }
  // Whether it is closed, and no item is left.
  [[nodiscard]] bool drained() noexcept {
    return core_.readiness(Side::receive) == detail::Readiness::closed;
  }

  // Counts items that are still being sent, and is out of date at once if others use the Channel.
  [[nodiscard]] std::size_t size() const noexcept { return core_.size(); }
  [[nodiscard]] static constexpr std::size_t capacity() noexcept { return kCapacity; }

  // Sources for a WaitSet or wait_any, ready while a receive or a send would not wait. They take nothing, so
  // another thread may come first: follow them with a try_ call.
  [[nodiscard]] Readable readable() noexcept { return {core_, {}}; }
  [[nodiscard]] Writable writable() noexcept { return {core_, {}}; }

  // Common mistakes. The compiler quotes the line.
  void send_for(const TimePoint auto&, auto&&) = delete;   // A time point goes with send_until.
  void send_until(const Duration auto&, auto&&) = delete;  // A duration goes with send_for.
  void receive_for(const TimePoint auto&) = delete;        // A time point goes with receive_until.
  void receive_until(const Duration auto&) = delete;       // A duration goes with receive_for.

 private:
  friend detail::ChannelAccess;

  template <class Value>
  bool send_within(Value&& value, const auto&... until) {
    detail::Send<T, Value> attempt(std::forward<Value>(value));
    complete<Side::send>([&](Core& core) { return attempt(core); }, until...);
    return attempt.result();
  }

  // GCC fills an empty optional with zeros if it can make it at compile time, which is slow for a large T.
  static std::optional<T> no_item(std::nullopt_t none = std::nullopt) noexcept { return none; }

  std::optional<T> receive_within(const auto&... until) {
    std::optional<T> item = no_item();
    receive_into(item, until...);
    return item;
  }

  void receive_into(std::optional<T>& item, const auto&... until) {
    complete<Side::receive>([&](Core& core) { return core.try_receive(item) != detail::Readiness::blocked; },
                            until...);
  }

  template <Side kSide, class Attempt>
  void complete(Attempt attempt, const auto&... until) {
    if (!attempt(core_))
      detail::block(Wait<kSide, Attempt>(core_, attempt), detail::Until<Platform>(until...));
  }

  Core core_;
};

template <class Platform, class T, std::size_t kCapacity>
class BasicChannel<Platform, T, kCapacity>::Iterator {
 public:
  using value_type = T;
  using difference_type = std::ptrdiff_t;

  [[nodiscard]] T& operator*() const { return *current(); }
  [[nodiscard]] bool operator==(std::default_sentinel_t /*end*/) const { return !current(); }

  Iterator& operator++() noexcept {
    item_.reset();
    return *this;
  }
  void operator++(int) noexcept { ++*this; }

 private:
  friend BasicChannel;
  explicit Iterator(BasicChannel& channel) noexcept : channel_(&channel) {}

  // It receives only when it is asked, since a view such as take() steps past the last item that it wants.
  std::optional<T>& current() const {
    if (!item_) channel_->receive_into(item_);
    return item_;
  }

  BasicChannel* channel_;
  mutable std::optional<T> item_;
};

template <class T, std::size_t kCapacity>
using Channel = BasicChannel<Platform, T, kCapacity>;

namespace detail {

// A send and a receive as sources whose try_complete() does the work, once. They may be moved until they are
// started. Afterwards result() is what send() or receive() would have returned.
struct ChannelAccess {
  // `value` must outlive the source.
  template <class Platform, class T, std::size_t kCapacity, std::convertible_to<T> Value = T>
  static auto sending(BasicChannel<Platform, T, kCapacity>& channel, Value&& value) {
    return ChannelWait<Platform, decltype(channel.core_), Side::send, Send<T, Value>>(
        channel.core_, Send<T, Value>(std::forward<Value>(value)));
  }

  template <class Platform, class T, std::size_t kCapacity>
  static auto receiving(BasicChannel<Platform, T, kCapacity>& channel) {
    return ChannelWait<Platform, decltype(channel.core_), Side::receive, Receive<T>>(channel.core_, {});
  }
};

}  // namespace detail
}  // namespace latchkey
