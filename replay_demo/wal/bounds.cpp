#include "wal/bounds.hpp"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "status.hpp"

namespace demo::wal {
namespace {

// Searches a log from the back for the last signs of life.
class EndFinder {
 public:
  explicit EndFinder(Log& log) : log_(log), files_(log) {}

  // Sets the log's last_record, end and written_end.
  void search() {
    log_.written_end = log_.end = log_.start;
    for (const Lsn segment : log_.segments | std::views::keys | std::views::reverse) {
      if (is_recycled(segment)) continue;
      const Lsn segment_end = segment + log_.identity.segment_size;
      std::vector<Lsn> pages;  // Found front to back, which lets the kernel read ahead.
      for (Lsn page = segment; page < segment_end; page += kPageSize) {
        const Bytes bytes = header_bytes(page);
        const auto head = load<PageHeader>(bytes.data());
        if (log_.identity.matches(bytes, page) && !is_abandoned(head)) pages.push_back(page);
        if (head.magic != log_.identity.magic && !is_zero(head)) garbled_.insert(page);
      }
      for (const Lsn page : pages | std::views::reverse) {
        log_.written_end = std::max(log_.written_end, segment_end);
        if (search_page(page)) return;
      }
    }
  }

  // Past its end a log has only zeros and the pages of a file's earlier life. Anything else replaced records.
  std::optional<Lsn> garbled_page() const {
    const auto page = garbled_.lower_bound(log_.end);
    return page == garbled_.end() ? std::nullopt : std::optional(*page);
  }

  Ending ending() {
    if (log_.history.size() > 1 && log_.end <= log_.history.back().begin) return Ending::kEmptyTimeline;
    Reader reader(log_.identity, log_.end);
    if (files_.next(reader) != nullptr) return Ending::kEndOfLog;  // A server has written more since.
    const Lsn stop = reader.position();
    if (log_.segments.contains(stop) && is_zero(header(stop))) return Ending::kZeroedSegment;
    const bool no_length =
        stop % kPageSize == 0 || load<std::uint32_t>(files_.read(stop, stop + 8).data()) == 0;
    return stop == reader.unread() && no_length ? Ending::kEndOfLog : Ending::kIncompleteRecord;
  }

 private:
  Bytes header_bytes(Lsn page) { return files_.read(page, page + sizeof(LongPageHeader)); }
  PageHeader header(Lsn page) { return load<PageHeader>(header_bytes(page).data()); }
  static bool is_zero(const PageHeader& head) { return head.magic == 0 && head.address == 0; }

  // Saves looking at every page of a file that was renamed for later use.
  bool is_recycled(Lsn segment) {
    const Lsn before = header(segment).address;
    return before < segment && header(segment + kPageSize).address == before + kPageSize;
  }

  // A promotion recycles the old timeline's later segments, and one may happen to keep its position.
  bool is_abandoned(const PageHeader& head) const {
    const Era& era = log_.era_at(head.address);
    return era.begin != 0 && head.timeline < era.timeline;
  }

  // Tries every place where a record could start, since damage may have broken the chain that leads there.
  bool search_page(Lsn page) {
    const PageHeader head = header(page);
    const std::uint32_t continued = (head.flags & PageHeader::kContinuesRecord) != 0 ? head.remaining : 0;
    const Lsn first = page + page_header_size(page, log_.identity.segment_size) + align_record(continued);
    for (Lsn at = first; at < page + kPageSize; at = std::max(at + 8, log_.end)) {
      Reader reader(log_.identity, at);
      const Record* record = files_.next(reader);
      // A standby writes part of a page over a recycled one, and leaves valid records of long ago behind it.
      if (record == nullptr || (at != first && record->header().previous < page)) continue;
      log_.last_record = at;
      log_.end = record->end;
    }
    return log_.last_record != 0;
  }

  Log& log_;
  Files files_;
  std::set<Lsn> garbled_;
};

// Ends the log at `lsn`, with an error for whoever gets there.
void cut_off(Log& log, Lsn lsn, const std::string& flaw) {
  std::string message =
      absl::StrFormat("segment %s %s at LSN %s", log.file_name_at(lsn), flaw, format_lsn(lsn));
  if (const auto next = log.segments.upper_bound(lsn);
      next != log.segments.end() && next->first < log.written_end) {
    absl::StrAppendFormat(&message, ", but the log goes on in %s; --start=%s begins there", next->second,
                          format_lsn(next->first));
  }
  log.gap = absl::DataLossError(message);
  log.end = std::min(log.end, lsn);
}

// Cuts the log off at the first file that is missing, short or misnamed.
void find_gap(Log& log) {
  const std::uint32_t size = log.identity.segment_size;
  // A checkpoint takes old segments away in no order, so there are gaps among them until it is done.
  const char* missing = exists(log.dir / ".." / "postmaster.pid")
                            ? "is missing, perhaps because the running server recycled it,"
                            : "is missing";
  for (Lsn segment = log.start; log.gap.ok(); segment += size) {
    const bool goes_on = segment + size < log.written_end;
    const std::vector<EraFile> files = log.files_at(segment);
    if (files.empty()) {
      if (goes_on) cut_off(log, segment, missing);
      return;
    }
    const EraFile& file = files.back();
    const PageHeader head = file.header().page;
    const Lsn needed = std::min(segment + size, file.era.end);
    // Recycling gives a later name, unless a promotion does it to a segment of the old timeline.
    if (head.magic == log.identity.magic && head.address > segment && head.timeline >= file.era.timeline) {
      cut_off(log, segment,
              absl::StrCat("has the wrong name: it holds ", segment_name(head.timeline, head.address, size),
                           ", and so the log breaks off"));
    } else if (segment + file.size < needed && (goes_on || file.path.extension() != ".partial")) {
      cut_off(log, segment + file.size,
              file.size == 0 ? "is empty, and so cuts the log short" : "is cut short");
    } else if (needed < segment + size && goes_on) {
      cut_off(log, needed, missing);
    }
  }
}

// Where the first record from `lsn` on starts. If there is none, how far the records before it are whole.
Lsn seek(const Log& log, Lsn lsn) {
  Files files(log);
  Lsn whole = log.start;
  // The first also leads through the zeros after a switch, and the second gets past earlier damage.
  for (const Lsn origin : {log.start, lsn - lsn % kPageSize}) {
    Reader reader(log.identity, origin);
    while (const Record* record = files.next(reader)) {
      if (record->start >= lsn) return record->start;
    }
    if (reader.unread() != origin) whole = std::max(whole, reader.unread());
  }
  return whole;
}

}  // namespace

absl::Status find_bounds(Log& log, std::optional<Lsn> from) {
  log.start = from ? log.segment_of(*from) : log.segments.begin()->first;
  EndFinder finder(log);
  finder.search();
  log.ending = finder.ending();
  find_gap(log);
  if (const std::optional<Lsn> page = finder.garbled_page(); page && log.gap.ok())
    cut_off(log, *page, "is damaged: it holds something other than WAL");

  log.first_record = seek(log, from.value_or(log.start));
  if (!from) return absl::OkStatus();
  if (std::max(log.end, log.first_record) < *from || log.written_end == log.start) {
    RETURN_IF_ERROR(log.gap);
    return start_past_end();
  }
  // Damage earlier on the page hides where its records start, so then `from` must name one.
  log.start = log.first_record = std::max(log.first_record, align_record(*from));
  return absl::OkStatus();
}

}  // namespace demo::wal
