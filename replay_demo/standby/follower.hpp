// How every role waits: in one WaitSet, on a position, a socket, a shutdown latch and the supervisor's death.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "standby/shared.hpp"

namespace demo::standby {

// Each wait returns false when it is in vain: the position has ended short, or the role is to stop.
class Follower {
 public:
  struct Flushed {};
  struct Replayed {
    unsigned slot;
  };

  // Nothing is ever read from `socket`, so if it is readable its other end has gone.
  Follower(const Context& context, latchkey::Latch& shutdown, Flushed, int socket = -1);
  Follower(const Context& context, latchkey::Latch& shutdown, Replayed replayed, int socket = -1);

  Lsn position() const;

  bool wait(Lsn target) { return wait_or_switch(target, kAnyTimeline); }
  // Also returns once the log is on a timeline after `known`.
  bool wait_or_switch(Lsn target, wal::Timeline known);
  // Until a send on the socket would not block.
  bool wait_for_room();

 private:
  static constexpr wal::Timeline kAnyTimeline = std::numeric_limits<wal::Timeline>::max();
  enum Tag : std::uint64_t { kNews, kSocket, kStop };

  Follower(const Context& context, latchkey::Latch& shutdown, latchkey::Watermark& mark, Wakeup way,
           int socket);
  void prepare_to_sleep();

  const Context& context_;
  latchkey::Latch& shutdown_;
  latchkey::Watermark& mark_;
  Wakeup way_;
  unsigned slot_ = 0;
  Lsn target_ = 0;
  wal::Timeline known_ = kAnyTimeline;

  latchkey::WaitSet set_;
  latchkey::Source reached_;
  latchkey::Source switched_;
  latchkey::Source socket_;
  std::vector<latchkey::Source> news_;  // All sources with that tag.
};

}  // namespace demo::standby
