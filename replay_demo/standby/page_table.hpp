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
    Entry*& recent = recent_[(block.number + 31 * block.relation.number) % recent_.size()];
    if (recent == nullptr || recent->block != block) recent = &find_or_add(block);
    recent->lsn.store(lsn, std::memory_order_relaxed);  // The replayed position publishes it.
  }

  // Zero for a page that no record has touched.
  wal::Lsn latest(const wal::Block& block) const;
  std::size_t size() const { return entries_.size(); }

 private:
  struct Entry : cds_lfht_node {
    explicit Entry(const wal::Block& key) : cds_lfht_node(), block(key) {}

    const wal::Block block;
    std::atomic<wal::Lsn> lsn = 0;
  };

  Entry* find(const wal::Block& block) const;
  Entry& find_or_add(const wal::Block& block);

  cds_lfht* table_;

  // The noting thread's own.
  std::size_t buckets_;
  std::jthread grower_;
  std::deque<Entry> entries_;
  std::array<Entry*, 256> recent_ = {};  // Records come in runs on the same few pages.
};

}  // namespace demo::standby
