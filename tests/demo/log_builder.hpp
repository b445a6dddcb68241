// Lays out WAL byte by byte, for logs that a server makes only by rare chance.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <vector>

#include "wal/reader.hpp"

namespace demo::test {

using wal::Lsn;
using Buffer = std::vector<std::byte>;

template <class... Fields>
Buffer pack(const Fields&... fields) {
  Buffer bytes((sizeof fields + ...));
  std::byte* next = bytes.data();
  ((std::memcpy(next, &fields, sizeof fields), next += sizeof fields), ...);
  return bytes;
}

class LogBuilder {
 public:
  static constexpr std::uint32_t kSegment = wal::kMinSegmentSize;
  static constexpr Lsn kStart = (Lsn{1} << 32) - 2 * Lsn{kSegment};  // File names soon carry over.
  static constexpr wal::Relation kRelation = {1663, 5, 16384};

  wal::Identity identity = {.system_id = 42, .segment_size = kSegment};
  Buffer bytes;              // From kStart on.
  std::vector<Lsn> records;  // Where each whole one starts.

  Lsn end() const { return kStart + bytes.size(); }
  std::byte& at(Lsn lsn) { return bytes[lsn - kStart]; }
  template <class T>
  void patch(Lsn lsn, T value) {
    std::memcpy(&at(lsn), &value, sizeof value);
  }

  Lsn add(wal::Rmgr rmgr, std::uint8_t info, wal::Bytes body) {
    wal::RecordHeader header{.size = static_cast<std::uint32_t>(sizeof header + body.size()),
                             .previous = records.empty() ? 0 : records.back(),
                             .info = info,
                             .rmgr = rmgr};
    header.crc = wal::record_crc(wal::Crc().add(body), header);
    if (end() % wal::kPageSize == 0) open_page(0);
    records.push_back(end());
    put(pack(header), body.size());
    put(body, 0);
    const bool is_switch = rmgr == wal::Rmgr::kXlog && (info & wal::kKindMask) == wal::kXlogSwitch;
    bytes.resize(bytes.size() + -bytes.size() % (is_switch ? kSegment : 8));
    return records.back();
  }

  // A record of exactly `size` bytes, at least 29.
  Lsn add_filler(std::uint32_t size) {
    Buffer body = pack(wal::kLongDataId, size - 29);
    body.resize(size - sizeof(wal::RecordHeader), std::byte{'x'});
    return add(wal::Rmgr::kXlog, wal::kXlogNoop, body);
  }
  Lsn add_page_change(std::uint32_t block) {
    return add(wal::Rmgr::kGeneric, 0, pack(wal::BlockHeader{}, kRelation, block));
  }
  Lsn add_switch() { return add(wal::Rmgr::kXlog, wal::kXlogSwitch, {}); }
  Lsn add_restore_point(std::string_view name) {
    wal::RestorePoint point;
    name.copy(point.name, sizeof point.name - 1);
    return add(wal::Rmgr::kXlog, wal::kXlogRestorePoint,
               pack(wal::kShortDataId, std::uint8_t{sizeof point}, point));
  }

  // Adds records until the log ends at `lsn`, which is well into its page.
  void fill_to(Lsn lsn) {
    while (end() + 512 < lsn) add_filler(200);
    add_filler(lsn - end());
  }

  // The last record is lost from `page` on, and the server starts again there.
  void crash_at(Lsn page) {
    records.pop_back();
    bytes.resize(page - kStart);
    open_page(0, wal::PageHeader::kOverwritesRecord);
  }

  std::string name_at(Lsn lsn) const { return wal::segment_name(identity.newest_timeline, lsn, kSegment); }

  void write(const std::filesystem::path& dir, Lsn from = kStart) const {
    create_directories(dir);
    for (Lsn segment = from; segment < end(); segment += kSegment) {
      const auto size = static_cast<std::streamsize>(std::min<Lsn>(kSegment, end() - segment));
      std::ofstream(dir / name_at(segment))
          .write(reinterpret_cast<const char*>(&bytes[segment - kStart]), size);
      resize_file(dir / name_at(segment), kSegment);
    }
  }

 private:
  void open_page(std::uint32_t remaining, std::uint16_t flags = 0) {
    const std::uint32_t size = wal::page_header_size(end(), kSegment);
    if (remaining > 0) flags |= wal::PageHeader::kContinuesRecord;
    if (size == sizeof(wal::LongPageHeader)) flags |= wal::PageHeader::kLong;
    const Buffer header =
        pack(wal::LongPageHeader{{identity.magic, flags, identity.newest_timeline, end(), remaining},
                                 identity.system_id,
                                 kSegment,
                                 wal::kPageSize});
    bytes.insert(bytes.end(), header.begin(), header.begin() + size);
  }

  void put(wal::Bytes part, std::size_t to_follow) {
    while (!part.empty()) {
      if (end() % wal::kPageSize == 0) open_page(part.size() + to_follow);
      const wal::Bytes piece =
          part.first(std::min<std::size_t>(part.size(), wal::kPageSize - end() % wal::kPageSize));
      bytes.insert(bytes.end(), piece.begin(), piece.end());
      part = part.subspan(piece.size());
    }
  }
};

}  // namespace demo::test
