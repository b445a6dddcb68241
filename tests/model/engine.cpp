// Relacy supplies the threads, the memory model and the race detector. The scheduler is ours, since Relacy's
// own try every order of steps that do not affect each other, and so cannot finish even one wait and notify.
//
// Each thread has a hash of its history: what it chose, and which write each of its accesses followed.
// Schedules that agree on those hashes are in the same state, and only the first of them branches further.
#include "engine.hpp"

#include "choices.hpp"
#include "mutation.hpp"

#include <gtest/gtest.h>

// Not relacy.hpp, which redefines new, assert and errno.
#include <relacy/base.hpp>
#include <relacy/context.hpp>
#include <relacy/context_base_impl.hpp>
//
#include <relacy/atomic.hpp>
#include <relacy/atomic_fence.hpp>
#include <relacy/stdlib/condition_variable.hpp>
#include <relacy/stdlib/event.hpp>
#include <relacy/stdlib/mutex.hpp>
#include <relacy/stdlib/semaphore.hpp>
#include <relacy/var.hpp>

#include <csetjmp>
#include <csignal>
#include <span>

namespace latchkey::model {
namespace {

using detail::kForever;
using engine::CellId;
using engine::VariableId;

constexpr Nanos kStart = detail::kSecond;
constexpr Nanos kBrief = std::chrono::nanoseconds(kBriefly).count();
constexpr std::size_t kMostSteps = 5000;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9 + value + 0x9E3779B97F4A7C15;
  hash = (hash ^ hash >> 27) * 0x94D049BB133111EB;
  return hash ^ hash >> 31;
}

struct Thread {
  std::uint64_t history = 0;
  unsigned steps = 0;
  Nanos clock = kStart;  // Each has its own, or every look at the time would depend on every other.

  const std::function<void()>* body = nullptr;  // Null between runs.
  bool starting = false;
  const std::function<bool()>* awaited = nullptr;
  Nanos wake_at = kForever;
  bool restless = false;  // May wake whether or not it has cause.
  bool may_wake_early = false;
  bool outdated = false;  // Something that it has read has changed since.

  const std::function<void()>* handler = nullptr;
  std::jmp_buf* grave = nullptr;
  Death death = Death::anywhere;

  std::size_t writes_before_own = 0;  // How many there had been when it came to its last one.
  bool hoists_next_load = false;
};

struct Variable {
  rl::var_data* accesses;
  bool destroyed = false;
};

struct Cell {
  struct Version {
    std::uint64_t value = 0;
    std::uint64_t history = 0;  // Its writer's.
  };

  rl::atomic_data_impl<kThreads>* orders;
  VariableId lifetime;  // Read by each access and written by the destructor, so that those must be ordered.
  std::array<Version, rl::atomic_history_size> versions{};  // Relacy says which one an access gets.
  std::size_t written_at = 0;                               // An index into `trace`.
  unsigned readers = 0;                                     // Of the newest version, a bit for each.

  [[nodiscard]] unsigned newest() const { return orders->current_index_ % rl::atomic_history_size; }
};

struct Event {
  unsigned thread;
  const char* what;
  Where where{};
  int cell = -1;
  std::uint64_t value = 0;
};

struct Write {
  CellId cell;
  std::uint64_t replaced;
};

struct Schedule {
  std::array<Thread, kThreads> threads;
  int preemptions_left = 0;
  unsigned next = 0;
  bool over = false;
  Nanos time = kStart;  // Passes only while no thread can run.
  Nanos time_allowed = 0;
  std::size_t settled_at = 0;  // Writes before this point of the trace are visible to all.
  void (*announce_death)() = nullptr;

  bool may_be_stale = false;  // For the load in progress.
};

// Relacy calls back through types, not objects, so the state of the check in progress is global.
const std::function<void()>* check_body;
int preemption_bound;
bool prunes;
std::optional<Choices> choices;
Schedule schedule;
std::vector<Variable> variables;
std::vector<Cell> cells;
std::vector<Write> writes;
std::vector<Event> trace;
std::string failure;

rl::thread_info_base& relacy_thread() { return *rl::ctx().threadx_; }
Thread& self() { return schedule.threads[this_thread()]; }
void remember(std::uint64_t value) { self().history = mix(self().history, value); }

void note(const char* what, Where where = {}, int cell = -1, std::uint64_t value = 0) {
  trace.push_back({this_thread(), what, where, cell, value});
}

std::string name_of(Where where) {
  const std::string_view file = where.file_name();
  return std::string(file.substr(file.rfind('/') + 1)) + ':' + std::to_string(where.line());
}

std::string describe_trace() {
  std::ostringstream text;
  for (const Event& event : trace) {
    text << std::string(4 * std::size_t{event.thread}, ' ') << event.thread << ' ' << event.what;
    if (event.cell >= 0) text << " #" << event.cell << " 0x" << std::hex << event.value << std::dec;
    text << (event.where.line() != 0 ? "  " + name_of(event.where) : "") << '\n';
  }
  return text.str();
}

[[noreturn]] void fail(std::string why) {
  failure = std::move(why);
  rl::ctx().fail_test("", rl::test_result_user_assert_failed, {});
  std::abort();  // Relacy has left this thread for good.
}

bool happens_now() {
  const bool happens = choices->choose_rarely(2) == 1;
  remember(happens ? 1 : 0);
  return happens;
}

// For what every thread takes part in.
void join_histories() {
  std::uint64_t all = 0;
  for (const Thread& thread : schedule.threads) all = mix(all, thread.history);
  for (Thread& thread : schedule.threads) thread.history = mix(thread.history, all);
}

bool can_run(unsigned index) {
  const Thread& thread = schedule.threads[index];
  if (index == 0 && std::ranges::any_of(schedule.threads, &Thread::body)) return false;
  if (index != 0 && thread.body == nullptr) return false;
  return thread.awaited == nullptr || (*thread.awaited)();
}

// Nobody can run, so time passes until the first sleeper's timeout, and every store becomes visible.
unsigned pass_time() {
  const auto first = std::ranges::min_element(schedule.threads, {}, &Thread::wake_at);
  if (first->wake_at == kForever) fail("every thread waits for ever");
  if (first->wake_at - kStart > schedule.time_allowed) fail("a thread waits for longer than is allowed");
  schedule.time = std::max(schedule.time, first->wake_at);
  schedule.settled_at = trace.size();
  join_histories();
  return static_cast<unsigned>(first - schedule.threads.begin());
}

unsigned pick_thread() {
  const unsigned current = this_thread();
  const bool bounded = preemption_bound != INT_MAX && !choices->random();
  for (unsigned i = 0; i < kThreads; ++i) {
    if (schedule.threads[i].starting)
      return i;  // Nothing that it does before its first step depends on when.
  }
  if (prunes && choices->on_new_ground()) {
    std::uint64_t state = bounded ? current : 0;
    for (const Thread& thread : schedule.threads)
      state = mix(state, thread.history + (thread.outdated ? 1 : 0));
    choices->reach(state, schedule.preemptions_left);
  }

  const bool could_go_on = can_run(current);
  if (could_go_on && (choices->known() || (bounded && schedule.preemptions_left == 0))) return current;
  std::array<unsigned, kThreads> candidates{};
  unsigned count = 0;
  for (unsigned i = 0; i < kThreads; ++i) {
    const unsigned index = (current + i) % kThreads;
    if (can_run(index) || schedule.threads[index].restless) candidates[count++] = index;
  }
  if (count == 0) return pass_time();
  const unsigned next = candidates[could_go_on ? choices->choose_rarely(count) : choices->choose(count)];
  if (could_go_on && bounded && next != current) --schedule.preemptions_left;
  return next;
}

void switch_threads() {
  if (trace.size() > kMostSteps) fail("the threads never finish");
  remember(0);
  schedule.next = pick_thread();
  if (schedule.next != this_thread()) rl::ctx().sched();
}

// Relacy's allocator branches at every free(), which doubles the search to no purpose here.
struct AllocatorSwitch : rl::context {
  static void turn_off() { ++(rl::ctx().*&AllocatorSwitch::disable_alloc_); }
};

class Scheduler : public rl::scheduler<Scheduler, rl::scheduler_thread_info, kThreads> {
 public:
  struct task_t {};  // NOLINT(readability-identifier-naming)
  using scheduler::scheduler;

  rl::thread_id_t iteration_begin_impl() {
    if (iter_ == 1) AllocatorSwitch::turn_off();
    model::schedule = {.threads = {}, .preemptions_left = preemption_bound};
    for (unsigned i = 0; i < kThreads; ++i) model::schedule.threads[i].history = i;
    variables.clear();
    cells.clear();
    writes.clear();
    trace.clear();
    return 0;
  }

  static bool iteration_end_impl() { return !choices->next_schedule(); }

  rl::thread_id_t schedule_impl(rl::unpark_reason& reason, unsigned /*yield*/) {
    reason = rl::unpark_reason_normal;
    return model::schedule.over ? running_threads[0] : static_cast<rl::thread_id_t>(model::schedule.next);
  }

  // Relacy asks whether a load that may return an older value does.
  static unsigned rand_impl(unsigned count, rl::sched_type /*type*/) {
    return model::schedule.may_be_stale ? choices->choose(count) : 0;
  }

  [[nodiscard]] rl::iteration_t iteration_count_impl() const { return iter_; }
  void get_state_impl(std::ostream& /*state*/) {}
  void set_state_impl(std::istream& /*state*/) {}
  void on_thread_block(rl::thread_id_t /*thread*/, bool /*yield*/) {}
};

struct Simulation : rl::test_suite<Simulation, kThreads> {
  static void thread(unsigned index) {
    if (index == 0) {
      (*check_body)();
      for (const Cell& cell : cells) rl::ctx().atomic_dtor(cell.orders);
      for (const Variable& variable : variables) rl::ctx().var_dtor(variable.accesses);
      schedule.over = true;
    }
    while (!schedule.over) {
      self().starting = false;
      (*self().body)();
      self().body = nullptr;
      switch_threads();
    }
  }
};

void maybe_die(Death here = Death::anywhere) {
  if (self().grave == nullptr) return;
  if (self().death == Death::anywhere ? happens_now() : here == self().death) _longjmp(*self().grave, 1);
}

void take_signal() {
  note("takes a signal");
  (*std::exchange(self().handler, nullptr))();
  note("returns from the signal");
}

void access(VariableId id, bool changes) {
  const Variable& variable = variables[static_cast<std::size_t>(id)];
  rl::thread_info_base& thread = relacy_thread();
  if (variable.destroyed) fail("thread " + std::to_string(this_thread()) + " touches a destroyed object");
  if (!(changes ? variable.accesses->store(thread) : variable.accesses->load(thread))) {
    fail("a data race, at a " + std::string(changes ? "write or destruction" : "read") + " by thread " +
         std::to_string(this_thread()));
  }
}

Cell& at(CellId id) { return cells[static_cast<std::size_t>(id)]; }

bool acquires(std::memory_order order) {
  return order != std::memory_order_relaxed && order != std::memory_order_release;
}

// read(thread, orders) is Relacy's operation, and returns the index of a version.
std::uint64_t read_cell(CellId id, Where where, auto read) {
  Cell& cell = at(id);
  access(cell.lifetime, /*changes=*/false);
  schedule.may_be_stale = cell.written_at > schedule.settled_at;
  const unsigned index = read(relacy_thread(), cell.orders);
  if (index >= cell.versions.size()) fail("an Atomic is read before its construction is visible");
  const bool stale = index != cell.newest();
  cell.readers = (cell.readers & ~(1U << this_thread())) | (stale ? 0 : 1U << this_thread());
  self().outdated |= stale;
  remember(cell.versions[index].history);
  note(stale ? "reads an old value of" : "reads", where, static_cast<int>(id), cell.versions[index].value);
  return cell.versions[index].value;
}

void write_cell(CellId id, std::uint64_t value, Where where, auto write) {
  Cell& cell = at(id);
  note("writes", where, static_cast<int>(id), value);
  access(cell.lifetime, /*changes=*/false);
  writes.push_back({id, engine::peek(id)});
  remember(cell.versions[cell.newest()].history);
  cell.versions[write(relacy_thread(), cell.orders)] = {value, self().history};
  cell.written_at = trace.size();
  for (unsigned i = 0; i < kThreads; ++i) {
    if (i != this_thread() && (cell.readers >> i & 1) != 0) schedule.threads[i].outdated = true;
  }
  cell.readers = 1U << this_thread();
}

// The library aborts where it finds itself misused or damaged.
void print_trace_on_abort(int /*signal*/) { std::cerr << describe_trace(); }

}  // namespace

long check(Search search, const std::function<void()>& body) {
  const bool deep = mode_is("deep");
  check_body = &body;
  prunes = search.prunes;
  preemption_bound = deep ? search.deep_preemptions : search.preemptions;
  const bool bounded = preemption_bound != INT_MAX;
  choices.emplace(bounded ? search.random * (deep ? 100 : 1) : 0, /*only_random=*/preemption_bound < 0);
  std::signal(SIGABRT, print_trace_on_abort);

  std::ostream nowhere(nullptr);
  rl::test_params params;
  params.output_stream = params.progress_stream = &nowhere;
  params.execution_depth_limit = UINT_MAX;
  params.search_type = rl::sched_random;  // Only then does a load go back two values rather than one.
  failure = "Relacy reports a fault";
  if (rl::run_test<Simulation, Scheduler>(params, nowhere, false) != rl::test_result_success) {
    ADD_FAILURE() << describe_trace() << "In schedule " << params.stop_iteration << ": " << failure;
    return 0;
  }
  print_sites();
  std::cout << "schedules: " << choices->searched();
  if (preemption_bound < 0) {
    std::cout << ", and " << choices->random_done() << " at random\n";
  } else if (bounded) {
    std::cout << " within " << preemption_bound << " preemptions, " << choices->random_done()
              << " at random\n";
  } else {
    std::cout << " exhaustive\n";
  }
  return choices->searched();
}

void run(std::initializer_list<std::function<void()>> threads) {
  require(this_thread() == 0 && threads.size() < kThreads);
  Thread* next = &schedule.threads[1];
  for (const auto& body : threads) {
    next->body = &body;
    next++->starting = true;
  }
  const auto meet = [] {
    rl::systemwide_fence({});
    join_histories();
  };
  meet();
  switch_threads();
  meet();
}

void require(bool condition, Where where) {
  if (!condition) fail("the requirement at " + name_of(where) + " does not hold");
}

unsigned choose(unsigned count) {
  const unsigned choice = choices->choose(count);
  remember(choice);
  return choice;
}

unsigned this_thread() noexcept { return rl::thread_index(); }
unsigned steps_taken() noexcept { return self().steps; }

void dying(const std::function<void()>& body, Death death) {
  std::jmp_buf grave;
  self().death = death;
  self().grave = &grave;
  if (_setjmp(grave) == 0) body();
  self().grave = nullptr;
  note("dies");
  schedule.announce_death();
}

void interrupted_by(const std::function<void()>& handler, const std::function<void()>& body) {
  self().handler = &handler;
  body();
  if (self().handler != nullptr) take_signal();
}

void allow_time(std::chrono::nanoseconds total) noexcept { schedule.time_allowed = total.count(); }
void allow_early_wake() noexcept { self().may_wake_early = true; }

namespace engine {

void step(bool has_effect) {
  if (self().handler != nullptr && happens_now()) take_signal();
  if (has_effect) maybe_die();
  if (has_effect && is_mutated("light_fence")) {
    self().writes_before_own = writes.size();
    remember(writes.size());
  }
  ++self().steps;
  if (this_thread() != 0) switch_threads();
}

void sleep_until(const std::function<bool()>& ready, detail::Deadline deadline, Where where,
                 const std::function<void()>& leave) {
  maybe_die(Death::asleep);
  Thread& thread = self();
  const bool brief = deadline.at - now() <= kBrief;
  note("may sleep", where);
  thread.awaited = &ready;
  thread.wake_at = deadline.at;
  thread.restless = brief || thread.may_wake_early || thread.handler != nullptr;
  switch_threads();
  thread.awaited = nullptr;
  thread.wake_at = kForever;
  thread.restless = false;
  ++thread.steps;

  const bool has_cause = ready();
  remember(has_cause ? 1 : 0);
  if (has_cause) return;
  leave();
  if (thread.handler != nullptr) return take_signal();
  const bool early = !brief && std::exchange(thread.may_wake_early, false);
  const bool times_out = !early || (!deadline.never() && maybe());
  note(times_out ? "times out" : "wakes for no reason");
  if (times_out) thread.clock = std::max(thread.clock, deadline.at);
}

void spin(bool first, Nanos at_most, Where where) {
  Thread& thread = self();
  const detail::Deadline deadline{.at = at_most == kForever ? kForever : now() + at_most};
  if (!first) sleep_until([&thread] { return thread.outdated; }, deadline, where);
  thread.outdated = false;
  // An old value that it has seen does not come again.
  relacy_thread().last_yield_ = relacy_thread().own_acq_rel_order_;
}

void depend_on(std::uint64_t& history, bool changes) noexcept {
  remember(history);
  if (changes) history = self().history;
}

Nanos now() noexcept {
  // No two readings are the same, even on different threads.
  const Nanos last = std::max(self().clock, schedule.time);
  return self().clock = last - last % kThreads + kThreads + this_thread();
}

void on_death(void (*announce)()) noexcept { schedule.announce_death = announce; }

CellId make_cell(std::uint64_t value) {
  auto* orders = static_cast<rl::atomic_data_impl<kThreads>*>(rl::ctx().atomic_ctor(nullptr));
  Cell& cell = cells.emplace_back(Cell{.orders = orders, .lifetime = make_variable()});
  cell.versions[relacy_thread().atomic_store_relaxed(orders)].value = value;
  return static_cast<CellId>(cells.size() - 1);
}

void destroy(CellId cell) { destroy(at(cell).lifetime); }

std::uint64_t peek(CellId cell) noexcept { return at(cell).versions[at(cell).newest()].value; }

std::uint64_t load(CellId cell, std::memory_order order, Where where) {
  order = order_at(where, "load", order);
  if (std::exchange(self().hoists_next_load, false)) {
    const auto since = std::span(writes).subspan(self().writes_before_own);
    const auto missed = std::ranges::find(since, cell, &Write::cell);
    if (missed != since.end() && maybe()) return missed->replaced;
  }
  return read_cell(cell, where, [order](auto& thread, auto* orders) {
    if (order == std::memory_order_seq_cst) return thread.atomic_load_seq_cst(orders);
    return acquires(order) ? thread.atomic_load_acquire(orders) : thread.atomic_load_relaxed(orders);
  });
}

std::uint64_t load_newest(CellId cell, std::memory_order order, Where where) {
  order = order_at(where, "failure", order);
  return read_cell(cell, where, [order](auto& thread, auto* orders) {
    return acquires(order) ? thread.atomic_load_acquire_rmw(orders) : thread.atomic_load_relaxed_rmw(orders);
  });
}

void store(CellId cell, std::uint64_t value, std::memory_order order, Where where) {
  order = order_at(where, "store", order);
  write_cell(cell, value, where, [order](auto& thread, auto* orders) {
    if (order == std::memory_order_seq_cst) return thread.atomic_store_seq_cst(orders);
    if (order == std::memory_order_release) return thread.atomic_store_release(orders);
    // Relacy lets this continue a release by the same thread, as C++11 did and C++20 does not.
    const unsigned index = thread.atomic_store_relaxed(orders);
    std::ranges::copy(static_cast<rl::thread_info<kThreads>&>(thread).release_fence_order_,
                      orders->history_[index].acq_rel_order_);
    return index;
  });
}

void exchange(CellId cell, std::uint64_t value, std::memory_order order, Where where) {
  order = order_at(where, "update", order);
  write_cell(cell, value, where, [order](auto& thread, auto* orders) {
    bool unused = false;
    if (order == std::memory_order_relaxed) return thread.atomic_rmw_relaxed(orders, unused);
    if (order == std::memory_order_release) return thread.atomic_rmw_release(orders, unused);
    if (order == std::memory_order_acq_rel) return thread.atomic_rmw_acq_rel(orders, unused);
    if (order == std::memory_order_seq_cst) return thread.atomic_rmw_seq_cst(orders, unused);
    return thread.atomic_rmw_acquire(orders, unused);
  });
}

VariableId make_variable() {
  variables.push_back({rl::ctx().var_ctor()});
  variables.back().accesses->init(relacy_thread());
  return static_cast<VariableId>(variables.size() - 1);
}

void destroy(VariableId variable) {
  access(variable, /*changes=*/true);
  variables[static_cast<std::size_t>(variable)].destroyed = true;
}

void read(VariableId variable) { access(variable, /*changes=*/false); }

void write(VariableId variable) {
  maybe_die();
  access(variable, /*changes=*/true);
}

void fence(std::memory_order order, Where where) {
  const std::memory_order used = order_at(where, "fence", order);
  if (used == std::memory_order_relaxed) return;
  step(/*has_effect=*/false);
  note("fences", where);
  const rl::preemption_disabler indivisible(rl::ctx());
  rl::atomic_thread_fence(static_cast<rl::memory_order>(used), {});
  if (used == std::memory_order_seq_cst) join_histories();
}

// Relacy runs operations in the order written. Without this fence a compiler need not, so its mutant lets
// the next load see memory as it was before the thread's last write.
void light_fence(Where where) {
  self().hoists_next_load =
      order_at(where, "light_fence", std::memory_order_seq_cst) == std::memory_order_relaxed;
}

void heavy_fence(Where where) {
  if (order_at(where, "heavy_fence", std::memory_order_seq_cst) == std::memory_order_relaxed) return;
  step(/*has_effect=*/true);
  note("fences every thread", where);
  rl::systemwide_fence({});
  join_histories();
}

}  // namespace engine
}  // namespace latchkey::model
