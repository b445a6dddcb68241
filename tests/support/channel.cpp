#include "support/channel.hpp"

#include <latchkey/condition_variable.hpp>
#include <latchkey/wait_any.hpp>
#include <latchkey/wait_set.hpp>
#include <latchkey/watermark.hpp>

#include <mutex>
#include <thread>

#include "support/pipe.hpp"

namespace latchkey::test {
namespace {

// Calls the one that suits the timeout.
bool timed(const Timeout& timeout, auto wait_for, auto wait_until) {
  const auto choose = [&]<class T>(const T& limit) {
    if constexpr (Duration<T>) {
      return wait_for(limit);
    } else {
      return wait_until(limit);
    }
  };
  return std::visit(choose, timeout);
}

class Counter {
 public:
  void store(std::uint64_t value) { value_.store(value, std::memory_order_release); }
  [[nodiscard]] auto reached(std::uint64_t value) const {
    return [this, value] { return value_.load(std::memory_order_acquire) >= value; };
  }

 private:
  std::atomic<std::uint64_t> value_{0};
};

class ByLatch final : public Channel {
  void publish(std::uint64_t value) override {
    counter_.store(value);
    latch_.set();
  }
  void await(std::uint64_t value) override {
    while (!arrived(value)) latch_.wait();
  }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    while (!arrived(value)) {
      if (!timed(
              timeout, [&](auto span) { return latch_.wait_for(span); },
              [&](auto time) { return latch_.wait_until(time); })) {
        return false;
      }
    }
    return true;
  }
  bool arrived(std::uint64_t value) {
    latch_.reset();
    return counter_.reached(value)();
  }

  Counter counter_;
  Latch latch_;
};

class ByNotify : public Channel {
 public:
  explicit ByNotify(bool all) : all_(all) {}

  void publish(std::uint64_t value) override {
    counter.store(value);
    all_ ? cv.notify_all() : cv.notify_one();
  }
  void await(std::uint64_t value) override { cv.wait(counter.reached(value)); }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    return timed(
        timeout, [&](auto span) { return cv.wait_for(span, counter.reached(value)); },
        [&](auto time) { return cv.wait_until(time, counter.reached(value)); });
  }

 protected:
  Counter counter;
  ConditionVariable cv;

 private:
  bool all_;
};

class ByAdvance : public Channel {
 public:
  explicit ByAdvance(bool exclusive) : exclusive_(exclusive) {}

  void publish(std::uint64_t value) override {
    exclusive_ ? mark.advance_exclusive(value) : mark.advance(value);
  }
  void await(std::uint64_t value) override { std::ignore = mark.wait(value); }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    return timed(
        timeout, [&](auto span) { return mark.wait_for(span, value); },
        [&](auto time) { return mark.wait_until(time, value); });
  }

 protected:
  Watermark mark;

 private:
  bool exclusive_;
};

// A set with one source that each wait replaces.
class Follower {
 public:
  void await(const auto& what) {
    set.modify(source_, what);
    set.wait();
  }
  bool await_within(const Timeout& timeout, const auto& what) {
    set.modify(source_, what);
    return timed(
        timeout, [&](auto span) { return !set.wait_for(span).empty(); },
        [&](auto time) { return !set.wait_until(time).empty(); });
  }

  WaitSet set;

 private:
  Source source_ = set.add(std::stop_token(), 0);
};

class BySetOnFutex final : public ByAdvance {
 public:
  BySetOnFutex() : ByAdvance(/*exclusive=*/true) {}
  void await(std::uint64_t value) override { follower_.await(mark.at_least(value)); }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    return follower_.await_within(timeout, mark.at_least(value));
  }

 private:
  Follower follower_;
};

class BySetInEpoll final : public ByNotify {
 public:
  BySetInEpoll() : ByNotify(/*all=*/false) { follower_.set.add(idle_.reader(), Io::readable, 1); }
  void await(std::uint64_t value) override { follower_.await(cv.when(counter.reached(value))); }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    return follower_.await_within(timeout, cv.when(counter.reached(value)));
  }

 private:
  Pipe idle_;
  Follower follower_;
};

class ByWaitAny final : public ByAdvance {
 public:
  ByWaitAny() : ByAdvance(/*exclusive=*/false) {}
  void await(std::uint64_t value) override { wait_any(idle_, mark.at_least(value)); }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    return timed(
        timeout, [&](auto span) { return wait_any_for(span, idle_, mark.at_least(value)).has_value(); },
        [&](auto time) { return wait_any_until(time, idle_, mark.at_least(value)).has_value(); });
  }

 private:
  Latch idle_;
};

class ByMutex final : public Channel {
  void publish(std::uint64_t value) override {
    std::unique_lock lock(mutex_);
    value_ = value;
    lock.unlock();
    cv_.notify_one();
  }
  void await(std::uint64_t value) override {
    std::unique_lock lock(mutex_);
    cv_.wait(lock, [&] { return value_ >= value; });
  }
  bool await_within(const Timeout& timeout, std::uint64_t value) override {
    std::unique_lock lock(mutex_);
    const auto reached = [&] { return value_ >= value; };
    return timed(
        timeout, [&](auto span) { return cv_.wait_for(lock, span, reached); },
        [&](auto time) { return cv_.wait_until(lock, time, reached); });
  }

  std::mutex mutex_;
  std::uint64_t value_ = 0;
  ConditionVariable cv_;
};

}  // namespace

std::unique_ptr<Channel> make_channel(Way way) {
  switch (way) {
    case Way::latch:
      return std::make_unique<ByLatch>();
    case Way::notify_one:
    case Way::notify_all:
      return std::make_unique<ByNotify>(way == Way::notify_all);
    case Way::advance:
    case Way::advance_exclusive:
      return std::make_unique<ByAdvance>(way == Way::advance_exclusive);
    case Way::set_on_futex:
      return std::make_unique<BySetOnFutex>();
    case Way::set_in_epoll:
      return std::make_unique<BySetInEpoll>();
    case Way::wait_any:
      return std::make_unique<ByWaitAny>();
    case Way::with_mutex:
      break;
  }
  return std::make_unique<ByMutex>();
}

std::ostream& operator<<(std::ostream& out, Way way) {
  constexpr std::array kNames{"latch",        "notify_one",   "notify_all", "advance",   "advance_exclusive",
                              "set_on_futex", "set_in_epoll", "wait_any",   "with_mutex"};
  return out << kNames.at(static_cast<std::size_t>(way));
}

bool hand_back_and_forth(Way way, std::uint64_t rounds) {
  const auto there = make_channel(way);
  const auto back = make_channel(way);
  std::uint64_t data = 0;
  const std::jthread other([&] {
    for (std::uint64_t round = 1; round <= rounds; ++round) {
      there->await(round);
      ++data;
      back->publish(round);
    }
  });
  bool arrived = true;
  for (std::uint64_t round = 1; round <= rounds; ++round) {
    there->publish(round);
    back->await(round);
    arrived &= data++ == 2 * round - 1;
  }
  return arrived;
}

}  // namespace latchkey::test
