// The latest LSN of every page that the log has touched: all that this standby keeps of a database.
#pragma once

#include <urcu/rculfhash.h>

#include <array>
#include <atomic>
#include <deque>
#include <thread>

#include "wal/record.hpp"

namespace demo::standby {

// One thread notes; any number look up, without a lock. Entries stay until the table goes.
class PageTable {
 public:
  PageTable();
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  void note(const wal::Block& block, wal::Lsn lsn) {
    const wal::Block first = first_of_run(block);
    Entry*& recent =
        recent_[(first.number / kRun + 31 * first.relation.number + 7 * first.fork) % recent_.size()];
    if (recent == nullptr || recent->first != first) recent = &find_or_add(first);
    std::atomic<wal::Lsn>& latest = recent->lsns[block.number % kRun];
    if (latest.load(std::memory_order_relaxed) == 0) ++size_;
    latest.store(lsn, std::memory_order_relaxed);  // The replayed position publishes it.
  }

  // Zero for a page that no record has touched.
  wal::Lsn latest(const wal::Block& block) const;
  std::size_t size() const { return size_; }

 private:
  // Neighbouring blocks share an entry, since adding one and removing it again costs several cache misses.
  static constexpr std::uint32_t kRun = 16;

  struct Entry : cds_lfht_node {
    explicit Entry(const wal::Block& key) : cds_lfht_node(), first(key) {}

    const wal::Block first;
    std::array<std::atomic<wal::Lsn>, kRun> lsns = {};
  };

  static wal::Block first_of_run(const wal::Block& block) {
    return {block.relation, block.fork, block.number - block.number % kRun};
  }
  static std::size_t hash(const wal::Block& first);
  Entry* find(const wal::Block& first) const;
  Entry& find_or_add(const wal::Block& first);

  cds_lfht* table_;

  // The noting thread's own.
  std::size_t size_ = 0;
  std::size_t buckets_;
  std::jthread grower_;
  std::deque<Entry> entries_;
  std::array<Entry*, 256> recent_ = {};  // Records come in runs on the same few pages.
};

}  // namespace demo::standby
