// Turns a stream of WAL into checked records. It does no I/O, so files, sockets and fuzzers feed it alike.
//
//   reader.feed(at, bytes);
//   while (const Record* record = reader.next()) use(*record);
//   if (reader.fault() != Fault::kNone) ...  // Otherwise it wants the bytes at reader.position().
#pragma once

#include <string_view>
#include <vector>

#include "wal/format.hpp"
#include "wal/record.hpp"

namespace demo::wal {

// What all pages of one log agree on.
struct Identity {
  std::uint16_t magic = kMagic15;
  std::uint64_t system_id = 0;
  std::uint32_t segment_size = kDefaultSegmentSize;
  Timeline newest_timeline = 1;

  // Whether `bytes` open with the header of this log's page at `address`.
  bool matches(Bytes bytes, Lsn address) const;
};

enum class Fault : std::uint8_t { kNone, kPageHeader, kContinuation, kSize, kLink, kCrc, kBody };

std::string_view describe(Fault fault);

class Reader {
 public:
  // `start` is a record's start or a page's. The rest of a record that began before it is skipped.
  Reader(const Identity& identity, Lsn start)
      : identity_(identity),
        start_(start),
        position_(start),
        unread_(start),
        skipping_(start % kPageSize == 0) {}

  // Needs at <= position(), and an end at a multiple of 8 that is not within a page header. The bytes must
  // stay until next() has returned null.
  void feed(Lsn at, Bytes bytes) {
    input_ = bytes;
    input_start_ = at;
    plain_end_ = 0;
  }

  // The record lasts until the next call.
  const Record* next() {
    if (position_ < plain_end_) {
      const auto size = load<std::uint32_t>(here());
      if (size >= sizeof(RecordHeader) && position_ + size <= plain_end_) {
        const Bytes bytes(here(), size);
        position_ += size;
        return accept(bytes);
      }
    }
    return assemble();
  }

  Lsn position() const { return position_; }
  // Where the first record starts that next() has not returned.
  Lsn unread() const { return unread_; }
  Fault fault() const { return fault_; }

 private:
  const std::byte* here() const { return input_.data() + (position_ - input_start_); }

  // Takes the record that ends at position_.
  const Record* accept(Bytes bytes) {
    record_.bytes = bytes;
    const Lsn previous = record_.header().previous;
    if (record_.start != 0 ? previous != record_.start : previous >= start_) return fail(Fault::kLink);
    if (!record_.crc_holds()) return fail(Fault::kCrc);
    if (!is_known(record_.header().rmgr) || !record_.decode()) return fail(Fault::kBody);

    // A switch owns the rest of its segment.
    const Lsn boundary = record_.is_xlog(kXlogSwitch) ? identity_.segment_size : 8;
    record_.start = unread_;
    record_.end = unread_ = position_ = (position_ + boundary - 1) & ~(boundary - 1);
    return &record_;
  }

  const Record* assemble();
  void enter_page();
  const Record* fail(Fault fault);

  Identity identity_;
  Bytes input_;
  Lsn input_start_ = 0;
  Lsn start_;
  Lsn position_;
  Lsn unread_;
  Lsn plain_end_ = 0;  // From position_ up to here the input holds nothing but records.
  Timeline timeline_ = 0;
  Fault fault_ = Fault::kNone;

  // A record that crosses pages is gathered as its bytes arrive, so a false size allocates nothing.
  std::vector<std::byte> gathered_;
  std::uint32_t missing_ = 0;
  bool skipping_;

  Record record_;
};

}  // namespace demo::wal
