// Request: an Operation with its limits, as a value that may be moved until it is waited for. RequestedWait
// is the PendingWait that carries it out.
//
// A wait has room only for the limits that it was given, since there may be a million of them.
#pragma once

#include <latchkey/detail/reactor/operations.hpp>
#include <latchkey/detail/reactor/wait_loop.hpp>

namespace latchkey::detail {

struct NoTime {};
struct NoStop {};

// A Deadline on the monotonic clock, in half the room.
struct SteadyDeadline {
  Nanos at;
};

// `Time` is NoTime, a SteadyDeadline or a time point. `Stop` is NoStop or a stop token.
template <class Operation, class Time, class Stop>
struct Request {
  Operation operation;
  [[no_unique_address]] Time time;
  [[no_unique_address]] Stop stop;
};

// A call's name says whether it takes a time.
enum class Timing : std::uint8_t { none, duration, time_point };

template <class Make, class Time, class Stop, class... Arguments>
auto request_with(Time time, Stop stop, Arguments&&... arguments) {
  static_assert(
      std::invocable<Make, Arguments...>,
      "latchkey: this call cannot wait for that. The order is a stop token if any, then the time of a "
      "_for or _until form, then what to wait for");
  using Made = std::invoke_result_t<Make, Arguments...>;
  return Request<Made, Time, Stop>{Make{}(std::forward<Arguments>(arguments)...), time, std::move(stop)};
}

template <class Platform, class Make, Timing kTiming, class Stop, class First, class... Rest>
auto request_after_stop(Stop stop, First&& first, Rest&&... rest) {
  using Time = std::remove_cvref_t<First>;
  if constexpr (kTiming == Timing::duration) {
    static_assert(Duration<Time>,
                  "latchkey: a _for form takes a duration, with a unit, before what it waits for");
    return request_with<Make>(SteadyDeadline{deadline_after<Platform>(first).at}, std::move(stop),
                              std::forward<Rest>(rest)...);
  } else if constexpr (kTiming == Timing::time_point) {
    static_assert(TimePoint<Time>, "latchkey: an _until form takes a time point before what it waits for");
    return request_with<Make>(first, std::move(stop), std::forward<Rest>(rest)...);
  } else {
    return request_with<Make>(NoTime{}, std::move(stop), std::forward<First>(first),
                              std::forward<Rest>(rest)...);
  }
}

// Takes a call's arguments: a stop token if any, the time if `kTiming` has one, and then those of `Make`.
template <class Platform, class Make, Timing kTiming, class First, class... Rest>
auto make_request(First&& first, Rest&&... rest) {
  constexpr bool kIsToken = std::same_as<std::remove_cvref_t<First>, typename Platform::StopToken>;
  constexpr bool kIsSource = kTiming == Timing::none && requires { Make::kStopIsASource; };
  if constexpr (kIsToken && !kIsSource && sizeof...(Rest) > 0) {
    return request_after_stop<Platform, Make, kTiming>(std::forward<First>(first),
                                                       std::forward<Rest>(rest)...);
  } else {
    return request_after_stop<Platform, Make, kTiming>(NoStop{}, std::forward<First>(first),
                                                       std::forward<Rest>(rest)...);
  }
}

// Marks a slot as fired when a stop is requested.
template <class Platform, class Stop>
class StopSignal {
 public:
  explicit StopSignal(Stop stop) noexcept : stop_(std::move(stop)) {}
  StopSignal(StopSignal&& other) noexcept : stop_(std::move(other.stop_)) {}
  StopSignal& operator=(StopSignal&&) = delete;

  [[nodiscard]] const Stop* token() const noexcept { return &stop_; }
  void begin(const Waiter<Platform>& waiter) {
    callback_.emplace(stop_, Fire{waiter.table(), waiter.index()});
  }
  void end() noexcept { callback_.reset(); }

 private:
  struct Fire {
    void operator()() const noexcept {
      wake_now(table, [this](WakeBatch<Platform>& batch) { batch.add(index); });
    }
    const Table<Platform>& table;
    SlotIndex index;
  };

  Stop stop_;
  std::optional<typename Platform::template StopCallback<Fire>> callback_;
};

template <class Platform>
class StopSignal<Platform, NoStop> {
 public:
  explicit StopSignal(NoStop /*none*/) noexcept {}

  [[nodiscard]] static const typename Platform::StopToken* token() noexcept { return nullptr; }
  static void begin(const Waiter<Platform>& /*waiter*/) noexcept {}
  static void end() noexcept {}
};

template <class Platform, class Request>
class RequestedWait;

template <class Platform, class Operation, class Time, class Stop>
class RequestedWait<Platform, Request<Operation, Time, Stop>> : public PendingWait<Platform> {
 public:
  static constexpr bool kMayGiveUp = !std::same_as<Time, NoTime> || !std::same_as<Stop, NoStop>;
  // Whether it begins and ends with its caller's lock held.
  static constexpr bool kHoldsLock = requires { Operation::kHoldsLock; };

  // Looks for the first time, outside any loop. Returns whether the wait is complete.
  [[nodiscard]] bool look_at_once() {
    while (operation_.try_complete()) {
      if (!next_stage()) return true;
    }
    return false;
  }

  // Call one of these two, once, when the wait is in no loop any more.
  auto take_result() {
    const OnExit end([this] { discard(); });
    if (this->error_) std::rethrow_exception(this->error_);
    return operation_.result(completed_);
  }
  void discard() noexcept {
    if constexpr (requires { operation_.discard(); }) operation_.discard();
  }

 protected:
  explicit RequestedWait(Request<Operation, Time, Stop>&& request)
      : operation_(std::move(request.operation)), time_(request.time), stop_(std::move(request.stop)) {}
  RequestedWait(RequestedWait&&) = default;  // NOLINT(performance-noexcept-move-constructor)
  ~RequestedWait() = default;

  Operation& operation() noexcept { return operation_; }

 private:
  bool try_complete(bool last_look) final {
    const auto prepare = [](auto& source) {
      if constexpr (requires { source.prepare_last_look(); }) source.prepare_last_look();
    };
    if (last_look) operation_.for_each_source(prepare);
    return operation_.try_complete();
  }

  bool next_stage() final {
    completed_ = !operation_.next_stage();
    return !completed_;
  }

  [[nodiscard]] std::span<OpPlace<Platform>> places() noexcept final { return places_; }

  [[nodiscard]] Awaited<Platform>& source(std::size_t index) noexcept final {
    std::array<Awaited<Platform>*, Operation::kSources> sources{};
    operation_.for_each_source(
        [next = sources.begin()](Awaited<Platform>& each) mutable { *next++ = &each; });
    return *sources[index];
  }

  [[nodiscard]] Until<Platform> until() const final {
    if constexpr (kHoldsLock) {
      if (!operation_.heeds_limits()) return {};
    }
    if constexpr (std::same_as<Time, NoTime>) {
      return {stop_.token()};
    } else if constexpr (std::same_as<Time, SteadyDeadline>) {
      return {Deadline{time_.at}, stop_.token()};
    } else {
      return {time_, stop_.token()};
    }
  }

  [[nodiscard]] bool stopped() const noexcept final { return Until<Platform>(stop_.token()).stopped(); }

  void attach(WaitLoop<Platform>& loop) final {
    operation_.for_each_source([&](auto& source) {
      if constexpr (requires { source.attach(loop, *this); }) source.attach(loop, *this);
    });
    stop_.begin(places_[0].op().waiter());
  }

  void detach(WaitLoop<Platform>& loop) noexcept final {
    stop_.end();
    operation_.for_each_source([&](auto& source) {
      if constexpr (requires { source.detach(loop); }) source.detach(loop);
    });
  }

  bool completed_ = false;
  std::array<OpPlace<Platform>, Operation::kSources> places_{};
  Operation operation_;
  [[no_unique_address]] Time time_;
  [[no_unique_address]] StopSignal<Platform, Stop> stop_;
};

template <class Result>
inline constexpr bool kIsUnlessGivenUp = false;
template <class T>
inline constexpr bool kIsUnlessGivenUp<UnlessGivenUp<T>> = true;

// A wait's result as its caller gets it.
template <bool kMayBeEmpty>
auto unwrapped_result(auto& wait) {
  using Result = decltype(wait.take_result());
  if constexpr (!kIsUnlessGivenUp<Result>) {
    return wait.take_result();
  } else if constexpr (kMayBeEmpty) {
    return std::optional<typename Result::value_type>(wait.take_result());
  } else {
    return *wait.take_result();
  }
}

}  // namespace latchkey::detail
