// Log::open: finds which log a folder holds, and the timelines that lead to its end.
#include <algorithm>
#include <fstream>
#include <ranges>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "status.hpp"
#include "wal/bounds.hpp"

namespace demo::wal {
namespace {

namespace fs = std::filesystem;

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

// Leaves out the segments before `from`, whatever is wrong with them.
void drop_before(Listing& listing, Lsn from) {
  for (const std::string& newest : listing.segments | std::views::reverse) {
    const std::optional<SegmentFile> file = SegmentFile::open(listing.dir, newest);
    const LongPageHeader header = file ? file->header() : LongPageHeader{};
    if (!opens_segment(header)) continue;
    const auto is_before = [&](const std::string& name) {
      return named_lsn(name, header.segment_size) < from - from % header.segment_size;
    };
    std::erase_if(listing.segments, is_before);
    std::erase_if(listing.unusable, [&](const auto& entry) { return is_before(entry.first); });
    return;
  }
}

// Recycled segments take part too: they keep the headers of their earlier life.
absl::StatusOr<Identity> identify(const Listing& listing) {
  constexpr std::array kVersions = {kMagic15, kMagic16, kMagic17, kMagic18};
  Identity identity{.newest_timeline = listing.newest_timeline};
  std::string first;
  for (const std::string& name : listing.segments) {
    const std::optional<SegmentFile> opened = SegmentFile::open(listing.dir, name);
    if (!opened) continue;
    const LongPageHeader header = opened->header();
    if (opens_compressed_file(header) && !is_segment_size(opened->size)) return compressed(opened->path);
    if (first.empty() && is_segment_size(opened->size)) identity.segment_size = opened->size;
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
    if (is_blank(listing.dir / name)) continue;
    return unreadable("%s (LSN %s) is damaged or is not WAL: it has no segment header", name,
                      format_lsn(named_lsn(name, identity.segment_size)));
  }
  return identity;
}

// Each line of a history file gives an ancestor and the LSN where it was left: "1 <tab> 0/3000158 <tab> why".
absl::StatusOr<std::vector<Era>> read_history(const Listing& listing) {
  constexpr char kByteOrderMark[] = "\xEF\xBB\xBF";
  const Timeline newest = listing.newest_timeline;
  const fs::path path = locate(listing.dir, history_name(newest));
  std::ifstream file(path);
  std::vector<Era> history;
  Era last{.timeline = 0, .end = 0};
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(absl::StripPrefix(line, kByteOrderMark), absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    Timeline timeline = 0;
    const std::optional<Lsn> end = words.size() < 2 ? std::nullopt : parse_lsn(words[1]);
    if (!end || *end % 8 != 0 || !absl::SimpleAtoi(words[0], &timeline) || timeline <= last.timeline ||
        timeline >= newest) {
      return unreadable("line %d of %s is not a later timeline and its end", number, path.string());
    }
    // A recovery may stop before an earlier one did, and then drops what any ancestor wrote from there on.
    for (Era& ancestor : history) ancestor.end = std::min(ancestor.end, *end);
    last = history.emplace_back(Era{timeline, last.end, *end});
  }
  const auto is_older = [&](const std::string& name) { return named_timeline(name) < newest; };
  if (history.empty() && std::ranges::any_of(listing.segments, is_older)) {
    return unreadable("%s must say where timeline %d begins, but is missing, unreadable or empty",
                      path.string(), newest);
  }
  history.push_back({newest, last.end, kEndless});
  return history;
}

absl::Status examine(Log& log, const Listing& listing, std::optional<Lsn> from) {
  if (!listing.unusable.empty()) return listing.unusable.begin()->second;
  if (listing.segments.empty()) return start_past_end();
  const absl::StatusOr<Identity> identity = identify(listing);
  RETURN_IF_ERROR(identity.status());
  log.identity = *identity;
  absl::StatusOr<std::vector<Era>> history = read_history(listing);
  RETURN_IF_ERROR(history.status());
  log.history = *std::move(history);

  const auto add = [&](Lsn segment) {
    const std::vector<EraFile> files = log.files_at(segment);
    if (!files.empty()) log.segments[segment] = files.back().path.filename();
    return !files.empty();
  };
  for (const std::string& name : listing.segments) {
    if (const Lsn segment = named_lsn(name, identity->segment_size); segment < kMaxLsn) add(segment);
  }
  if (log.segments.empty()) {
    return unreadable("%s holds no segment on the way to timeline %d, which %s describes", log.dir.string(),
                      identity->newest_timeline, history_name(identity->newest_timeline));
  }
  // A listing can miss a file that is renamed meanwhile, as pg_receivewal's last one is.
  while (add(log.segments.rbegin()->first + identity->segment_size)) {
  }
  return find_bounds(log, from);
}

}  // namespace

absl::StatusOr<Log> Log::open(const fs::path& dir, std::optional<Lsn> from) {
  absl::StatusOr<Listing> listing = Listing::of(dir);
  RETURN_IF_ERROR(listing.status());
  Log log;
  log.dir = listing->dir;
  log.listed = listing->segments;
  if (from) drop_before(*listing, *from);
  const absl::Status examined = examine(log, *listing, from);
  // What was found holds only if no segment went away during the search.
  RETURN_IF_ERROR(log.check_not_recycled(from.value_or(0)));
  RETURN_IF_ERROR(examined);
  return log;
}

}  // namespace demo::wal
