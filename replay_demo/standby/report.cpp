#include "standby/report.hpp"

#include <nlohmann/json.hpp>
#include <ranges>

namespace demo {
namespace {

using Json = nlohmann::ordered_json;

std::string checksum_text(const standby::Tally& tally) { return absl::StrFormat("%016x", tally.checksum); }

Json counts_by_rmgr(const standby::ReplayReport& replay) {
  Json counts = Json::object();
  for (std::size_t id = 0; id < replay.by_rmgr.size(); ++id) {
    if (replay.by_rmgr[id] > 0) counts[wal::rmgr_name(id)] = replay.by_rmgr[id];
  }
  return counts;
}

const char* end_reason(const wal::Log& log, const standby::ReplayReport& replay) {
  if (replay.reached_restore_point) return "restore_point";
  if (replay.tally.end < log.end) return "incomplete_record";
  constexpr std::array kNames = {"end_of_log", "incomplete_record", "zeroed_segment", "empty_timeline"};
  return kNames.at(static_cast<std::size_t>(log.ending));
}

std::string start_lsn(const wal::Log& log, const standby::ReplayReport& replay) {
  return wal::format_lsn(std::min(log.first_record, replay.tally.end));
}

std::vector<std::string> unread_segments(const wal::Log& log, const standby::ReplayReport& replay) {
  return log.unread_segments(replay.reached_restore_point ? replay.tally.end : log.written_end);
}

}  // namespace

Json report_json(const wal::Log& log, const standby::Report& report) {
  Json subscribers = Json::array();
  for (const standby::SubscriberReport& subscriber : report.subscribers) {
    subscribers.push_back({{"kind", subscriber.physical ? "physical" : "logical"},
                           {"sender_pid", subscriber.sender_pid},
                           {"restarts", subscriber.restarts},
                           {"records", subscriber.tally.records},
                           {"checksum", checksum_text(subscriber.tally)}});
    if (subscriber.physical) subscribers.back()["timeline"] = subscriber.timeline;
  }
  const standby::ReplayReport& replay = report.replay;
  return {{"records", replay.tally.records},
          {"checksum", checksum_text(replay.tally)},
          {"by_rmgr", counts_by_rmgr(replay)},
          {"pages", replay.pages},
          {"reader_checks", replay.reader_checks},
          {"subscribers", subscribers},
          {"start_lsn", start_lsn(log, replay)},
          {"end_lsn", wal::format_lsn(replay.tally.end)},
          {"timeline", log.identity.newest_timeline},
          {"end_reason", end_reason(log, replay)},
          {"unread_segments", unread_segments(log, replay)},
          {"seconds", report.seconds},
          {"replayer_seconds", replay.seconds},
          {"replayer_cpu_seconds", replay.cpu_seconds}};
}

std::string report_table(const wal::Log& log, const standby::Report& report) {
  const standby::ReplayReport& replay = report.replay;
  std::string table;
  const auto row = [&](const std::string& name, std::uint64_t count, const char* remark = "") {
    absl::StrAppendFormat(&table, "%-20s %12d%s\n", name, count, count > 0 ? remark : "");
  };
  row("records", replay.tally.records);
  const Json counts = counts_by_rmgr(replay);
  for (const auto& [name, count] : counts.items()) row("  " + name, count);
  row("pages", replay.pages);
  row("reader checks", replay.reader_checks, "  all held");
  row("subscribers", report.subscribers.size(), "  each got every record");
  absl::StrAppendFormat(&table, "%-20s %12s\n%-20s %12s\n", "start LSN", start_lsn(log, replay), "end LSN",
                        wal::format_lsn(replay.tally.end));
  row("timeline", log.identity.newest_timeline);
  absl::StrAppendFormat(&table, "%-15s %17s\n", "end reason", end_reason(log, replay));

  constexpr std::size_t kShown = 20;
  const std::vector<std::string> unread = unread_segments(log, replay);
  row("unread segments", unread.size(), unread.size() > kShown ? "  --json names them all" : "");
  for (const std::string& name : unread | std::views::take(kShown)) table += "  " + name + '\n';
  absl::StrAppendFormat(&table, "%-20s %12.3f\n", "seconds", report.seconds);
  return table;
}

}  // namespace demo
