#include "wal/reader.hpp"

#include <algorithm>

namespace demo::wal {

// PostgreSQL 15 does not yet keep to kMaxRecordSize, and reads back anything below this.
constexpr std::uint32_t kUnreadableSize = 1 << 30;

bool Identity::matches(Bytes bytes, Lsn address) const {
  const std::uint32_t size = page_header_size(address, segment_size);
  if (bytes.size() < size) return false;
  const auto page = load<PageHeader>(bytes.data());
  const bool is_long = size == sizeof(LongPageHeader);
  if (page.magic != magic || page.address != address || page.timeline > newest_timeline ||
      (page.flags & ~PageHeader::kAllFlags) != 0 || ((page.flags & PageHeader::kLong) != 0) != is_long) {
    return false;
  }
  if (!is_long) return true;
  const auto header = load<LongPageHeader>(bytes.data());
  return header.system_id == system_id && header.segment_size == segment_size &&
         header.page_size == kPageSize;
}

std::string_view describe(Fault fault) {
  switch (fault) {
    case Fault::kNone:
      return "it is unfinished";
    case Fault::kPageHeader:
      return "a page header is invalid";
    case Fault::kContinuation:
      return "a page does not carry on from the one before";
    case Fault::kSize:
      return "its length is impossible";
    case Fault::kLink:
      return "it does not link to the record before";
    case Fault::kCrc:
      return "its CRC is wrong";
    case Fault::kBody:
      return "it is malformed";
  }
  return {};
}

// The slow path, for whatever meets the end of a page or of the input.
const Record* Reader::assemble() {
  const Lsn input_end = input_start_ + input_.size();
  plain_end_ = 0;
  while (fault_ == Fault::kNone && position_ < input_end) {
    if (position_ % kPageSize == 0) {
      enter_page();
      continue;
    }
    if (missing_ == 0) {
      missing_ = load<std::uint32_t>(here());
      if (missing_ < sizeof(RecordHeader) || missing_ >= kUnreadableSize) return fail(Fault::kSize);
      gathered_.clear();
    }
    const Lsn limit = std::min(input_end, position_ - position_ % kPageSize + kPageSize);
    const auto size = static_cast<std::uint32_t>(std::min<Lsn>(missing_, limit - position_));
    if (!skipping_) gathered_.insert(gathered_.end(), here(), here() + size);
    position_ += size;
    missing_ -= size;
    if (missing_ > 0) continue;
    if (!skipping_) {
      plain_end_ = limit;
      return accept(gathered_);
    }
    skipping_ = false;
    unread_ = position_ = align_record(position_);
  }
  return nullptr;
}

void Reader::enter_page() {
  if (!identity_.matches(input_.subspan(position_ - input_start_), position_) ||
      load<PageHeader>(here()).timeline < timeline_) {
    fail(Fault::kPageHeader);
    return;
  }
  const auto page = load<PageHeader>(here());
  const bool continues = (page.flags & PageHeader::kContinuesRecord) != 0;
  if (skipping_ && missing_ == 0 && continues) missing_ = page.remaining;
  if ((page.flags & PageHeader::kOverwritesRecord) != 0) missing_ = 0;  // The fragment is dropped.
  if (continues != (missing_ > 0) || (continues && page.remaining != missing_)) {
    fail(Fault::kContinuation);
    return;
  }
  timeline_ = page.timeline;
  position_ += page_header_size(position_, identity_.segment_size);
  if (!continues) {
    skipping_ = false;
    unread_ = position_;
  }
}

const Record* Reader::fail(Fault fault) {
  fault_ = fault;
  plain_end_ = 0;
  return nullptr;
}

}  // namespace demo::wal
