#include <latchkey/watermark.hpp>

#include <list>

#include "observer.hpp"

namespace latchkey::test {
namespace {

class Marks {
 public:
  explicit Marks(std::uint64_t start) : mark_(start), value_(start) {}

  void step(Script& script) {
    const std::uint64_t position = near_value(script);
    switch (script.below(8)) {
      case 0:
        mark_.advance(position);
        grow(position);
        break;
      case 1:
        // Enough to raise the threshold.
        for (unsigned left = script.flip() ? 1 : 8 * script.below(256); left > 0; --left) {
          mark_.advance_exclusive(value_ + 1);
          grow(value_ + 1);
        }
        break;
      case 2:
        if (!waiters_.empty()) waiters_.erase(std::next(waiters_.begin(), script.below(waiters_.size())));
        break;
      case 3:
        require(mark_.wait_for(std::chrono::seconds(0), position) == (value_ >= position), "a look is right");
        if (script.below(32) == 31) mark_.close(), closed_ = true;
        break;
      default:
        if (!ends_wait_for(position) && waiters_.size() < 32)
          waiters_.emplace_back(position, mark_.at_least(position));
    }
    require(mark_.value() == value_ && mark_.closed() == closed_, "it keeps the maximum until it is closed");
    waiters_.remove_if([this](Waiter& waiter) {
      waiter.observer.require_woken(ends_wait_for(waiter.target));
      return ends_wait_for(waiter.target);
    });
  }

 private:
  struct Waiter {
    Waiter(std::uint64_t position, const Watermark::AtLeast& source) : target(position), observer(source) {}
    std::uint64_t target;
    Observer observer;
  };

  std::uint64_t near_value(Script& script) const {
    const std::uint64_t distance = script.below(256);
    return value_ - 4 + (distance << (4 * script.below(3)));  // May wrap, at either end.
  }

  [[nodiscard]] bool ends_wait_for(std::uint64_t target) const { return closed_ || value_ >= target; }
  void grow(std::uint64_t position) { value_ = closed_ ? value_ : std::max(value_, position); }

  Watermark mark_;
  std::uint64_t value_;
  bool closed_ = false;
  std::list<Waiter> waiters_;
};

}  // namespace

void play_watermark(Script script) {
  constexpr std::array kStarts{4UL, (1UL << 32) - 100, (1UL << 63) - 100, UINT64_MAX - 5'000};
  for (Marks marks(script.one_of(kStarts)); !script.ended();) marks.step(script);
}

}  // namespace latchkey::test
