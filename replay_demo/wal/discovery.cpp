// Log::open: finds the log among whatever a folder holds.
#include <fcntl.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <ranges>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "status.hpp"
#include "wal/log.hpp"

namespace demo::wal {
namespace {

namespace fs = std::filesystem;

template <class... Args>
absl::Status unreadable(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(absl::StrFormat(format, args...));
}

// One of the three 8-digit fields of a segment's name: timeline, upper half of the LSN, segment within that.
std::uint32_t name_field(const std::string& name, std::size_t index) {
  return std::stoul(name.substr(8 * index, 8), nullptr, 16);
}

Lsn named_lsn(const std::string& name, std::uint32_t segment_size) {
  return (Lsn{name_field(name, 1)} << 32) + Lsn{name_field(name, 2)} * segment_size;
}

struct Listing {
  std::set<std::string> segments;
  Timeline newest_timeline = 0;
};

absl::StatusOr<Listing> list_folder(const fs::path& dir) {
  Listing listing;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, error)) {
    const std::string name = entry.path().filename();
    const std::size_t digits = std::min(name.size(), name.find_first_not_of("0123456789ABCDEF"));
    const std::string suffix = name.substr(digits);
    const bool is_segment = digits == 24 && (suffix.empty() || suffix == ".partial");
    if ((is_segment || (digits == 8 && suffix == ".history")) && entry.is_regular_file()) {
      if (is_segment) listing.segments.insert(name);
      listing.newest_timeline = std::max(listing.newest_timeline, name_field(name, 0));
    }
    for (const char* packed : {".gz", ".lz4", ".zst", ".bz2", ".xz"}) {
      if (digits == 24 && suffix.starts_with(packed) && !exists(dir / name.substr(0, digits))) {
        return unreadable("%s is compressed; decompress the segments first", entry.path().string());
      }
    }
  }
  if (error) return unreadable("cannot read %s: %s", dir.string(), error.message());
  if (listing.segments.empty()) {
    return unreadable("%s holds no WAL segments%s", dir.string(),
                      is_directory(dir / "pg_wal") ? "; name its pg_wal folder" : "");
  }
  return listing;
}

// Nothing, if the file does not open like a segment of any version.
std::optional<LongPageHeader> first_header(const fs::path& path) {
  const Fd file(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  LongPageHeader header;
  if (check(::read(file.get(), &header, sizeof header), "read ", path) != sizeof header) return std::nullopt;
  const bool plausible = header.page.magic >> 12 == kMagic15 >> 12 && is_segment_size(header.segment_size);
  return plausible ? std::optional(header) : std::nullopt;
}

bool is_blank(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return std::all_of(std::istreambuf_iterator<char>(file), {}, [](char c) { return c == 0; });
}

// Recycled segments take part too: they keep the headers of their earlier life.
absl::StatusOr<Identity> identify(const fs::path& dir, const Listing& listing) {
  constexpr std::array kVersions = {kMagic15, kMagic16, kMagic17, kMagic18};
  Identity identity{.newest_timeline = listing.newest_timeline};
  std::string first;
  for (const std::string& name : listing.segments) {
    const std::optional<LongPageHeader> header = first_header(dir / name);
    if (!header) continue;
    const std::string file =
        absl::StrFormat("%s (LSN %s)", name, format_lsn(named_lsn(name, header->segment_size)));
    if (std::ranges::count(kVersions, header->page.magic) == 0) {
      return unreadable(
          "%s is from an unsupported PostgreSQL version (magic number 0x%04X); 15 to 18 are read", file,
          header->page.magic);
    }
    if (header->page_size != kPageSize) {
      return unreadable("%s has pages of %d bytes; only %d is supported", file, header->page_size, kPageSize);
    }
    if (first.empty()) {
      first = name;
      identity = {header->page.magic, header->system_id, header->segment_size, listing.newest_timeline};
    } else if (header->page.magic != identity.magic) {
      return unreadable("%s is from another PostgreSQL version than %s", file, first);
    } else if (header->system_id != identity.system_id) {
      return unreadable("%s is from another cluster than %s (system identifier %d, not %d)", file, first,
                        header->system_id, identity.system_id);
    } else if (header->segment_size != identity.segment_size) {
      return unreadable("%s has another segment size than %s", file, first);
    }
  }
  if (!first.empty()) return identity;

  // Files that were made but never written are an empty log.
  for (const std::string& name : listing.segments) {
    if (const std::uintmax_t size = file_size(dir / name); is_segment_size(size))
      identity.segment_size = size;
    if (is_blank(dir / name)) continue;
    return unreadable("%s (LSN %s) is damaged or is not WAL: it has no segment header", name,
                      format_lsn(named_lsn(name, identity.segment_size)));
  }
  return identity;
}

// Each line of a history file gives an ancestor and the LSN where it was left: "1 <tab> 0/3000158 <tab> why".
absl::StatusOr<std::vector<Era>> read_history(const fs::path& dir, const Listing& listing) {
  const Timeline newest = listing.newest_timeline;
  const fs::path path = dir / history_name(newest);
  std::ifstream file(path);
  if (!file && name_field(*listing.segments.begin(), 0) != newest) {
    return unreadable("cannot read %s, which says where timeline %d begins", path.string(), newest);
  }
  std::vector<Era> history;
  Era last{.timeline = 0, .end = 0};
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(" \t\r/"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    Timeline timeline = 0;
    std::uint32_t high = 0;
    std::uint32_t low = 0;
    if (words.size() < 3 || !absl::SimpleAtoi(words[0], &timeline) || !absl::SimpleHexAtoi(words[1], &high) ||
        !absl::SimpleHexAtoi(words[2], &low) || timeline <= last.timeline || timeline >= newest ||
        (Lsn{high} << 32 | low) < last.end || low % 8 != 0) {
      return unreadable("line %d of %s is not a later timeline and its end", number, path.string());
    }
    last = history.emplace_back(Era{timeline, last.end, Lsn{high} << 32 | low});
  }
  history.push_back({newest, last.end, kEndless});
  return history;
}

// Searches a log from the back for the last signs of life.
class EndFinder {
 public:
  explicit EndFinder(Log& log) : log_(log), files_(log) {}

  // Sets the log's end and last_record, and returns the last segment that was written to.
  Lsn search(const std::set<Lsn>& segments) {
    Lsn last_written = log_.end = log_.start;
    for (const Lsn segment : segments | std::views::reverse) {
      if (is_recycled(segment)) continue;
      std::vector<Lsn> pages;  // Found front to back, which lets the kernel read ahead.
      for (Lsn page = segment; page < segment + log_.identity.segment_size; page += kPageSize) {
        if (log_.identity.matches(header_bytes(page), page)) pages.push_back(page);
      }
      for (const Lsn page : pages | std::views::reverse) {
        last_written = std::max(last_written, segment);
        if (search_page(page)) return last_written;
      }
    }
    return last_written;
  }

 private:
  Bytes header_bytes(Lsn page) { return files_.read(page, page + sizeof(LongPageHeader)); }
  PageHeader header(Lsn page) { return load<PageHeader>(header_bytes(page).data()); }

  // Saves looking at every page of a file that was renamed for later use.
  bool is_recycled(Lsn segment) {
    const Lsn before = header(segment).address;
    return before < segment && header(segment + kPageSize).address == before + kPageSize;
  }

  // Tries every place where a record could start, since damage may have broken the chain that leads there.
  bool search_page(Lsn page) {
    const PageHeader head = header(page);
    const std::uint32_t continued = (head.flags & PageHeader::kContinuesRecord) != 0 ? head.remaining : 0;
    const Lsn first = page + page_header_size(page, log_.identity.segment_size) + align_record(continued);
    const Lsn page_end = page + kPageSize;
    for (Lsn at = first; at < page_end; at = std::max(at + 8, log_.end)) {
      Reader reader(log_.identity, at);
      const Record* record = nullptr;
      for (Lsn limit = page_end; record == nullptr && reader.fault() == Fault::kNone; limit = kEndless) {
        files_.feed(reader, limit);
        record = reader.next();
      }
      // A standby writes part of a page over a recycled one, and leaves valid records of long ago behind it.
      if (record == nullptr || (at != first && record->header().previous < page)) continue;
      log_.last_record = at;
      log_.end = record->end;
    }
    return log_.last_record != 0;
  }

  Log& log_;
  Files files_;
};

// Ends the log at the first file before `last_written` that is missing or short.
void find_gap(Log& log, Lsn last_written) {
  const std::uint32_t size = log.identity.segment_size;
  for (Lsn segment = log.start; segment < last_written; segment += size) {
    const std::vector<SegmentFile> files = log.files_at(segment);
    const Lsn stored = files.empty() ? 0 : file_size(files.back().path);
    const Lsn end = files.empty() ? segment : std::min(segment + stored, files.back().era.end);
    if (end >= segment + size) continue;
    const bool is_short = !files.empty() && end < files.back().era.end;
    log.gap = absl::DataLossError(absl::StrFormat("segment %s is %s at LSN %s, but the log goes on in %s",
                                                  log.file_name_at(end), is_short ? "cut short" : "missing",
                                                  format_lsn(end), log.file_name_at(last_written)));
    log.end = std::min(log.end, end);
    return;
  }
}

}  // namespace

absl::StatusOr<Log> Log::open(const fs::path& dir) {
  const absl::StatusOr<Listing> listing = list_folder(dir);
  RETURN_IF_ERROR(listing.status());
  const absl::StatusOr<Identity> identity = identify(dir, *listing);
  RETURN_IF_ERROR(identity.status());
  absl::StatusOr<std::vector<Era>> history = read_history(dir, *listing);
  RETURN_IF_ERROR(history.status());

  Log log;
  log.dir = dir;
  log.identity = *identity;
  log.history = *std::move(history);
  std::set<Lsn> segments;
  for (const std::string& name : listing->segments) {
    const Lsn segment = named_lsn(name, identity->segment_size);
    // The bound keeps all arithmetic on positions from wrapping around.
    if (segment < kEndless / 2 && !log.files_at(segment).empty()) segments.insert(segment);
  }
  if (segments.empty()) {
    return unreadable("%s holds no segment on the way to timeline %d", dir.string(),
                      identity->newest_timeline);
  }
  log.start = *segments.begin();
  find_gap(log, EndFinder(log).search(segments));
  return log;
}

}  // namespace demo::wal
