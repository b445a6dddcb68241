// A physical sender streams raw WAL as it is flushed, and a logical one whole records as they are replayed.
#include <vector>

#include "standby/follower.hpp"
#include "standby/roles.hpp"
#include "standby/stream.hpp"
#include "status.hpp"

namespace demo::standby {
namespace {

// Gathers small messages into few system calls. False means that the sender is to stop.
class Outbox {
 public:
  Outbox(int socket, Follower& follower) : socket_(socket), follower_(follower) {}

  bool put(Message::Kind kind, wal::Bytes payload, Lsn end) {
    const Message message = {kind, static_cast<std::uint32_t>(payload.size()), end};
    return append(std::as_bytes(std::span(&message, 1))) && append(payload);
  }

  bool flush() { return send(std::span(buffer_).first(std::exchange(filled_, 0))); }

 private:
  bool append(wal::Bytes bytes) {
    if (bytes.size() > buffer_.size() - filled_) return flush() && send(bytes);
    std::memcpy(buffer_.data() + filled_, bytes.data(), bytes.size());
    filled_ += bytes.size();
    return true;
  }

  bool send(wal::Bytes bytes) {
    while (!bytes.empty()) {
      const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) return false;
      if (count < 0 && errno == EAGAIN) {
        if (!follower_.wait_for_room()) return false;
      } else {
        bytes = bytes.subspan(check(count, "send to a subscriber"));
      }
    }
    return true;
  }

  int socket_;
  Follower& follower_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kStreamBufferSize);
  std::size_t filled_ = 0;
};

}  // namespace

absl::Status run_physical_sender(const Context& context, unsigned slot, int socket, Lsn from) {
  Follower flushed(context, context.shared.slots[slot].shutdown, Follower::Flushed{}, socket);
  Outbox outbox(socket, flushed);
  wal::Files files(context.log);

  wal::Timeline announced = 0;
  while (outbox.flush() && flushed.wait_or_switch(from + 1, announced)) {
    const wal::Era& era = context.log.era_at(from);
    if (era.timeline != announced) {
      announced = era.timeline;
      if (!outbox.put(Message::Kind::kTimeline, std::as_bytes(std::span(&announced, 1)), from)) break;
    } else if (const Lsn limit = std::min(flushed.position(), era.end); limit > from) {
      const wal::Bytes bytes = files.read(from, limit);
      from += bytes.size();
      if (!outbox.put(Message::Kind::kWal, bytes, from)) break;
    }
  }
  return absl::OkStatus();
}

absl::Status run_logical_sender(const Context& context, unsigned slot, int socket, Lsn from) {
  Follower replayed(context, context.shared.slots[slot].shutdown, Follower::Replayed{slot}, socket);
  Outbox outbox(socket, replayed);
  wal::Files files(context.log);
  wal::Reader reader(context.log.identity, from);

  while (outbox.flush() && replayed.wait(reader.position() + 1)) {
    files.feed(reader, replayed.position());
    while (const wal::Record* record = reader.next()) {
      if (!outbox.put(Message::Kind::kRecord, record->bytes, record->end)) return absl::OkStatus();
    }
    if (reader.fault() != wal::Fault::kNone) {
      RETURN_IF_ERROR(context.log.check_not_recycled(reader.unread()));
      return absl::DataLossError(absl::StrFormat("%s changed at LSN %s after it was replayed",
                                                 context.log.file_name_at(reader.unread()),
                                                 wal::format_lsn(reader.unread())));
    }
  }
  return absl::OkStatus();
}

}  // namespace demo::standby
