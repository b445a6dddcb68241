// Log::open: finds the log among whatever a folder holds.
#include <fcntl.h>

#include <algorithm>
#include <fstream>
#include <ranges>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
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

absl::Status compressed(const fs::path& path) {
  return unreadable("%s is compressed; decompress the segments first", path.string());
}

// Of what follows a segment's digits, such as ".gz", ".gz.partial" or "-CHECKSUM.zst".
bool says_compressed(const std::string& suffix) {
  constexpr std::array kEndings = {".gz", ".lz", ".zst", ".bz2", ".xz", ".br", ".zip", ".7z"};
  const auto has = [lower = absl::AsciiStrToLower(suffix)](const char* part) {
    return absl::StrContains(lower, part);
  };
  return std::ranges::any_of(kEndings, has) && !has(".backup");
}

// Whatever looks like part of the log but cannot be read is an error, or the log would seem to end before it.
absl::StatusOr<Listing> list_folder(const fs::path& dir) {
  Listing listing;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, error)) {
    const std::string name = entry.path().filename();
    const std::size_t digits = leading_digits(name);
    const std::string suffix = name.substr(digits);
    if (digits == 24 && says_compressed(suffix) &&
        !exists(locate(dir, absl::AsciiStrToUpper(name.substr(0, digits))))) {
      return compressed(entry);
    }
    const bool is_segment = digits == 24 && (suffix.empty() || suffix == ".partial");
    if (!is_segment && (digits != 8 || suffix != ".history")) continue;
    if (entry.is_symlink() && !entry.exists()) {
      return unreadable("%s is a link to a missing file", entry.path().string());
    }
    if (!entry.is_regular_file()) continue;
    if (is_segment) listing.segments.insert(name);
    listing.newest_timeline = std::max(listing.newest_timeline, name_field(name, 0));
  }
  if (error) return unreadable("cannot read %s: %s", dir.string(), error.message());
  return listing;
}

// The file's first bytes, and zeros for those that it lacks.
LongPageHeader first_header(const fs::path& path) {
  const Fd file(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open ", path));
  LongPageHeader header;
  check(::read(file.get(), &header, sizeof header), "read ", path);
  return header;
}

// Of any version.
bool opens_segment(const LongPageHeader& header) {
  return header.page.magic >> 12 == kMagic15 >> 12 && is_segment_size(header.segment_size) &&
         header.page_size != 0;
}

// An archive_command may compress a segment and keep its name.
bool opens_compressed_file(const LongPageHeader& header) {
  constexpr std::array kMagics = {0x8B1F, 0x2204, 0xB528, 0x5A42, 0x37FD};  // gzip, LZ4, Zstandard, bzip2, xz
  return std::ranges::count(kMagics, header.page.magic) != 0;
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
    const LongPageHeader header = first_header(dir / name);
    if (opens_compressed_file(header) && !is_segment_size(file_size(dir / name)))
      return compressed(dir / name);
    if (!opens_segment(header)) continue;
    const std::string file =
        absl::StrFormat("%s (LSN %s)", name, format_lsn(named_lsn(name, header.segment_size)));
    if (std::ranges::count(kVersions, header.page.magic) == 0) {
      return unreadable(
          "%s is from an unsupported PostgreSQL version (magic number 0x%04X); 15 to 18 are read", file,
          header.page.magic);
    }
    if (header.page_size != kPageSize) {
      return unreadable("%s has pages of %d bytes; only %d is supported", file, header.page_size, kPageSize);
    }
    if (first.empty()) {
      first = name;
      identity = {header.page.magic, header.system_id, header.segment_size, listing.newest_timeline};
    } else if (header.page.magic != identity.magic) {
      return unreadable("%s is from another PostgreSQL version than %s", file, first);
    } else if (header.system_id != identity.system_id) {
      return unreadable("%s is from another cluster than %s (system identifier %d, not %d)", file, first,
                        header.system_id, identity.system_id);
    } else if (header.segment_size != identity.segment_size) {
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
  constexpr char kByteOrderMark[] = "\xEF\xBB\xBF";
  const Timeline newest = listing.newest_timeline;
  const fs::path path = locate(dir, history_name(newest));
  std::ifstream file(path);
  std::vector<Era> history;
  Era last{.timeline = 0, .end = 0};
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(absl::StripPrefix(line, kByteOrderMark), absl::ByAnyChar(" \t\r/"), absl::SkipEmpty());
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
  const auto is_older = [&](const std::string& name) { return name_field(name, 0) < newest; };
  if (history.empty() && std::ranges::any_of(listing.segments, is_older)) {
    return unreadable("%s must say where timeline %d begins, but is missing, unreadable or empty",
                      path.string(), newest);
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
  if (listing->segments.empty()) {
    return is_directory(dir / "pg_wal") ? open(dir / "pg_wal")
                                        : unreadable("%s holds no WAL segments", dir.string());
  }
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
