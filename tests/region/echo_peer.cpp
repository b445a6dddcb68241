// A program of its own that joins the Region at argv[1] and answers each ping, until it is killed.
#include <sys/mman.h>

#include "region/shared.hpp"

int main(int argc, char** argv) try {
  using latchkey::test::Method;
  if (argc != 2) return 2;
  // Moves the Region, even where addresses are not random.
  if (::mmap(nullptr, 1 << 24, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 2;
  const auto region = latchkey::test::SharedRegion::open(argv[1]);
  std::uint64_t n = region->ping.count.load(std::memory_order_acquire);
  region->address.store(reinterpret_cast<std::uintptr_t>(&*region), std::memory_order_relaxed);
  region->peer.store(region.self().id(), std::memory_order_release);

  latchkey::WaitSet set;  // The death FIFO makes it sleep in epoll, and so need a wake FIFO.
  set.add(region.creator().exited(), 1);
  while (true) {
    const Method method = latchkey::test::kMethods[++n % 4];
    if (n / 4 % 2 == 0) {
      region->ping.await(method, n);
    } else {
      const latchkey::Source source = region->ping.add_to(set, method, n);
      if (set.wait().front().tag == 1) return 0;
      set.remove(source);
      region->ping.await(method, n);  // The latch may have been set late, for the last round.
    }
    region->pong.send(method);
  }
} catch (const std::exception&) {
  return 1;
}
