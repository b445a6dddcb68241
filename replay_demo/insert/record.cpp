#include "insert/record.hpp"

#include <algorithm>
#include <chrono>

#include "insert/geometry.hpp"

namespace demo::insert {
namespace {

constexpr wal::Relation kRelation = {.tablespace = 1663, .database = 5, .number = 16384};

// Opens a logical message's main data. The prefix and the message follow.
struct MessageHeader {
  std::uint32_t database = kRelation.database;
  std::uint32_t transactional = 0;
  std::uint64_t prefix_size = 0;
  std::uint64_t message_size = 0;
};

// A Generic record's block data: bytes to put at an offset in the page.
struct [[gnu::packed]] PageFragment {
  std::uint16_t offset = 24;  // Just past the page's header.
  std::uint16_t size = sizeof(wal::Lsn);
  wal::Lsn redo = 0;
};

}  // namespace

void Record::append(wal::Bytes bytes) {
  std::ranges::copy(bytes, &head_[head_size_]);
  head_size_ += bytes.size();
  header_.size += bytes.size();
}

template <class... Fields>
void Record::append_fields(const Fields&... fields) {
  (append(bytes_of(fields)), ...);
}

void Record::append_main_data_header(std::size_t size) {
  if (size > UINT8_MAX) {
    append_fields(wal::kLongDataId, static_cast<std::uint32_t>(size));
  } else if (size > 0) {
    append_fields(wal::kShortDataId, static_cast<std::uint8_t>(size));
  }
}

void Record::append_payload(wal::Bytes payload) {
  const std::size_t in_head = std::min(payload.size(), kPayloadInHead);
  stamp_offset_ = head_size_;
  stamp_size_ = in_head;
  append(payload.first(in_head));
  rest_ = payload.subspan(in_head);
  header_.size += rest_.size();
}

Record Record::message(wal::Bytes payload) {
  constexpr char kPrefix[] = "c";
  Record record(wal::Rmgr::kLogicalMessage, 0);
  record.append_main_data_header(sizeof(MessageHeader) + sizeof kPrefix + payload.size());
  record.append_fields(MessageHeader{.prefix_size = sizeof kPrefix, .message_size = payload.size()}, kPrefix);
  record.append_payload(payload);
  return record;
}

Record Record::page_change(std::uint32_t block, wal::Lsn redo, wal::Bytes payload) {
  constexpr wal::BlockHeader kBlock = {0, wal::BlockHeader::kHasData, sizeof(PageFragment)};
  Record record(wal::Rmgr::kGeneric, 0);
  record.append_fields(kBlock, kRelation, block);
  record.append_main_data_header(payload.size());
  record.append_fields(PageFragment{.redo = redo});
  record.append_payload(payload);
  return record;
}

Record Record::restore_point(std::string_view name) {
  using namespace std::chrono;
  constexpr sys_days kPostgresEpoch = 2000y / January / 1;
  wal::RestorePoint point = {.time = floor<microseconds>(system_clock::now() - kPostgresEpoch).count()};
  name.copy(point.name, sizeof point.name - 1);
  Record record(wal::Rmgr::kXlog, wal::kXlogRestorePoint);
  record.append_main_data_header(sizeof point);
  record.append_fields(point);
  return record;
}

}  // namespace demo::insert
