#include "standby/follower.hpp"

#include "standby/wakeup.hpp"

namespace demo::standby {

using latchkey::Io;

Follower::Follower(const Context& context, latchkey::Latch& shutdown, latchkey::Watermark& mark, Wakeup way,
                   int socket)
    : context_(context), shutdown_(shutdown), mark_(mark), way_(way) {
  set_.add(shutdown, kStop);
  if (context.supervisor) set_.add(context.supervisor->exited(), kStop);
  if (socket >= 0) socket_ = set_.add(socket, Io::readable, kSocket);
  reached_ = news_.emplace_back(set_.add(mark.at_least(wal::kEndless), kNews));  // Ready too once closed.
}

Follower::Follower(const Context& context, latchkey::Latch& shutdown, Flushed, int socket)
    : Follower(context, shutdown, context.shared.flushed, Wakeup::kWatermark, socket) {
  switched_ = news_.emplace_back(set_.add(context.shared.timeline.at_least(wal::kEndless), kNews));
}

Follower::Follower(const Context& context, latchkey::Latch& shutdown, Replayed replayed, int socket)
    : Follower(context, shutdown, context.shared.replayed, context.options.wakeup, socket) {
  slot_ = replayed.slot;
  Slot& slot = context.shared.slots[slot_];
  if (way_ == Wakeup::kCv) {
    news_.push_back(
        set_.add(context.shared.replayed_cv.when([this] { return position() >= target_; }), kNews));
  }
  if (way_ == Wakeup::kLockedCv || way_ == Wakeup::kScan) news_.push_back(set_.add(slot.wake, kNews));
  if (way_ == Wakeup::kScan) with_lock(context, slot.lock, [&](bool) { slot.follows_replay = true; });
}

Lsn Follower::position() const {
  return way_ == Wakeup::kWatermark ? mark_.value() : replayed_position(context_);
}

bool Follower::wait_or_switch(Lsn target, wal::Timeline known) {
  if (shutdown_.is_set() || context_.orphaned())
    return false;  // A role that is behind never gets to the set.
  const auto arrived = [&] { return position() >= target || context_.shared.timeline.value() > known; };
  target_ = target;
  if (std::exchange(known_, known) != known) {
    set_.modify(switched_, context_.shared.timeline.at_least(std::uint64_t{known} + 1));
  }
  while (!arrived() && !mark_.closed()) {
    prepare_to_sleep();
    if (arrived()) break;
    for (const latchkey::Event& event : set_.wait()) {
      if (event.tag != kNews) return false;
    }
  }
  return arrived();
}

// The baselines are why the caller must look again: they miss whatever was published before this.
void Follower::prepare_to_sleep() {
  Shared& shared = context_.shared;
  if (way_ == Wakeup::kWatermark) set_.modify(reached_, mark_.at_least(target_));
  if (way_ == Wakeup::kLockedCv || way_ == Wakeup::kScan) shared.slots[slot_].wake.reset();
  if (way_ == Wakeup::kLockedCv) {
    with_queue(context_, [&](latchkey::ProcList& queue) {
      if (!queue.contains(shared.queue_links, slot_)) queue.push_back(shared.queue_links, slot_);
    });
  }
}

bool Follower::wait_for_room() {
  // Sources are reported for as long as they are ready, and news is of no use until there is room.
  for (const latchkey::Source source : news_) set_.pause(source);
  set_.modify(socket_, Io::writable);
  bool stop = false;
  for (const latchkey::Event& event : set_.wait()) stop |= event.tag == kStop;
  set_.modify(socket_, Io::readable);
  for (const latchkey::Source source : news_) set_.resume(source);
  return !stop;
}

}  // namespace demo::standby
