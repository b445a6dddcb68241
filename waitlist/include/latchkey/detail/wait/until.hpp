// Until: a deadline, a stop token, both or neither. It is the one way in which a wait gives up.
#pragma once

#include <latchkey/platform.hpp>

#include <type_traits>

namespace latchkey::detail {

template <class Platform>
class Until {
 public:
  using StopToken = typename Platform::StopToken;

  Until() = default;
  Until(Deadline deadline, const StopToken* stop = nullptr) noexcept : deadline_(deadline), stop_(stop) {}
  Until(const StopToken* stop) noexcept : stop_(stop) {}

  Until(const Duration auto& timeout, const StopToken* stop = nullptr)
      : deadline_(deadline_after<Platform>(timeout)), stop_(stop) {}

  template <TimePoint Time>
  Until(const Time& time, const StopToken* stop = nullptr) : stop_(stop) {
    const auto point = TimeTraits<Time>::to_chrono(time);
    using Clock = typename decltype(point)::clock;
    if constexpr (std::is_same_v<Clock, std::chrono::steady_clock>) {
      deadline_ = {saturate(point.time_since_epoch()), CLOCK_MONOTONIC};
    } else if constexpr (std::is_same_v<Clock, std::chrono::system_clock>) {
      deadline_ = {saturate(point.time_since_epoch()), CLOCK_REALTIME};
    } else {
      other_time_ = point.time_since_epoch();
      other_now_ = [] { return WideNanos(Clock::now().time_since_epoch()); };
    }
  }

  // How long to park for now. A clock that the kernel does not know may run slower than its own.
  [[nodiscard]] Deadline deadline() const {
    return other_now_ != nullptr ? deadline_in<Platform>(saturate(other_time_ - other_now_())) : deadline_;
  }

  [[nodiscard]] const StopToken* stop() const noexcept { return stop_; }
  [[nodiscard]] bool stopped() const noexcept { return stop_ != nullptr && stop_->stop_requested(); }
  [[nodiscard]] bool reached() const { return stopped() || expired<Platform>(deadline()); }

 private:
  Deadline deadline_;
  const StopToken* stop_ = nullptr;
  WideNanos (*other_now_)() = nullptr;
  WideNanos other_time_{};
};

}  // namespace latchkey::detail
