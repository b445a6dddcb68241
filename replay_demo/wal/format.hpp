// The layout of PostgreSQL's write-ahead log, versions 15 to 18, on a 64-bit little-endian machine.
//
// The log is a stream of bytes, cut into segment files and those into pages. Each page opens with a header,
// a long one where it also opens a segment. Records start at multiples of 8 and flow around the headers.
#pragma once

#include <isa-l/crc.h>
#ifdef __SSE4_2__
#include <nmmintrin.h>
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace demo::wal {

static_assert(std::endian::native == std::endian::little);

using Lsn = std::uint64_t;  // A byte's position in the stream, page headers included.
using Timeline = std::uint32_t;
using Bytes = std::span<const std::byte>;

inline constexpr std::uint32_t kPageSize = 8192;
inline constexpr std::uint32_t kMinSegmentSize = 1 << 20;
inline constexpr std::uint32_t kDefaultSegmentSize = 16 << 20;
inline constexpr std::uint32_t kMaxSegmentSize = 1 << 30;
inline constexpr std::uint32_t kMaxRecordSize = 1020 << 20;

// A table's pages have a size of their own: a power of two, chosen when the server is built.
inline constexpr std::uint32_t kMinTablePageSize = 1 << 10;
inline constexpr std::uint32_t kMaxTablePageSize = 32 << 10;

// Every page opens with the magic number of its major version.
inline constexpr std::uint16_t kMagic15 = 0xD110;
inline constexpr std::uint16_t kMagic16 = 0xD113;
inline constexpr std::uint16_t kMagic17 = 0xD116;
inline constexpr std::uint16_t kMagic18 = 0xD118;

struct PageHeader {
  static constexpr std::uint16_t kContinuesRecord = 0x1;
  static constexpr std::uint16_t kLong = 0x2;
  static constexpr std::uint16_t kImagesRemovable = 0x4;
  static constexpr std::uint16_t kOverwritesRecord = 0x8;  // A crash cut off the record that led here.
  static constexpr std::uint16_t kAllFlags = 0xF;

  std::uint16_t magic = 0;
  std::uint16_t flags = 0;
  Timeline timeline = 0;
  Lsn address = 0;
  std::uint32_t remaining = 0;  // Bytes of the continued record on this page and later ones.
  std::uint32_t padding = 0;
};
static_assert(sizeof(PageHeader) == 24);

struct LongPageHeader {
  PageHeader page;
  std::uint64_t system_id = 0;  // Names the cluster.
  std::uint32_t segment_size = 0;
  std::uint32_t page_size = 0;
};
static_assert(sizeof(LongPageHeader) == 40);

// The resource managers, which own the kinds of record, that the demo knows by name.
enum class Rmgr : std::uint8_t { kXlog = 0, kGeneric = 20, kLogicalMessage = 21 };

// Kinds of Rmgr::kXlog record, in the upper half of RecordHeader::info.
inline constexpr std::uint8_t kKindMask = 0xF0;
inline constexpr std::uint8_t kXlogNoop = 0x20;
inline constexpr std::uint8_t kXlogSwitch = 0x40;
inline constexpr std::uint8_t kXlogRestorePoint = 0x70;

struct RecordHeader {
  std::uint32_t size = 0;  // With this header; without page headers or padding.
  std::uint32_t transaction = 0;
  Lsn previous = 0;  // Where the record before starts.
  std::uint8_t info = 0;
  Rmgr rmgr = Rmgr::kXlog;
  std::uint16_t padding = 0;
  std::uint32_t crc = 0;  // Of the body, and then of the fields above.
};
static_assert(sizeof(RecordHeader) == 24);

// A record's body is a list of part headers, each opening with an id, and then the parts' contents.
inline constexpr std::uint8_t kMaxBlockId = 32;    // Ids up to here refer to a block of a relation.
inline constexpr std::uint8_t kTopLevelId = 252;   // A 4-byte transaction id follows.
inline constexpr std::uint8_t kOriginId = 253;     // A 2-byte replication origin follows.
inline constexpr std::uint8_t kLongDataId = 254;   // The main data's size follows in 4 bytes...
inline constexpr std::uint8_t kShortDataId = 255;  // ...or in one.

// Then come an ImageHeader if kHasImage, a Relation unless kSameRelation, and a 4-byte block number.
struct BlockHeader {
  static constexpr std::uint8_t kForkMask = 0x0F;
  static constexpr std::uint8_t kHasImage = 0x10;
  static constexpr std::uint8_t kHasData = 0x20;
  static constexpr std::uint8_t kSameRelation = 0x80;

  std::uint8_t id = 0;
  std::uint8_t fork_and_flags = 0;
  std::uint16_t data_size = 0;
};

// The hole's size follows in 2 bytes if the image both has one and is compressed.
struct [[gnu::packed]] ImageHeader {
  static constexpr std::uint8_t kHasHole = 0x01;
  static constexpr std::uint8_t kCompressed = 0x04 | 0x08 | 0x10;  // pglz, LZ4, Zstandard

  std::uint16_t size = 0;
  std::uint16_t hole_offset = 0;
  std::uint8_t flags = 0;
};

struct Relation {
  std::uint32_t tablespace = 0;
  std::uint32_t database = 0;
  std::uint32_t number = 0;

  bool operator==(const Relation&) const = default;
};

// The main data of a kXlogRestorePoint record.
struct RestorePoint {
  std::int64_t time = 0;
  char name[64] = {};
};

constexpr std::uint64_t align_record(std::uint64_t size) { return (size + 7) & ~std::uint64_t{7}; }

constexpr bool is_segment_size(std::uint64_t size) {
  return std::has_single_bit(size) && size >= kMinSegmentSize && size <= kMaxSegmentSize;
}

constexpr std::uint32_t page_header_size(Lsn page, std::uint32_t segment_size) {
  return (page & (segment_size - 1)) == 0 ? sizeof(LongPageHeader) : sizeof(PageHeader);
}

// Reads a T from bytes of any alignment.
template <class T>
  requires std::is_trivially_copyable_v<T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// CRC-32C, fed in pieces of under 2 GiB.
class Crc {
 public:
  Crc& add(Bytes bytes) {
#ifdef __SSE4_2__
    if (bytes.size() < 256) return add_short(bytes);
#endif
    // ISA-L only reads the buffer, but does not say const.
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state_ = crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
    return *this;
  }
  std::uint32_t value() const { return ~state_; }

 private:
#ifdef __SSE4_2__
  // Most records are short, and ISA-L's set-up for one costs more than all the rest of its replay.
  Crc& add_short(Bytes bytes) {
    const std::byte* next = bytes.data();
    std::uint64_t state = state_;
    for (std::size_t words = bytes.size() / 8; words > 0; --words, next += 8) {
      state = _mm_crc32_u64(state, load<std::uint64_t>(next));
    }
    state_ = static_cast<std::uint32_t>(state);
    if ((bytes.size() & 4) != 0) state_ = _mm_crc32_u32(state_, load<std::uint32_t>(next));
    next += bytes.size() & 4;
    if ((bytes.size() & 2) != 0) state_ = _mm_crc32_u16(state_, load<std::uint16_t>(next));
    if ((bytes.size() & 1) != 0) state_ = _mm_crc32_u8(state_, load<std::uint8_t>(&bytes.back()));
    return *this;
  }
#endif

  std::uint32_t state_ = ~0U;
};

// What RecordHeader::crc must hold, given the CRC of the body.
inline std::uint32_t record_crc(Crc body, const RecordHeader& header) {
  return body.add(std::as_bytes(std::span(&header, 1)).first(offsetof(RecordHeader, crc))).value();
}

inline std::string format_lsn(Lsn lsn) { return absl::StrFormat("%X/%08X", lsn >> 32, lsn & 0xFFFFFFFF); }

// Of two hexadecimal halves, as PostgreSQL prints it: "16/B374D848".
inline std::optional<Lsn> parse_lsn(const std::string& text) {
  const std::size_t slash = text.find('/');
  std::uint32_t high = 0;
  std::uint32_t low = 0;
  if (slash == std::string::npos || !absl::SimpleHexAtoi(text.substr(0, slash), &high) ||
      !absl::SimpleHexAtoi(text.substr(slash + 1), &low)) {
    return std::nullopt;
  }
  return Lsn{high} << 32 | low;
}

// The name of the file that holds `lsn`.
inline std::string segment_name(Timeline timeline, Lsn lsn, std::uint32_t segment_size) {
  return absl::StrFormat("%08X%08X%08X", timeline, lsn >> 32, (lsn & 0xFFFFFFFF) / segment_size);
}

}  // namespace demo::wal
