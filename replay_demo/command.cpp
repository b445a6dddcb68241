#include "command.hpp"

#include <CLI/CLI.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "insert/primary.hpp"

namespace demo {
namespace {

void require(bool holds, const std::string& rule) {
  if (!holds) throw CLI::ValidationError(rule);
}

// Adds a flag whose value `take` stores, or refuses as not being `wanted`.
CLI::Option* add_value(CLI::App& app, const std::string& name, const std::string& help,
                       const std::string& wanted, const std::function<bool(const std::string&)>& take) {
  const auto on_value = [&app, name, wanted, take](const std::string& text) {
    // A flag that was given no value has taken the next argument for one.
    const bool is_flag = text.starts_with("--") && app.get_option_no_throw(text.substr(0, text.find('=')));
    require(!text.empty() && !is_flag, name + " needs a value");
    require(take(text), absl::StrFormat("%s must be %s, not '%s'", name, wanted, text));
  };
  return app.add_option_function<std::string>(name, on_value, help);
}

// CLI11's own conversion would take -1 for the largest number, and 010 for 8.
template <std::unsigned_integral Number>
CLI::Option* add_number(CLI::App& app, const std::string& name, Number& number, const std::string& help,
                        std::uint64_t least = 0, std::uint64_t most = std::numeric_limits<Number>::max()) {
  const auto take = [&number, least, most](const std::string& text) {
    return absl::SimpleAtoi(text, &number) && number >= least && number <= most;
  };
  return add_value(app, name, number == 0 ? help : absl::StrCat(help, " (default: ", number, ")"),
                   absl::StrCat("a whole number, at least ", least, " and at most ", most), take)
      ->type_name("N");
}

// `names` are in the order of the enumerators, and the first is the default.
template <class Enum>
void add_choice(CLI::App& app, const std::string& name, Enum& choice, const std::string& help,
                const std::vector<std::string>& names) {
  const auto take = [&choice, names](const std::string& text) {
    const auto found = std::ranges::find(names, text);
    if (found != names.end()) choice = static_cast<Enum>(found - names.begin());
    return found != names.end();
  };
  const std::string list = absl::StrJoin(names, ", ");
  add_value(app, name, absl::StrCat(help, ":\n", list, " (default: ", names[0], ")"), "one of " + list, take)
      ->type_name("WAY");
}

template <class Text>
CLI::Option* add_text(CLI::App& app, const std::string& name, Text& stored, const std::string& help) {
  return add_value(app, name, help, "",
                   [&stored](const std::string& text) { return !(stored = text).empty(); });
}

void add_standby_flags(CLI::App& app, standby::Options& options) {
  using standby::kMaxReaders, standby::kMaxSenders;
  add_number(app, "--physical", options.physical, "Senders that stream raw WAL as it is flushed", 0,
             kMaxSenders);
  add_number(app, "--logical", options.logical, "Senders that stream whole records as they are replayed", 0,
             kMaxSenders);
  add_number(app, "--readers", options.readers,
             "Readers that wait for a record and check that its pages show it", 0, kMaxReaders);
  add_text(app, "--mirror", options.mirror,
           "Have the first physical subscriber write a copy of the log there")
      ->type_name("DIR");
  add_text(app, "--until", options.until, "Stop after this restore point, not at the log's end")
      ->type_name("RESTORE_POINT");
  add_choice(app, "--wakeup", options.wakeup,
             "How followers are woken after each record; the last three are baselines",
             {"watermark", "cv", "locked_cv", "scan", "none"});
  add_number(app, "--max_senders", options.max_senders,
             "Sender slots, in use or not (default: as many as there are senders)", 0, kMaxSenders);
  app.add_flag("--processes", options.processes, "Run the replayer, each sender and any client as a process");
  add_choice(app, "--liveness", options.liveness,
             "How a replayer process looks for its supervisor after each record",
             {"peer", "pipe", "pipe32", "none"});
}

void settle(standby::Options& options) {
  const unsigned senders = options.physical + options.logical;
  require(senders <= standby::kMaxSenders,
          absl::StrCat("--physical plus --logical is at most ", standby::kMaxSenders));
  if (options.max_senders == 0) options.max_senders = senders;
  require(senders <= options.max_senders,
          absl::StrFormat("--max_senders=%d is too few for %d senders", options.max_senders, senders));
  require(options.mirror.empty() || options.physical > 0, "--mirror needs --physical=1 or more");
  require(options.processes || options.liveness == standby::Liveness::kPeer, "--liveness needs --processes");
}

void add_workload_flags(CLI::App& app, insert::Workload& workload) {
  add_number(app, "--records", workload.records, "Records to insert, by all clients together");
  add_value(app, "--size", "Bytes of payload in each record (default: 1)",
            "a number of bytes, under 1020 MiB",
            [&workload](const std::string& text) { return absl::SimpleAtoi(text, &workload.size); })
      ->type_name("BYTES");
  add_number(app, "--pages", workload.pages,
             "Write Generic records that each touch one of N pages, not messages");
  add_number(app, "--clients", workload.clients, "Clients that insert at once", 1, insert::kMaxClients);
  app.add_flag("--commit", workload.commit, "Have each record wait until fdatasync has made it durable");
  app.add_flag("--print_commits", workload.print_commits,
               "With --commit, print each record's number once it is durable");
  add_choice(app, "--page_init", workload.page_init, "How WAL pages are prepared", {"lockfree", "locked"});
  add_value(app, "--segment_mb", "Size of a segment file in MiB (default: 16)", "a power of two up to 1024",
            [&workload](const std::string& text) {
              std::uint32_t mib = 0;
              if (!absl::SimpleAtoi(text, &mib) || !wal::is_segment_size(std::uint64_t{mib} << 20))
                return false;
              workload.segment_size = mib << 20;
              return true;
            })
      ->type_name("N");
  add_number(app, "--switch_every", workload.switch_every, "Switch to a new segment after every N records");
  add_number(app, "--checkpoint_every", workload.checkpoint_every,
             "Insert a redo point after every N records");
  add_number(app, "--restore_point_every", workload.restore_point_every,
             "Insert restore points after_N, after_2N and so on");
}

void settle(insert::Workload& workload, bool json) {
  using insert::Record;
  const std::uint32_t max_size = workload.pages > 0 ? Record::kMaxPageChangeSize : Record::kMaxMessageSize;
  require(workload.size <= max_size,
          absl::StrFormat("--size is at most %d: PostgreSQL limits a record to 1020 MiB", max_size));
  require(workload.size < 1024 || workload.records <= insert::Tail::kLimit / workload.size, insert::kTooLong);
  require(workload.commit || !workload.print_commits, "--print_commits needs --commit");
  workload.show_progress = !json && !workload.print_commits && ::isatty(STDERR_FILENO) != 0;
}

}  // namespace

absl::Status dispatch(int argc, char** argv) {
  CLI::App app(
      "replay_demo writes and replays PostgreSQL write-ahead logs on latchkey's primitives.\n"
      "It checks and streams records; it does not rebuild a database.",
      "replay_demo");
  app.set_help_flag();
  app.set_help_all_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", "replay_demo " LATCHKEY_VERSION, "Print the version");
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);

  Command command;
  const auto add_command = [&](const char* name, const char* summary) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, summary);
    add_text(added, "DIR", command.dir, "The log's folder")->type_name("")->required();
    added.add_flag("--json", command.json, "Print the result as one JSON object");
    return added;
  };

  CLI::App& replays = add_command(
      "replay",
      "Replays the WAL of PostgreSQL 15 to 18 in DIR: a pg_wal folder, an archive or pg_receivewal's.");
  add_value(replays, "--start", "Begin at the first record from there on, not in the oldest segment",
            "an LSN such as 0/3000028",
            [&](const std::string& text) {
              return (command.start = wal::parse_lsn(text)).value_or(wal::kMaxLsn) < wal::kMaxLsn;
            })
      ->type_name("LSN");
  add_standby_flags(replays, command.standby);

  CLI::App& generates = add_command(
      "generate",
      "Writes a new PostgreSQL 15 log into DIR, with clients that insert logical messages at once.");
  add_workload_flags(generates, command.workload);

  CLI::App& runs = add_command(
      "run", "Does both at once, live, and times each record from its commit to the logical subscribers.");
  add_workload_flags(runs, command.workload);
  add_value(runs, "--rate", "Records a second, by all clients together (default: no limit)",
            "a number of records a second, or 0 for no limit",
            [&rate = command.workload.rate](const std::string& text) {
              return absl::SimpleAtod(text, &rate) && rate >= 0;
            })
      ->type_name("N");
  add_standby_flags(runs, command.standby);

  const CLI::App& helps = *app.add_subcommand("help")->group("")->allow_extras();

  try {
    app.parse(argc, argv);
    require(!app.get_subcommands().empty(), "name a command: replay, generate or run");
    settle(command.standby);
    settle(command.workload, command.json);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) return absl::InvalidArgumentError(error.what());
    app.exit(error);  // Prints the help or the version.
    return absl::OkStatus();
  }
  if (!helps) return replays ? replay(command) : generates ? generate(command) : run(command);
  app.clear();
  app.exit(CLI::CallForAllHelp());
  return absl::OkStatus();
}

}  // namespace demo
