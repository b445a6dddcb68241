#include "standby/subscriber.hpp"

#include <algorithm>

#include "absl/cleanup/cleanup.h"

namespace demo::standby {

absl::Status Subscriber::receive(int socket) {
  // Closing would not tell the sender, since processes forked later hold the socket too.
  const absl::Cleanup hang_up = [&] { ::shutdown(socket, SHUT_RDWR); };
  std::vector<std::byte> buffer(kStreamBufferSize);
  for (std::size_t filled = 0; !satisfied_;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::recv(socket, &buffer[filled], buffer.size() - filled, 0));
    if (check(count, "receive from a sender") == 0) break;

    wal::Bytes rest(buffer.data(), filled + count);
    std::size_t needed = 0;
    while (!satisfied_ && rest.size() >= sizeof(Message)) {
      const auto message = wal::load<Message>(rest.data());
      needed = sizeof message + message.size;
      if (rest.size() < needed) break;
      RETURN_IF_ERROR(take(message, rest.subspan(sizeof message, message.size)));
      rest = rest.subspan(needed);
    }
    filled = rest.size();
    if (rest.data() != buffer.data()) std::memmove(buffer.data(), rest.data(), filled);
    if (needed > buffer.size()) buffer.resize(needed);
  }
  return mirror_ != nullptr ? mirror_->sync() : absl::OkStatus();
}

absl::Status Subscriber::take(const Message& message, wal::Bytes payload) {
  received_ = message.end;
  switch (message.kind) {
    case Message::Kind::kWal:
      return take_wal(message.end - payload.size(), payload);
    case Message::Kind::kTimeline:
      timeline_ = wal::load<wal::Timeline>(payload.data());
      break;
    case Message::Kind::kRecord:
      record_.bytes = payload;
      record_.end = message.end;
      if (!record_.crc_holds()) {
        return absl::DataLossError("a subscriber got a damaged record that ends at " +
                                   wal::format_lsn(message.end));
      }
      tally_.add(record_);
      if (options_.on_arrival) options_.on_arrival(index_, payload);
      break;
  }
  return absl::OkStatus();
}

// Raw WAL runs ahead of replay, so this finds the place to stop by the replayer's own rules.
absl::Status Subscriber::take_wal(Lsn at, wal::Bytes bytes) {
  reader_.feed(at, bytes);
  while (const wal::Record* record = satisfied_ ? nullptr : reader_.next()) {
    tally_.add(*record);
    satisfied_ = record->is_restore_point(options_.until);
  }
  satisfied_ |= reader_.fault() != wal::Fault::kNone;
  if (satisfied_) bytes = bytes.first(std::clamp<Lsn>(reader_.unread(), at, at + bytes.size()) - at);
  return mirror_ != nullptr ? mirror_->write(at, bytes) : absl::OkStatus();
}

}  // namespace demo::standby
