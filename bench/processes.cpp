// Between processes. Every contender lies in a Region, which to the peers is plain shared memory.
#include <pthread.h>
#include <sys/wait.h>

#include <boost/interprocess/sync/interprocess_condition.hpp>
#include <boost/interprocess/sync/interprocess_mutex.hpp>
#include <boost/interprocess/sync/scoped_lock.hpp>
#include <latchkey/region.hpp>

#include "ck_channel.hpp"
#include "epoll_channels.hpp"
#include "locked_channel.hpp"
#include "peer_locks.hpp"

namespace bench {
namespace {

using SharedMutex = PthreadMutex<PTHREAD_MUTEX_STALLED>;

struct SharedCondition {
  pthread_cond_t condition{};

  SharedCondition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_cond_init(&condition, &attributes);
  }
  void notify_all() { pthread_cond_broadcast(&condition); }
  void wait(std::unique_lock<SharedMutex>& lock) { pthread_cond_wait(&condition, &lock.mutex()->mutex); }
};

struct BoostCondition : boost::interprocess::interprocess_condition {
  // Boost 1.74 asks a lock for locked(), which std::unique_lock lacks.
  void wait(std::unique_lock<boost::interprocess::interprocess_mutex>& lock) {
    boost::interprocess::scoped_lock own(*lock.mutex(), boost::interprocess::accept_ownership);
    interprocess_condition::wait(own);
    own.release();
  }
};

template <Channel C>
void between_processes(benchmark::State& state, Core answerer) {
  struct Shared {
    Alone<C> ping;
    Alone<C> pong;
    CpuMeter cpu;
  };
  const auto region = latchkey::Region<Shared>::anonymous();
  const pid_t child = fork();
  if (child < 0) return state.SkipWithError("cannot fork");
  if (child == 0) {
    start(answerer, [&] { region->cpu.run([&] { answer(region->ping, region->pong); }); });
    _exit(0);
  }
  std::uint64_t rounds = 0;
  start(Core::first, [&] { rounds = ask(state, region->ping, region->pong); });
  waitpid(child, nullptr, 0);
  region->cpu.report(state, rounds);
  std::destroy_at(&*region);
}

template <class C>
void add_sleeping_processes(const std::string& kind, const std::string& name,
                            std::initializer_list<int> counts) {
  for (const int sleepers : counts) {
    add("asleep_" + kind + "_processes_" + std::to_string(sleepers), name, [sleepers](auto& state) {
      const auto region = latchkey::Region<Crowd<C>>::anonymous();
      wake_crowd(state, *region, sleepers, Between::processes);
      std::destroy_at(&*region);
    });
  }
}

template <Channel C>
void add_processes(const std::string& name, std::initializer_list<int> sleepers = {1, 8, kMostSleepers}) {
  add_sleeping_processes<C>("futex", name, sleepers);
  add("processes_two_cores", name, [](auto& state) { between_processes<C>(state, Core::second); });
  add("processes_one_core", name, [](auto& state) { between_processes<C>(state, Core::first); });
}

template <Channel C>
void add_far_in_region(const std::string& workload, const std::string& name, int waiters) {
  add(workload, name, [waiters](auto& state) { far(state, *latchkey::Region<C>::anonymous(), waiters); });
}

[[maybe_unused]] const bool kProcessesRegistered = [] {
  add_processes<CvChannel>("ConditionVariable");
  add_processes<WatermarkChannel>("Watermark");
  add_processes<LatchChannel>("Latch", {1});
  add_processes<LockedChannel<SharedMutex, SharedCondition>>("pthread cv");
  add_processes<LockedChannel<boost::interprocess::interprocess_mutex, BoostCondition>>("boost interprocess");
  add_processes<EventfdChannel>("eventfd", {1});
  add_processes<CkEventCount<0>>("ck_ec");
  add_sleeping_processes<WatermarkInSets>("epoll", "Watermark", {8, kMostSleepers});
  add_sleeping_processes<OneEventfd>("epoll", "one eventfd", {8, kMostSleepers});
  add_sleeping_processes<EventfdEach>("epoll", "an eventfd each", {8, kMostSleepers});
  add_far_in_region<CvChannel>("region_idle", "ConditionVariable", 0);
  add_far_in_region<WatermarkChannel>("region_idle", "Watermark", 0);
  add_far_in_region<WatermarkChannel>("region_far", "Watermark", 8);
  return true;
}();

}  // namespace
}  // namespace bench
