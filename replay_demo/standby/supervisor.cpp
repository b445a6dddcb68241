// The supervisor starts the roles, starts a killed sender again, and judges the outcome.
#include <fcntl.h>

#include <chrono>
#include <deque>

#include "os/limits.hpp"
#include "os/worker.hpp"
#include "standby/roles.hpp"
#include "standby/subscriber.hpp"
#include "standby/wakeup.hpp"
#include "status.hpp"

namespace demo::standby {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A sender and its subscriber. All but the subscriber is made anew when the sender is killed.
struct Link {
  Link(const Context& context, unsigned slot, Mirror* mirror)
      : subscriber(context.log, context.options, slot, mirror) {
    report.physical = slot < context.options.physical;
  }

  Subscriber subscriber;
  SubscriberReport report;
  Fd socket;
  std::optional<Worker> listener;  // Runs the subscriber.
  std::optional<Worker> sender;    // Ends first, which lets the listener end.
  latchkey::Source sender_done;
};

class Supervisor {
 public:
  explicit Supervisor(const Context& context) : context_(context) {}

  // The workers' destructors join the threads that this stops, and kill the processes.
  ~Supervisor() {
    shared_.stop_receiver.set();
    shared_.stop_replayer.set();
    for (Slot& slot : shared_.slots) slot.shutdown.set();
  }

  absl::StatusOr<Report> run() {
    const Clock::time_point began = Clock::now();
    if (!options_.mirror.empty()) RETURN_IF_ERROR(mirror_.emplace(context_.log, options_.mirror).prepare());
    start_roles();
    RETURN_IF_ERROR(watch_roles());
    RETURN_IF_ERROR(receiver_->join());

    Report report = {shared_.report, {}, std::chrono::duration<double>(Clock::now() - began).count()};
    for (const Link& link : links_) {
      const Tally& got = link.report.tally;
      if (const Tally& replayed = report.replay.tally; got != replayed) {
        RETURN_IF_ERROR(context_.log.check_not_recycled(std::max(got.end, context_.log.start)));
        return absl::DataLossError(absl::StrFormat(
            "subscriber %d got %d records with checksum %016x, but %d with %016x were replayed",
            report.subscribers.size(), got.records, got.checksum, replayed.records, replayed.checksum));
      }
      report.subscribers.push_back(link.report);
    }
    report.replay.tally.end = std::max(report.replay.tally.end, context_.log.start);  // For an empty log.
    return report;
  }

 private:
  // A sender's tag is its slot.
  static constexpr std::uint64_t kReplayerDone = kMaxSlots;
  static constexpr std::uint64_t kInterrupt = kMaxSlots + 1;

  // Forks come first, while there is only one thread.
  void start_roles() {
    int lifeline[2];
    check(::pipe2(lifeline, O_CLOEXEC | O_NONBLOCK), "make a pipe");
    lifeline_read_ = Fd(lifeline[0]);
    lifeline_write_ = Fd(lifeline[1]);
    start(replayer_, "replayer", [this] { return run_replayer(context_, lifeline_read_.get()); });
    for (unsigned slot = 0; slot < options_.physical + options_.logical; ++slot) {
      Mirror* mirror = slot == 0 && mirror_ ? &*mirror_ : nullptr;
      links_.emplace_back(context_, slot, mirror);
      start_sender(slot);
    }
    for (Link& link : links_) start_listener(link);
    receiver_.emplace(Worker::Kind::kThread, "receiver", [this] { return run_receiver(context_); });
    if (options_.on_started) options_.on_started();
  }

  void start(std::optional<Worker>& worker, std::string name, Worker::Role role) {
    if (!options_.processes) {
      worker.emplace(Worker::Kind::kThread, std::move(name), std::move(role));
      return;
    }
    worker.emplace(Worker::Kind::kProcess, std::move(name), [&] {
      lifeline_write_ = {};
      absl::Status status = role();
      if (!context_.orphaned()) return status;
      const auto leaving = std::move(*context_.region);  // The last to leave removes its files.
      return absl::CancelledError("the supervisor died");
    });
  }

  void start_sender(unsigned slot) {
    Link& link = links_[slot];
    // Only the role holds its end of the socket, so the subscriber sees it close when the role ends.
    const auto far_end = std::make_shared<Fd>();
    std::tie(link.socket, *far_end) = socket_pair();
    const auto role = slot < options_.physical ? run_physical_sender : run_logical_sender;
    start(link.sender, absl::StrFormat("sender %d", slot),
          [this, role, slot, far_end, from = link.subscriber.received()] {
            const Fd socket = std::move(*far_end);
            return role(context_, slot, socket.get(), from);
          });
    link.sender_done = set_.add(link.sender->done(), latchkey::Io::readable, slot);
  }

  static void start_listener(Link& link) {
    link.listener.emplace(Worker::Kind::kThread, "subscriber",
                          [&link] { return link.subscriber.receive(link.socket.get()); });
  }

  absl::Status watch_roles() {
    const latchkey::Source replayer_done = set_.add(replayer_->done(), latchkey::Io::readable, kReplayerDone);
    if (options_.interrupt >= 0) set_.add(options_.interrupt, latchkey::Io::readable, kInterrupt);

    for (running_ = 1 + links_.size(); running_ > 0;) {
      for (const latchkey::Event& event : options_.on_progress ? set_.wait_for(200ms) : set_.wait()) {
        if (event.tag == kInterrupt) {
          return absl::CancelledError("interrupted at LSN " + wal::format_lsn(replayed_position(context_)));
        }
        if (event.tag != kReplayerDone) {
          RETURN_IF_ERROR(end_sender(event.tag));
          continue;
        }
        set_.remove(replayer_done);
        --running_;
        RETURN_IF_ERROR(replayer_->join());
        RETURN_IF_ERROR(judge_replay());
      }
      if (options_.on_progress) options_.on_progress(replayed_position(context_));
    }
    return absl::OkStatus();
  }

  absl::Status end_sender(unsigned slot) {
    Link& link = links_[slot];
    set_.remove(link.sender_done);
    absl::Status sent = link.sender->join();
    RETURN_IF_ERROR(link.listener->join());
    if (absl::IsAborted(sent)) {
      ++link.report.restarts;
      start_sender(slot);
      start_listener(link);
      return absl::OkStatus();
    }
    --running_;
    link.report.sender_pid = link.sender->pid();
    link.report.timeline = link.subscriber.timeline();
    link.report.tally = link.subscriber.tally();
    return sent;
  }

  // Did the replayer stop where it should have?
  absl::Status judge_replay() const {
    if (shared_.report.reached_restore_point) return absl::OkStatus();
    const wal::Log& log = context_.log;
    if (shared_.unread < log.end) RETURN_IF_ERROR(log.check_not_recycled(shared_.unread));
    const bool faulted = shared_.fault != wal::Fault::kNone;
    const bool more_follows = options_.primary != nullptr ? faulted : shared_.unread < log.last_record;
    if (!faulted || !more_follows) RETURN_IF_ERROR(log.gap);
    if (more_follows) {
      const Lsn found = shared_.fault_found;
      return absl::DataLossError(
          absl::StrFormat("the record at LSN %s in segment %s is damaged: %s (read up to LSN %s in %s), and "
                          "the log goes on after it",
                          wal::format_lsn(shared_.unread), log.file_name_at(shared_.unread),
                          describe(shared_.fault), wal::format_lsn(found), log.file_name_at(found)));
    }
    if (options_.until.empty()) return absl::OkStatus();
    return absl::NotFoundError(absl::StrFormat("the log ends at LSN %s with no restore point named '%s'",
                                               wal::format_lsn(shared_.unread), options_.until));
  }

  const Context& context_;
  const Options& options_ = context_.options;
  Shared& shared_ = context_.shared;
  Fd lifeline_read_;
  Fd lifeline_write_;
  std::optional<Mirror> mirror_;
  std::deque<Link> links_;
  std::optional<Worker> receiver_;
  std::optional<Worker> replayer_;
  latchkey::WaitSet set_;
  std::size_t running_ = 0;
};

}  // namespace

absl::StatusOr<Report> run_standby(const wal::Log& log, const Options& options) {
  raise_descriptor_limit();
  if (!options.processes) {
    const auto shared = std::make_unique<Shared>();
    return Supervisor({log, options, *shared, nullptr, std::nullopt}).run();
  }
  const std::size_t roles = options.physical + options.logical + 8;
  auto region =
      latchkey::Region<Shared>::anonymous({.waiters = 8 * roles + options.readers, .members = 2 * roles});
  return Supervisor({log, options, *region, &region, region.creator()}).run();
}

}  // namespace demo::standby
