// One loop's waits for descriptors. Any number may be for the same one.
//
// epoll reports a descriptor once, and then ignores it until it is awaited again. So a wait costs one call of
// epoll_ctl, and a descriptor that nobody awaits may be closed with no word to the loop.
#pragma once

#include <latchkey/detail/reactor/capture.hpp>
#include <latchkey/detail/reactor/ring.hpp>
#include <latchkey/detail/select/op_forest.hpp>

#include <deque>

namespace latchkey::detail {

template <class Platform>
class DescriptorWaits;

template <class Platform>
class DescriptorReady final : public Awaited<Platform>, RingLink {
 public:
  DescriptorReady(int fd, Io io) noexcept : fd_(fd), wanted_(io) {}

  [[nodiscard]] bool try_complete() override { return found_ != Io::none; }
  [[nodiscard]] WaitSubject subject() const noexcept override {
    return {WaitKind::descriptors, nullptr, static_cast<std::uint64_t>(fd_)};
  }

  void attach(auto& loop, auto& wait) noexcept {
    waits_ = &loop.descriptors();
    id_ = wait.id();
  }
  void detach(auto& /*loop*/) noexcept {
    if (!is_alone()) waits_->leave(*this);
  }

  // The loop may not have asked epoll since the descriptor became ready.
  void prepare_last_look() {
    if (found_ == Io::none) found_ = Platform::Poller::look_at(fd_, wanted_);
  }

  friend bool fell_short(const DescriptorReady& ready) noexcept { return !has(ready.found_, ready.wanted_); }

 private:
  friend DescriptorWaits<Platform>;

  void enqueue(Waiter<Platform>& waiter) override {
    waiter.watch(0);
    if (is_alone()) waits_->join(*this);
  }

  DescriptorWaits<Platform>* waits_ = nullptr;
  std::size_t id_ = 0;
  int fd_;
  Io wanted_;
  Io found_ = Io::none;
};

template <class Platform>
class DescriptorWaits {
 public:
  using Wait = DescriptorReady<Platform>;

  explicit DescriptorWaits(OpForest<Platform>& forest) noexcept : forest_(forest) {}

  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void join(Wait& wait) {
    const auto fd = static_cast<std::size_t>(wait.fd_);
    const std::size_t list = static_cast<std::size_t>(wait.wanted_ & (Io::readable | Io::writable));
    // epoll goes first, since it refuses a number that is no descriptor.
    const Io asked = kAsks[list] | (fd < entries_.size() ? entries_[fd].wanted() : Io::none);
    forest_.poller().watch_once(wait.fd_, asked);
    while (entries_.size() <= fd) entries_.emplace_back();
    entries_[fd].asked = asked;
    entries_[fd].lists[list].append(wait);
    ++size_;
  }

  void leave(Wait& wait) noexcept {
    wait.unlink();
    --size_;
    const bool was_last = entries_[static_cast<std::size_t>(wait.fd_)].wanted() == Io::none;
    if (was_last && forest_.has_poller()) forest_.poller().unwatch(wait.fd_);
  }

  // Takes what epoll has said, and calls wake(id) for each wait that it concerns.
  void report(int fd, Io found, auto wake) {
    if (static_cast<std::size_t>(fd) >= entries_.size()) return;
    Entry& entry = entries_[static_cast<std::size_t>(fd)];
    for (std::size_t list = 0; list < kAsks.size(); ++list) {
      // A peer that has only shut down its sending side still reads, which epoll knows if only writers ask.
      const bool may_be_half = kAsks[list] == Io::writable && entry.asked != Io::writable;
      if (has(found, kAsks[list] | Io::error | (may_be_half ? Io::none : Io::closed))) {
        release(entry.lists[list], found, wake);
      }
    }
    entry.asked = entry.wanted();
    if (entry.asked == Io::none || !capture([&] { forest_.poller().watch_once(fd, entry.asked); })) return;
    for (RingLink& list : entry.lists)
      release(list, Io::none, wake);  // Each tries again, and gets the error.
  }

 private:
  // What the waits on each of a descriptor's lists ask of epoll.
  static constexpr std::array kAsks{Io::closed, Io::readable, Io::writable, Io::readable | Io::writable};

  struct Entry {
    [[nodiscard]] Io wanted() const noexcept {
      Io all = Io::none;
      for (std::size_t list = 0; list < lists.size(); ++list)
        all |= lists[list].is_alone() ? Io::none : kAsks[list];
      return all;
    }

    std::array<RingLink, kAsks.size()> lists;
    Io asked = Io::none;
  };

  void release(RingLink& list, Io found, auto& wake) noexcept {
    while (!list.is_alone()) {
      Wait& wait = static_cast<Wait&>(list.next());
      wait.unlink();
      --size_;
      wait.found_ = found;
      wake(wait.id_);
    }
  }

  OpForest<Platform>& forest_;
  std::deque<Entry> entries_;  // By descriptor. They never move.
  std::size_t size_ = 0;
};

}  // namespace latchkey::detail
