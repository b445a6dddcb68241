// Where a log's bytes go: the arithmetic of stepping over page headers, and the headers themselves.
#pragma once

#include <cstdint>

#include "wal/format.hpp"

namespace demo::insert {

using wal::Bytes;
using wal::kPageSize;
using wal::Lsn;

inline constexpr wal::Timeline kTimeline = 1;

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

constexpr Lsn page_of(Lsn lsn) { return lsn & ~Lsn{kPageSize - 1}; }
constexpr std::uint64_t left_on_page(Lsn lsn) { return kPageSize - (lsn & (kPageSize - 1)); }

// Every position given or returned is one where a record's byte can go, never one inside a page header.
// So a record that fills its page "ends" after the next page's header.
struct Geometry {
  static constexpr std::uint64_t kShortHeader = sizeof(wal::PageHeader);
  static constexpr std::uint64_t kLongHeader = sizeof(wal::LongPageHeader);

  std::uint32_t segment_size = wal::kDefaultSegmentSize;
  std::uint64_t system_id = 0;

  // As in PostgreSQL, there is no segment 0: LSN 0 means "none".
  constexpr Lsn first_page() const { return segment_size; }
  constexpr Lsn first_record() const { return first_page() + kLongHeader; }

  // The position that lies `size` bytes of record after `lsn`.
  [[gnu::always_inline]] constexpr Lsn after(Lsn lsn, std::uint64_t size) const {
    if (size < left_on_page(lsn)) [[likely]] {
      return lsn + size;
    }
    for (; size >= room_in_segment(lsn); lsn = next_segment(lsn) + kLongHeader) size -= room_in_segment(lsn);
    return lsn + size + kShortHeader * whole_pages(lsn - page_of(lsn) - kShortHeader + size);
  }

  // Where the next record goes if a segment switch starts at `lsn`.
  constexpr Lsn after_switch(Lsn lsn) const {
    const Lsn last_byte = after(lsn, sizeof(wal::RecordHeader) - 1);
    return next_segment(last_byte) + kLongHeader;
  }

  constexpr std::uint32_t header_size(Lsn page) const { return wal::page_header_size(page, segment_size); }

  // The header of `page`, onto which `remaining` bytes of a record spill. Use its first header_size() bytes.
  constexpr wal::LongPageHeader header(Lsn page, std::uint32_t remaining) const {
    std::uint16_t flags = 0;
    if (remaining > 0) flags |= wal::PageHeader::kContinuesRecord;
    if (header_size(page) == kLongHeader) flags |= wal::PageHeader::kLong;
    return {{wal::kMagic15, flags, kTimeline, page, remaining}, system_id, segment_size, kPageSize};
  }

 private:
  constexpr Lsn next_segment(Lsn lsn) const { return (lsn | (segment_size - 1)) + 1; }

  constexpr std::uint64_t room_in_segment(Lsn lsn) const {
    const std::uint64_t left = next_segment(lsn) - lsn;
    return left - kShortHeader * (left / kPageSize);
  }

  // size / (kPageSize - kShortHeader), exact below 2^30. Spelled as a multiplication because compilers go
  // back to a division instruction in code that they take to be cold.
  static constexpr std::uint64_t whole_pages(std::uint64_t size) {
    constexpr int kShift = 43;
    constexpr std::uint64_t kReciprocal = (std::uint64_t{1} << kShift) / (kPageSize - kShortHeader) + 1;
    return size * kReciprocal >> kShift;
  }
};

}  // namespace demo::insert
