#include "wal/record.hpp"

#include <utility>

namespace demo::wal {
namespace {

// Walks a body's part headers. They end where all that is left has been claimed as some part's contents.
class Parts {
 public:
  explicit Parts(Bytes body) : next_(body.data()), unclaimed_(std::ssize(body)) {}

  template <class T>
  T take() {
    claim(sizeof(T));
    return unclaimed_ < 0 ? T{} : load<T>(std::exchange(next_, next_ + sizeof(T)));
  }
  void claim(std::uint32_t size) { unclaimed_ -= size; }

  bool more() const { return unclaimed_ > 0; }
  bool add_up() const { return unclaimed_ == 0; }

 private:
  const std::byte* next_;
  std::int64_t unclaimed_;
};

bool skip_image(Parts& parts) {
  const auto image = parts.take<ImageHeader>();
  const bool has_hole = (image.flags & ImageHeader::kHasHole) != 0;
  const bool compressed = (image.flags & ImageHeader::kCompressed) != 0;
  if (has_hole && compressed && parts.take<std::uint16_t>() == 0) return false;
  parts.claim(image.size);
  // The log does not say how large a table's page is, so any size that a server can be built with will do.
  const bool size_fits = has_hole || compressed
                             ? image.size < kMaxTablePageSize
                             : std::has_single_bit(image.size) && image.size >= kMinTablePageSize;
  return has_hole == (image.hole_offset != 0) && size_fits;
}

}  // namespace

bool Record::decode() {
  Parts parts(bytes.subspan(sizeof(RecordHeader)));
  main_size_ = block_count_ = 0;
  for (int last_id = -1; parts.more();) {
    const auto id = parts.take<std::uint8_t>();
    if (id >= kLongDataId) {  // The main data comes last.
      main_size_ = id == kShortDataId ? parts.take<std::uint8_t>() : parts.take<std::uint32_t>();
      parts.claim(main_size_);
      break;
    }
    if (id == kOriginId) {
      parts.take<std::uint16_t>();
    } else if (id == kTopLevelId) {
      parts.take<std::uint32_t>();
    } else {
      if (id > kMaxBlockId || id <= std::exchange(last_id, id)) return false;
      const auto flags = parts.take<std::uint8_t>();
      const auto data_size = parts.take<std::uint16_t>();
      parts.claim(data_size);
      if (((flags & BlockHeader::kHasData) != 0) != (data_size != 0)) return false;
      if ((flags & BlockHeader::kHasImage) != 0 && !skip_image(parts)) return false;
      const bool same_relation = (flags & BlockHeader::kSameRelation) != 0;
      if (same_relation && block_count_ == 0) return false;

      Block& block = blocks_[block_count_];
      block.relation = same_relation ? blocks_[block_count_ - 1].relation : parts.take<Relation>();
      block.fork = flags & BlockHeader::kForkMask;
      block.number = parts.take<std::uint32_t>();
      ++block_count_;
    }
  }
  return parts.add_up();
}

std::string_view Record::point_name() const {
  if (main_size_ < sizeof(RestorePoint)) return {};
  const auto* name = reinterpret_cast<const char*>(main_data().data()) + offsetof(RestorePoint, name);
  return {name, ::strnlen(name, sizeof(RestorePoint::name))};
}

std::string rmgr_name(std::size_t id) {
  static constexpr std::array kNames = {"XLOG",     "Transaction",   "Storage",   "CLOG",
                                        "Database", "Tablespace",    "MultiXact", "RelMap",
                                        "Standby",  "Heap2",         "Heap",      "Btree",
                                        "Hash",     "Gin",           "Gist",      "Sequence",
                                        "SPGist",   "BRIN",          "CommitTs",  "ReplicationOrigin",
                                        "Generic",  "LogicalMessage"};
  return id < kNames.size() ? kNames[id] : absl::StrFormat("custom%03d", id);
}

}  // namespace demo::wal
