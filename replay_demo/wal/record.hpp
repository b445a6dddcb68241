// One record, checked and taken apart.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "wal/format.hpp"

namespace demo::wal {

// A page of a table or an index, as opposed to a page of the log.
struct Block {
  Relation relation;
  std::uint32_t fork = 0;
  std::uint32_t number = 0;

  bool operator==(const Block&) const = default;
};

class Record {
 public:
  Lsn start = 0;
  Lsn end = 0;  // Where the log goes on. A page that the record changes is stamped with this.
  Bytes bytes;  // Header and body, without page headers.

  RecordHeader header() const { return load<RecordHeader>(bytes.data()); }
  bool is_xlog(std::uint8_t kind) const {
    return header().rmgr == Rmgr::kXlog && (header().info & kKindMask) == kind;
  }
  bool crc_holds() const {
    return header().crc == record_crc(Crc().add(bytes.subspan(sizeof(RecordHeader))), header());
  }

  // Finds the blocks and the main data. False if the body is malformed.
  bool decode();
  std::span<const Block> blocks() const { return std::span(blocks_).first(block_count_); }
  Bytes main_data() const { return bytes.last(main_size_); }
  bool is_restore_point(std::string_view name) const {
    return is_xlog(kXlogRestorePoint) && !name.empty() && point_name() == name;
  }

 private:
  std::string_view point_name() const;

  std::size_t main_size_ = 0;
  std::size_t block_count_ = 0;
  std::array<Block, kMaxBlockId + 1> blocks_;
};

// Ids from 128 up belong to extensions.
constexpr bool is_known(Rmgr rmgr) { return rmgr <= Rmgr::kLogicalMessage || static_cast<int>(rmgr) >= 128; }

// As pg_waldump spells it.
std::string rmgr_name(std::size_t id);

}  // namespace demo::wal
