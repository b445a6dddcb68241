// Assembles the records that clients insert, all but the link to the record before.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "wal/format.hpp"

namespace demo::insert {

// A record's body is a head of its own and the rest of a payload that it borrows. A short one is all head, so
// it takes one copy to insert. A client keeps one Record and stamps it anew for each insert.
class Record {
 public:
  // What fits in a record beside the headers of message() and page_change().
  static constexpr std::uint32_t kMaxMessageSize = wal::kMaxRecordSize - 55;
  static constexpr std::uint32_t kMaxPageChangeSize = wal::kMaxRecordSize - 61;

  static Record message(wal::Bytes payload);
  // A Generic record that notes `redo` on a page, where PostgreSQL would use it to decide on a page image.
  static Record page_change(std::uint32_t block, wal::Lsn redo, wal::Bytes payload);
  static Record restore_point(std::string_view name);
  static Record redo_point() { return {wal::Rmgr::kXlog, wal::kXlogNoop}; }
  static Record segment_switch() { return {wal::Rmgr::kXlog, wal::kXlogSwitch}; }

  // Overwrites the payload's first 8 bytes, or as many as it has.
  void stamp(std::uint64_t value) {
    if (stamp_size_ < sizeof value) value &= (std::uint64_t{1} << 8 * stamp_size_) - 1;
    std::memcpy(&head_[stamp_offset_], &value, sizeof value);
  }

  // The costly part of the CRC, which needs no place in the log yet.
  [[gnu::always_inline]] wal::Crc body_crc() const {
    wal::Crc crc;
    crc.add(head());
    return rest_.empty() ? crc : crc.add(rest_);
  }

  wal::RecordHeader header(wal::Lsn previous, wal::Crc body) const {
    wal::RecordHeader header = header_;
    header.previous = previous;
    header.crc = wal::record_crc(body, header);
    return header;
  }

  std::uint32_t size() const { return header_.size; }
  wal::Bytes head() const { return {head_.data(), head_size_}; }
  wal::Bytes padded_head() const { return {head_.data(), wal::align_record(head_size_)}; }
  wal::Bytes rest() const { return rest_; }

 private:
  static constexpr std::size_t kPayloadInHead = 128;

  Record(wal::Rmgr rmgr, std::uint8_t info) : header_{.size = sizeof header_, .info = info, .rmgr = rmgr} {}

  void append(wal::Bytes bytes);
  template <class... Fields>
  void append_fields(const Fields&... fields);
  void append_main_data_header(std::size_t size);
  void append_payload(wal::Bytes payload);

  wal::RecordHeader header_;
  std::array<std::byte, 176> head_ = {};
  std::size_t head_size_ = 0;
  std::size_t stamp_offset_ = 0;
  std::size_t stamp_size_ = 0;
  wal::Bytes rest_;
};

}  // namespace demo::insert
