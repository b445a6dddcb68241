// Semaphore: a count of permits, with the calls of std::counting_semaphore. Each takes a count last.
//
//   latchkey::Semaphore permits{4};
//   latchkey::Permit one = permits.hold();      // goes back at the end of the scope
//   permits.release();  ...  permits.acquire();      // or as a signal, from any thread to any other
//
// Permits are conserved, whoever times out or is cancelled. Sleepers are served in order. A running thread
// may overtake them, but once the first has waited about a millisecond, permits collect until it has all it
// asked for. In a Region, those that were taken by hold() go back when their holder dies, and no others do.
//
// release never waits or allocates, keeps errno, and is safe in a signal handler. The Semaphore may be
// destroyed once every wait has returned, even while the release that ended it has not.
//
// detail/counting/semaphore_core.hpp has its word, and detail/lock/fair_wait.hpp its line.
#pragma once

#include <latchkey/detail/counting/semaphore_waits.hpp>

namespace latchkey {

namespace detail {
struct SemaphoreAccess;
}

template <class Platform>
class BasicSemaphore;

// Permits that go back to their Semaphore at the end of the scope. It belongs to no thread, and must not
// outlive the Semaphore. In the child of a fork, one in a Region is still the parent's.
template <class Platform>
class [[nodiscard]] BasicPermit {
 public:
  BasicPermit() = default;
  BasicPermit(BasicPermit&& other) noexcept
      : core_(other.core_), count_(std::exchange(other.count_, 0)), hold_(other.hold_) {}

  BasicPermit& operator=(BasicPermit other) noexcept {
    std::swap(core_, other.core_);
    std::swap(count_, other.count_);
    std::swap(hold_, other.hold_);
    return *this;
  }

  ~BasicPermit() { release(); }

  // Zero once it has been released or moved from.
  [[nodiscard]] std::ptrdiff_t count() const noexcept { return count_; }

  // Gives them back before the end of the scope. It never waits.
  void release() noexcept {
    const std::uint32_t count = std::exchange(count_, 0);
    if (count == 0) return;
    if (!hold_.in_region()) return core_->release(count);
    hold_.end(core_,
              [](const detail::Holds<Platform>& holds, detail::HoldIndex index) { holds.settle(index); });
  }

 private:
  friend BasicSemaphore<Platform>;
  BasicPermit(detail::SemaphoreCore<Platform>& core, std::uint32_t count,
              detail::HoldOwner<Platform> hold = {}) noexcept
      : core_(&core), count_(count), hold_(hold) {}

  detail::SemaphoreCore<Platform>* core_ = nullptr;
  std::uint32_t count_ = 0;
  detail::HoldOwner<Platform> hold_;
};

template <class Platform>
class BasicSemaphore {
  using StopToken = typename Platform::StopToken;
  using Permit = BasicPermit<Platform>;

 public:
  using Available = detail::PermitsAvailable<Platform>;

  [[nodiscard]] static constexpr std::ptrdiff_t max() noexcept { return detail::kMostPermits; }

  constexpr BasicSemaphore() noexcept = default;
  constexpr explicit BasicSemaphore(std::ptrdiff_t permits) : core_(checked(permits)) {}
  BasicSemaphore(const BasicSemaphore&) = delete;
  BasicSemaphore& operator=(const BasicSemaphore&) = delete;

  // How many permits are free.
  [[nodiscard]] std::ptrdiff_t value() noexcept {
    return detail::settle_dead<Platform>(core_), core_.peek().free;
  }

  [[gnu::always_inline]] void release(std::ptrdiff_t count = 1) noexcept {
    if (count < 0 || count > max()) detail::die(kBadCount);
    core_.release(static_cast<std::uint32_t>(count));
  }

  [[gnu::always_inline]] void acquire(std::ptrdiff_t count = 1) { acquire_within(count); }

  // Each takes all that it asks for or none, and returns whether it has.

  [[nodiscard]] bool try_acquire(std::ptrdiff_t count = 1) { return acquire_within(count, detail::kAlready); }
  [[nodiscard]] bool acquire(const StopToken& stop, std::ptrdiff_t count = 1) {
    return acquire_within(count, &stop);
  }

  [[nodiscard]] bool try_acquire_for(const Duration auto& timeout, std::ptrdiff_t count = 1) {
    return acquire_within(count, timeout);
  }

  [[nodiscard]] bool try_acquire_until(const TimePoint auto& time, std::ptrdiff_t count = 1) {
    return acquire_within(count, time);
  }

  [[nodiscard]] bool try_acquire_for(const StopToken& stop, const Duration auto& timeout,
                                     std::ptrdiff_t count = 1) {
    return acquire_within(count, timeout, &stop);
  }

  [[nodiscard]] bool try_acquire_until(const StopToken& stop, const TimePoint auto& time,
                                       std::ptrdiff_t count = 1) {
    return acquire_within(count, time, &stop);
  }

  // The same, with a Permit as the result.

  Permit hold(std::ptrdiff_t count = 1) { return *hold_within(count); }
  [[nodiscard]] std::optional<Permit> try_hold(std::ptrdiff_t count = 1) {
    return hold_within(count, detail::kAlready);
  }

  [[nodiscard]] std::optional<Permit> hold(const StopToken& stop, std::ptrdiff_t count = 1) {
    return hold_within(count, &stop);
  }

  [[nodiscard]] std::optional<Permit> try_hold_for(const Duration auto& timeout, std::ptrdiff_t count = 1) {
    return hold_within(count, timeout);
  }

  [[nodiscard]] std::optional<Permit> try_hold_until(const TimePoint auto& time, std::ptrdiff_t count = 1) {
    return hold_within(count, time);
  }

  [[nodiscard]] std::optional<Permit> try_hold_for(const StopToken& stop, const Duration auto& timeout,
                                                   std::ptrdiff_t count = 1) {
    return hold_within(count, timeout, &stop);
  }

  [[nodiscard]] std::optional<Permit> try_hold_until(const StopToken& stop, const TimePoint auto& time,
                                                     std::ptrdiff_t count = 1) {
    return hold_within(count, time, &stop);
  }

  // A source for a WaitSet or wait_any, ready while try_acquire(count) would succeed. It takes nothing.
  [[nodiscard]] Available available(std::ptrdiff_t count = 1) { return {core_, checked(count)}; }

  // Common mistakes. The compiler quotes the line.
  bool try_acquire_for(std::integral auto, auto...) = delete;     // The timeout comes first, with a unit.
  bool try_acquire_for(const TimePoint auto&, auto...) = delete;  // A time point goes with try_acquire_until.
  bool try_acquire_until(const Duration auto&, auto...) = delete;  // A duration goes with try_acquire_for.

 private:
  friend detail::SemaphoreAccess;
  using Acquiring = detail::PermitWait<Platform>;
  class Holding;

  static constexpr std::string_view kBadCount = "a Semaphore's counts must be from 0 to 2,147,483,647";

  static constexpr std::uint32_t checked(std::ptrdiff_t count) {
    if (count < 0 || count > max()) detail::misuse(kBadCount);
    return static_cast<std::uint32_t>(count);
  }

  [[gnu::always_inline]] bool acquire_within(std::ptrdiff_t count, const auto&... until) {
    return core_.try_take_unreserved(checked(count)) || block_to_acquire(checked(count), until...);
  }

  [[gnu::noinline]] bool block_to_acquire(std::uint32_t count, const auto&... until) {
    Acquiring source(core_, count);
    return source.try_complete() || detail::block<Platform>(source, detail::Until<Platform>(until...));
  }

  std::optional<Permit> hold_within(std::ptrdiff_t count, const auto&... until) {
    if (detail::Runtime<Platform>::region_of(this) != nullptr) return block_to_hold(count, until...);
    if (!acquire_within(count, until...)) return std::nullopt;
    return Permit(core_, checked(count));
  }

  [[gnu::noinline]] std::optional<Permit> block_to_hold(std::ptrdiff_t count, const auto&... until) {
    Holding source(core_, checked(count));
    if (!source.try_complete() && !detail::block<Platform>(source, detail::Until<Platform>(until...)))
      return std::nullopt;
    return source.permit();
  }

  detail::SemaphoreCore<Platform> core_{0};
};

// If it is destroyed with its Permit, that goes back.
template <class Platform>
class BasicSemaphore<Platform>::Holding final : public detail::PermitWait<Platform> {
 public:
  Holding(detail::SemaphoreCore<Platform>& semaphore, std::uint32_t permits) noexcept
      : Acquiring(semaphore, permits, detail::Runtime<Platform>::region_of(&semaphore)) {}

  [[nodiscard]] bool try_complete() override {
    if (!Acquiring::try_complete()) return false;
    permit_ = Permit(this->core(), this->count(), this->hold());
    return true;
  }

  Permit permit() noexcept { return std::move(permit_); }

 private:
  Permit permit_;
};

namespace detail {

// For a Reactor. Each is an Awaited that takes the permits as it completes, and is movable until it is
// started.
struct SemaphoreAccess {
  template <class Platform>
  static auto acquiring(BasicSemaphore<Platform>& semaphore, std::ptrdiff_t count = 1) {
    return PermitWait<Platform>(semaphore.core_, semaphore.checked(count));
  }

  // Afterwards, take its permit().
  template <class Platform>
  static auto holding(BasicSemaphore<Platform>& semaphore, std::ptrdiff_t count = 1) {
    return typename BasicSemaphore<Platform>::Holding(semaphore.core_, semaphore.checked(count));
  }
};

}  // namespace detail

using Semaphore = BasicSemaphore<Platform>;
using Permit = BasicPermit<Platform>;

}  // namespace latchkey
