// A reader does read-your-writes: it picks a flushed record, waits until that is replayed, and checks that
// the page table shows it. Each is a coroutine, and all share one thread and one window on the log's files.
#include <latchkey/reactor.hpp>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "os/worker.hpp"
#include "standby/follower.hpp"
#include "standby/roles.hpp"
#include "standby/task.hpp"
#include "status.hpp"

namespace demo::standby {
namespace {

constexpr Lsn kLookAhead = 1 << 20;  // Picking within this far of replay, a reader mostly has to wait.

class Readers {
 public:
  Readers(const Context& context, latchkey::Watermark& replayed, const PageTable& pages,
          std::uint64_t& checks)
      : context_(context), replayed_(replayed), pages_(pages), checks_(checks) {}

  absl::Status run(latchkey::Latch& shutdown) {
    std::vector<Task> tasks;
    tasks.push_back(stop_at(latchkey::Latch::IsSet(shutdown)));
    if (context_.supervisor) tasks.push_back(stop_at(context_.supervisor->exited()));
    for (unsigned seed = 1; seed <= reading_; ++seed) tasks.push_back(read(seed));
    for (const Task& task : tasks) task.start();
    reactor_.run();
    return status_;
  }

 private:
  template <class Source>
  Task stop_at(Source source) {
    co_await reactor_.wait(stop_.get_token(), std::move(source));
    stop_.request_stop();
  }

  // Gives false when the wait is in vain: the position has ended short, or the readers are to stop.
  auto reach(latchkey::Watermark& mark, Lsn target) {
    return reactor_.wait(stop_.get_token(), mark.at_least(target));
  }

  Task read(unsigned seed) {
    std::minstd_rand random(seed);
    // The first pick is the log's first record that touches a page, so there is one however fast replay is.
    wal::Reader reader(context_.log.identity, context_.log.start);
    for (bool going = true; going && !stop_.stop_requested();) {
      if (const wal::Record* record = next_with_pages(reader)) {
        going = co_await reach(replayed_, record->end);
        if (!going) break;
        check(*record);
        const Lsn pick = std::min(flushed_.value(), replayed_.value() + random() % kLookAhead);
        const Lsn page = pick - pick % wal::kPageSize;
        if (page > reader.position()) reader = wal::Reader(context_.log.identity, page);
      } else if (reader.fault() !=
                 wal::Fault::kNone) {  // The log's end, or a pick in the zeros after a switch.
        going = co_await reach(replayed_, reader.position() + 1);
        reader = wal::Reader(context_.log.identity, replayed_.value());
      } else {
        if (replayed_.closed() && replayed_.value() <= reader.position()) break;
        going = co_await reach(flushed_, reader.position() + 1);
      }
    }
    if (--reading_ == 0) stop_.request_stop();
  }

  // Null at a fault, or where the flushed log ends.
  const wal::Record* next_with_pages(wal::Reader& reader) {
    // It is fed afresh, since others have used the window meanwhile.
    for (const Lsn flushed = flushed_.value();
         reader.position() < flushed && reader.fault() == wal::Fault::kNone;) {
      files_.feed(reader,
                  std::min(flushed, reader.position() - reader.position() % wal::kPageSize + wal::kPageSize));
      while (const wal::Record* record = reader.next()) {
        if (!record->blocks().empty()) return record;
      }
    }
    return nullptr;
  }

  void check(const wal::Record& record) {
    ++checks_;
    for (const wal::Block& block : record.blocks()) {
      if (pages_.latest(block) >= record.end) continue;
      status_.Update(absl::InternalError(
          absl::StrFormat("a reader did not see the record at %s on block %d of relation %d",
                          wal::format_lsn(record.start), block.number, block.relation.number)));
      stop_.request_stop();
    }
  }

  const Context& context_;
  latchkey::Watermark& flushed_ = context_.shared.flushed;
  latchkey::Watermark& replayed_;
  const PageTable& pages_;
  std::uint64_t& checks_;
  wal::Files files_{context_.log};
  latchkey::Reactor reactor_;
  std::stop_source stop_;
  unsigned reading_ = context_.options.readers;
  absl::Status status_;
};

}  // namespace

absl::Status run_readers(const Context& context, const PageTable& pages, std::uint64_t& checks) {
  const unsigned slot = context.options.max_senders;
  latchkey::Latch& shutdown = context.shared.slots[slot].shutdown;
  if (context.options.wakeup == Wakeup::kWatermark) {
    return Readers(context, context.shared.replayed, pages, checks).run(shutdown);
  }

  // The other ways of waking know no targets. One thread follows them, and passes the position on.
  latchkey::Watermark replayed;
  latchkey::Latch stop_relay;
  Worker relay(Worker::Kind::kThread, "relay", [&] {
    const absl::Cleanup close = [&] { replayed.close(); };
    Follower follower(context, stop_relay, Follower::Replayed{slot});
    while (follower.wait(replayed.value() + 1)) replayed.advance(follower.position());
    return absl::OkStatus();
  });
  {
    const absl::Cleanup stop = [&] { stop_relay.set(); };
    RETURN_IF_ERROR(Readers(context, replayed, pages, checks).run(shutdown));
  }
  return relay.join();
}

}  // namespace demo::standby
