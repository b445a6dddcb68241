#include "wal/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace demo::wal {
namespace {

namespace fs = std::filesystem;

constexpr char kFromPgBackRest[] =
    "fetch the segments and history files into one folder with `pgbackrest archive-get`, and pass that";
constexpr char kFromBarman[] =
    "pass that folder, or a new one with links to the segments of all such folders and to the history files";
constexpr char kFromTar[] = "unpack it with `tar -xf` in a new folder, and pass that";

std::uint32_t name_field(const std::string& name, std::size_t index) {
  return std::stoul(name.substr(8 * index, 8), nullptr, 16);
}

bool names_segment(const fs::path& path) {
  return leading_digits(path.filename().native()) == kSegmentDigits;
}
bool names_tar(const fs::path& path) { return absl::StrContains(path.filename().string(), ".tar"); }

// pgBackRest follows a segment's digits with a dash and its SHA-1.
bool has_checksum(const fs::path& path) {
  const std::string name = path.filename();
  const std::size_t dash = name.find('-');
  return dash != std::string::npos && leading_digits(name.substr(dash + 1)) == 40;
}

// Of what follows a segment's digits, such as ".gz" or ".gz.partial".
bool says_compressed(const std::string& suffix) {
  constexpr std::array kEndings = {".gz", ".lz", ".zst", ".bz2", ".xz", ".br", ".zip", ".7z"};
  const auto has = [lower = absl::AsciiStrToLower(suffix)](const char* part) {
    return absl::StrContains(lower, part);
  };
  return std::ranges::any_of(kEndings, has) && !has(".backup");
}

void add_segment(Listing& listing, const fs::directory_entry& entry) {
  const std::string path = entry.path();
  const std::string name = entry.path().filename();
  const std::string digits = name.substr(0, kSegmentDigits);
  const std::string suffix = name.substr(kSegmentDigits);
  const auto refuse = [&](const absl::Status& why) {
    if (!SegmentFile::open(listing.dir, name)) listing.unusable[name] = why;
  };
  if (has_checksum(name)) {
    refuse(unreadable("%s is %snamed as in a pgBackRest archive; %s", path,
                      says_compressed(suffix) ? "compressed, and " : "", kFromPgBackRest));
  } else if (says_compressed(suffix)) {
    refuse(compressed(path));
  } else if (!suffix.empty() && suffix != ".partial") {
    return;
  } else if (digits != absl::AsciiStrToUpper(digits) && digits != absl::AsciiStrToLower(digits)) {
    refuse(unreadable("%s is named in mixed case; rename it to upper case", path));
  } else if (entry.is_symlink() && !entry.exists()) {
    refuse(unreadable("%s is a link to a missing file", path));
  } else if (entry.is_regular_file()) {
    listing.segments.insert(name);
    listing.newest_timeline = std::max(listing.newest_timeline, named_timeline(name));
  }
}

absl::Status explain_file(const fs::path& file) {
  if (names_segment(file)) {
    return unreadable("%s is one segment; pass its folder, %s, and --start=LSN to skip what comes before",
                      file.string(), absolute(file).parent_path().string());
  }
  if (names_tar(file)) return unreadable("%s is a tar file; %s", file.string(), kFromTar);
  return unreadable("%s is a file; pass a folder of WAL segments", file.string());
}

absl::Status explain_folder(const fs::path& dir) {
  constexpr int kDeepest = 4;  // As in REPOSITORY/archive/STANZA/15-1/0000000100000000/SEGMENT.
  std::string found;
  std::error_code error;
  for (fs::recursive_directory_iterator at(dir, fs::directory_options::skip_permission_denied, error);
       at != end(at); at.increment(error)) {
    if (at.depth() == kDeepest) at.disable_recursion_pending();
    const fs::path& path = at->path();
    const std::string folder = path.parent_path();
    if (at.depth() == 0 && names_tar(path) &&
        (found.empty() || path.filename().string().starts_with("pg_wal"))) {
      found = absl::StrFormat(", but has the tar file %s; %s", path.filename().string(), kFromTar);
    }
    if (at.depth() == 0 || !names_segment(path)) continue;
    // Both tools sort segments into folders that are named by their first 16 digits.
    if (leading_digits(path.parent_path().filename().native()) == 16) {
      found = has_checksum(path)
                  ? absl::StrFormat(", but %s does, as in a pgBackRest archive; %s", folder, kFromPgBackRest)
                  : absl::StrFormat(", but %s does, as in a Barman archive; %s", folder, kFromBarman);
      break;
    }
    if (found.empty()) found = absl::StrFormat(", but %s does; pass that folder", folder);
  }
  return unreadable("%s holds no WAL segments%s", dir.string(), found);
}

}  // namespace

std::size_t leading_digits(std::string_view name) {
  return std::ranges::find_if_not(name, absl::ascii_isxdigit) - name.begin();
}

Timeline named_timeline(const std::string& name) { return name_field(name, 0); }

Lsn named_lsn(const std::string& name, std::uint32_t segment_size) {
  return (Lsn{name_field(name, 1)} << 32) + Lsn{name_field(name, 2)} * segment_size;
}

std::string history_name(Timeline timeline) { return absl::StrFormat("%08X.history", timeline); }

fs::path locate(const fs::path& dir, const std::string& name) {
  const fs::path lower = dir / absl::AsciiStrToLower(name);
  return !exists(dir / name) && exists(lower) ? lower : dir / name;
}

std::optional<SegmentFile> SegmentFile::open(const fs::path& dir, const std::string& name) {
  const std::string digits = absl::AsciiStrToUpper(name.substr(0, kSegmentDigits));
  // pg_receivewal may give the file its final name between the first two tries.
  for (const char* suffix : {"", ".partial", ""}) {
    fs::path path = locate(dir, digits + suffix);
    const int opened = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A FIFO would block.
    if (opened < 0 && errno == ENOENT) continue;
    Fd fd(check(opened, "open ", path.native()));
    struct stat status = {};
    check(::fstat(fd.get(), &status), "examine ", path.native());
    if (S_ISREG(status.st_mode))
      return SegmentFile{std::move(path), std::move(fd), static_cast<std::uint64_t>(status.st_size)};
  }
  return std::nullopt;
}

LongPageHeader SegmentFile::header() const {
  LongPageHeader header;
  check(::pread(fd.get(), &header, sizeof header, 0), "read ", path.native());
  return header;
}

absl::StatusOr<Listing> Listing::of(const fs::path& dir) {
  Listing listing;
  listing.dir = dir;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, error)) {
    const std::string name = entry.path().filename();
    if (names_segment(name)) add_segment(listing, entry);
    if (leading_digits(name) != 8 || name.substr(8) != ".history") continue;
    if (!entry.exists()) return unreadable("%s is a link to a missing file", entry.path().string());
    if (entry.is_regular_file())
      listing.newest_timeline = std::max(listing.newest_timeline, named_timeline(name));
  }
  if (error == std::errc::not_a_directory && exists(dir)) return explain_file(dir);
  if (error) return unreadable("cannot read %s: %s", dir.string(), error.message());
  if (!listing.segments.empty()) return listing;
  if (!listing.unusable.empty()) return listing.unusable.begin()->second;
  return is_directory(dir / "pg_wal") ? of(dir / "pg_wal") : explain_folder(dir);
}

}  // namespace demo::wal
