// The replayer follows the flushed position, notes each record's pages, and publishes after every record.
#include <concepts>
#include <ctime>

#include "absl/cleanup/cleanup.h"
#include "os/worker.hpp"
#include "standby/follower.hpp"
#include "standby/roles.hpp"
#include "standby/wakeup.hpp"
#include "status.hpp"

namespace demo::standby {
namespace {

double seconds_on(clockid_t clock) {
  timespec now = {};
  ::clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

class Replayer {
 public:
  Replayer(const Context& context, int lifeline, PageTable& pages)
      : context_(context),
        lifeline_(lifeline),
        pages_(pages),
        reader_(context.log.identity, context.log.start),
        files_(context.log) {}

  void run() {
    // A baseline must find a death by its own means, or there would be nothing to compare.
    Context own = context_;
    const bool by_pipe = liveness_ == Liveness::kPipe || liveness_ == Liveness::kPipe32;
    if (by_pipe) own.supervisor.reset();
    Follower flushed(own, shared_.stop_replayer, Follower::Flushed{}, by_pipe ? lifeline_ : -1);

    bool more = flushed.wait(reader_.position() + 1);
    const double began = seconds_on(CLOCK_MONOTONIC);
    const double cpu_began = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    while (more) {
      files_.feed(reader_, flushed.position());
      more = replay_input() && flushed.wait(reader_.position() + 1);
    }
    report_.seconds = seconds_on(CLOCK_MONOTONIC) - began;
    report_.cpu_seconds = seconds_on(CLOCK_THREAD_CPUTIME_ID) - cpu_began;
    report_.pages = pages_.size();

    shared_.report = report_;
    shared_.fault = reader_.fault();
    shared_.fault_found = reader_.position();
    shared_.unread = reader_.unread();
  }

 private:
  // Returns whether to go on.
  bool replay_input() {
    return with_wakeup(context_, [this](auto way) {
      if (liveness_ == Liveness::kNone) return replay_input(way, [] { return true; });
      if (liveness_ == Liveness::kPeer)
        return replay_input(way, [peer = *context_.supervisor] { return peer.alive(); });
      return replay_input(way, [this] {
        char byte;
        return (liveness_ == Liveness::kPipe32 && report_.tally.records % 32 != 0) ||
               ::read(lifeline_, &byte, 1) != 0;
      });
    });
  }

  // Compiled apart for each way of waking and of looking, so that each costs only what it must.
  [[gnu::noinline]] bool replay_input(const WayOfWaking auto way, std::predicate auto&& supervisor_lives) {
    while (const wal::Record* record = reader_.next()) {
      for (const wal::Block& block : record->blocks()) pages_.note(block, record->end);
      ++report_.by_rmgr[static_cast<std::uint8_t>(record->header().rmgr)];
      report_.tally.add(*record);

      way.publish(record->end);

      if (record->is_restore_point(context_.options.until)) {
        report_.reached_restore_point = true;
        return false;
      }
      if (!supervisor_lives()) return false;
    }
    return reader_.fault() == wal::Fault::kNone;
  }

  const Context& context_;
  Shared& shared_ = context_.shared;
  const Liveness liveness_ = context_.supervisor ? context_.options.liveness : Liveness::kNone;
  const int lifeline_;
  PageTable& pages_;
  wal::Reader reader_;
  wal::Files files_;
  ReplayReport report_;
};

}  // namespace

absl::Status run_replayer(const Context& context, int lifeline) {
  auto pages = std::make_unique<PageTable>();
  std::uint64_t checks = 0;
  std::optional<Worker> readers;
  {
    const absl::Cleanup end_replay = [&] {
      close_replayed(context);
      context.shared.stop_receiver.set();
    };
    if (context.options.readers != 0) {
      readers.emplace(Worker::Kind::kThread, "readers", [&] { return run_readers(context, *pages, checks); });
    }
    Replayer(context, lifeline, *pages).run();
  }

  if (readers) RETURN_IF_ERROR(readers->join());
  context.shared.report.reader_checks = checks;
  // An orphan must exit at once, and emptying a large table would take too long.
  if (context.orphaned()) std::ignore = pages.release();
  return absl::OkStatus();
}

}  // namespace demo::standby
