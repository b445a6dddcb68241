// PendingWait: one wait as a WaitLoop sees it. It lies in a coroutine's frame, or beside an Asio handler.
#pragma once

#include <latchkey/detail/reactor/ring.hpp>
#include <latchkey/detail/reactor/timer_heap.hpp>
#include <latchkey/detail/select/op_forest.hpp>
#include <latchkey/detail/wait/until.hpp>

#include <exception>

namespace latchkey::detail {

template <class Platform>
class WaitLoop;

// Where the op for one of a wait's sources is, while the wait is queued.
template <class Platform>
struct OpPlace {
  [[nodiscard]] WaitOp<Platform>& op() const noexcept { return group->ops.op(node); }

  typename OpForest<Platform>::Group* group = nullptr;
  std::uint32_t node = 0;
  DeathWatches deaths{};
};

template <class Platform>
class PendingWait : RingLink {
 public:
  PendingWait& operator=(PendingWait&&) = delete;

  // Whether a loop has it.
  [[nodiscard]] bool is_pending() const noexcept { return state_ == State::fresh || state_ == State::queued; }
  // Its name in an OpTree.
  [[nodiscard]] std::size_t id() const noexcept { return reinterpret_cast<std::uintptr_t>(this); }

  // Called once the wait has ended and left its loop, unless it was cancelled. It may destroy the wait.
  virtual void finish() = 0;
  // Called instead if the loop is destroyed first. It may destroy the wait too.
  virtual void abandon() noexcept = 0;

 protected:
  PendingWait() = default;
  PendingWait(PendingWait&& other) noexcept : state_(std::exchange(other.state_, State::outside)) {
    if (is_pending()) die("a wait was moved while its coroutine was suspended in it");
  }
  ~PendingWait() = default;

  // Returns false if it has been used before.
  [[nodiscard]] bool begin() noexcept {
    if (state_ != State::unused) return false;
    state_ = State::outside;
    return true;
  }

  // What a source threw, or why the wait could not be queued.
  std::exception_ptr error_;  // NOLINT(readability-identifier-naming)

 private:
  friend WaitLoop<Platform>;

  enum class State : std::uint8_t { unused, fresh, queued, outside };

  // These two are Awaited's, for all of its sources.
  virtual bool try_complete(bool last_look) = 0;
  virtual bool next_stage() = 0;

  [[nodiscard]] virtual std::span<OpPlace<Platform>> places() noexcept = 0;
  [[nodiscard]] virtual Awaited<Platform>& source(std::size_t index) noexcept = 0;
  // The limits of its present stage.
  [[nodiscard]] virtual Until<Platform> until() const = 0;
  [[nodiscard]] virtual bool stopped() const noexcept = 0;

  // Called once its ops have slots, and once they have been cancelled. In between, a request to stop must
  // mark the first slot as fired. detach() may come without attach().
  virtual void attach(WaitLoop<Platform>& loop) = 0;
  virtual void detach(WaitLoop<Platform>& loop) noexcept = 0;

  std::uint32_t steady_timer_ = kNoTimer;
  std::uint32_t wall_timer_ = kNoTimer;
  State state_ = State::unused;
};

}  // namespace latchkey::detail
