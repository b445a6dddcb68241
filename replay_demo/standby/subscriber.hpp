// The far end of a sender's socket. It checks and counts what arrives, and outlives a sender that is killed.
#pragma once

#include <optional>

#include "standby/mirror.hpp"
#include "standby/standby.hpp"
#include "standby/stream.hpp"

namespace demo::standby {

class Subscriber {
 public:
  Subscriber(const wal::Log& log, const Options& options, unsigned index, Mirror* mirror)
      : options_(options),
        index_(index),
        mirror_(mirror),
        received_(log.start),
        reader_(log.identity, log.start) {}

  // Returns when the sender hangs up, or there is nothing more to want. A message cut short is dropped.
  absl::Status receive(int socket);

  // Where the next sender must start for every record to arrive exactly once.
  Lsn received() const { return received_; }
  const Tally& tally() const { return tally_; }
  wal::Timeline timeline() const { return timeline_; }

 private:
  absl::Status take(const Message& message, wal::Bytes payload);
  absl::Status take_wal(Lsn at, wal::Bytes bytes);

  const Options& options_;
  unsigned index_;
  Mirror* mirror_;
  Lsn received_;
  Tally tally_;
  wal::Timeline timeline_ = 0;
  wal::Reader reader_;  // For raw WAL.
  wal::Record record_;  // For whole records.
  bool satisfied_ = false;
};

}  // namespace demo::standby
