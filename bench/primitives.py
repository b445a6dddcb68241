#!/usr/bin/env python3
"""Runs bench/primitives in rounds, and prints ours beside every peer as Markdown tables.

A round runs one workload's contenders back to back, in random order, in a new process. Times are medians
over the rounds. A ratio is the median of each round's own ratio, so drift between rounds cancels.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

WAKES = {
    "two_cores": "round trip, two cores",
    "one_core": "round trip, one core",
    "crowded": "round trip beside a busy thread on each core",
    "fan_out_8": "fan-out to 8",
    "fan_out_100": "fan-out to 100",
    "follow_1": "publish with 1 follower",
    "follow_10": "publish with 10 followers",
    "sparse": "delay of a wake every 500 µs",
}

SECTIONS = {
    "publishing": {
        "idle": "nobody waits",
        "idle_unrolled": "nobody waits, loop unrolled",
        "far": "8 wait for a distant value",
        "region_idle": "nobody waits, in a Region",
        "region_far": "8 wait for a distant value, in a Region",
    },
    "wakes": WAKES,
    "other_shapes": {
        "unpinned": "round trip, unpinned",
        "crowded_apart": "crowded round trip, the variable on a cache line of its own",
        "crowded_unpinned": "crowded round trip, unpinned",
        "crowded_one_core": "crowded round trip, one core",
        "slow_answer": "round trip with 10 µs of work",
        "bursts": "delay of the first of a burst of 200",
        "batches_two_cores": "publish 3,000 and await an answer, two cores",
        "batches_one_core": "publish 3,000 and await an answer, one core",
        "ring_1000": "one step round a ring of 1,000 threads",
        "short_lived": "start a thread, one round trip, join",
        "bystander": "1 µs of work while a channel drops and regains its fence",
    },
    "sleepers": {
        "asleep_futex_processes_1": "1 process",
        **{
            f"asleep_{kind}_{who}_{n}": f"{n} {who} in {kind}"
            for kind in ("futex", "epoll")
            for who in ("threads", "processes")
            for n in (8, 100)
        },
    },
    "pool": {f"pool_{gap}": f"a request every {gap:,} µs" for gap in (2, 5, 20, 100, 1000)},
    "queues": {f"queue_{n}": f"{n} + {n} threads" for n in (1, 2, 4, 16, 64)},
    "locks": {
        **{f"lock_{n}": f"{n} thread{'s' * (n > 1)}" for n in (1, 2, 8, 64)},
        "lock_8_long_hold": "8 threads, held for 5 µs",
        "lock_2_work_between": "2 threads, 300 ns between turns",
    },
    "mutex": {
        "mutex_1": "one thread",
        **{f"mutex_{n}": f"{n} threads, an empty section" for n in (2, 8, 64)},
        **{f"mutex_short_{n}": f"{n} threads, 50 ns inside and 200 outside" for n in (2, 8)},
        "mutex_long_8": "8 threads, 3 µs inside and outside",
    },
    "shared_mutex": {
        **{f"shared_reads_{n}": f"only reads, {n} thread{'s' * (n > 1)}" for n in (1, 2, 8)},
        "shared_rare_2": "0.01% writes, 2 threads",
        **{f"shared_hundredth_{n}": f"1% writes, {n} threads" for n in (2, 8, 64)},
        "shared_tenth_2": "10% writes, 2 threads",
        "shared_half_8": "half writes, 8 threads",
        "shared_writes_1": "only writes, one thread",
    },
    "other_lock_shapes": {
        "mutex_million": "a million locks at random, 2 threads",
        "shared_million": "the same with 5% writes",
        "mutex_sixteen": "16 locks at random, 8 threads",
        "mutex_slow_8": "8 threads, 100 µs inside and outside",
        "shared_long_8": "8 threads, 3 µs inside and outside, 10% writes",
        "shared_idle_writes": "a writer beside 1,000 idle threads that have read",
        "shared_idle_mixed": "the same with 1% writes",
        "mutex_per_request": "make a lock, take it four times",
        "shared_per_request": "the same, twice for reading",
    },
    "region_locks": {
        "region_mutex_1": "one thread",
        "region_mutex_8": "8 threads, 50 ns inside and 200 outside",
        **{f"region_reads_{n}": f"only reads, {n} thread{'s' * (n > 1)}" for n in (1, 2)},
        "region_mixed_8": "10% writes, 8 threads",
        "region_long_turns": "the longest wait of 4 processes with 2 ms sections",
        "region_crowd": "the CPU, in one second, of 1,000 processes that wait",
    },
    "channels": {
        **{f"channel_{n}_{n}": f"a stream, {n} + {n} threads" for n in (1, 4, 32)},
        "channel_round_trip": "round trip",
    },
    "channel_shapes": {
        "channel_small": "items of 8 bytes",
        "channel_large": "items of 64 KiB, capacity 16",
        "channel_short": "capacity 1",
        "channel_long": "capacity 65,536",
        "channel_64_1": "64 senders, 1 receiver",
        "channel_1_64": "1 sender, 64 receivers",
        "channel_trickle": "delay of an item every 500 µs",
    },
    "channels_between_processes": {
        "channel_processes_stream": "a stream",
        "channel_processes_round_trip": "round trip",
        "channel_processes_trickle": "delay of an item every 500 µs",
    },
    "wait_sets": {
        "set_two_cores": "round trip, two cores",
        "set_one_core": "round trip, one core",
        "set_sparse": "delay of a wake every 500 µs",
        **{f"set_idle_{n}": f"a wait with {n:,} idle descriptors" for n in (10, 10_000)},
    },
    "semaphores": {
        "permits_1_1": "1 thread",
        **{f"permits_{t}_{n}": f"{t} threads, {n} permit{'s' * (n > 1)}" for t, n in ((8, 1), (8, 4), (64, 2))},
        "permits_signal": "round trip",
        "permits_signal_asleep": "round trip every 500 µs",
    },
    "semaphore_tails": {
        "permits_line": "99th percentile wait, 32 threads and 4 permits",
        "permits_line_greedy": "the same, asking again at once",
    },
    "barriers": {f"phase_{n}": f"a phase of {n} threads" for n in (2, 8, 64)},
    "barriers_with_work": {f"phase_{n}_work": f"{n} threads, up to 20 µs of work each" for n in (2, 8)},
    "countdowns": {
        "countdown_alone": "make, count down and wait",
        **{f"countdown_{n}": f"{n} threads meet" for n in (2, 8, 64)},
    },
    "counting_in_regions": {
        **{f"region_permits_{n}": f"`acquire` and `release`, {n} thread{'s' * (n > 1)}" for n in (1, 8)},
        **{f"region_hold_{n}": f"`hold`, {n} thread{'s' * (n > 1)}" for n in (1, 8)},
        **{f"region_phase_{n}": f"a phase of {n} threads" for n in (2, 8, 64)},
    },
    "processes": {"processes_two_cores": "round trip, two cores", "processes_one_core": "round trip, one core"},
    "coroutines": {
        "co_round_trip": "round trip",
        "co_idle_same": "beside 10,000 idle waits on the same object",
        "co_idle_each": "beside 10,000 idle waits on one object each",
        "co_idle_deadlines": "the same, and each has a deadline",
        "co_idle_descriptor": "beside a wait for a descriptor",
        "co_timed": "with a timeout on one side",
        "co_ring": "one step round a ring of 10",
        "co_ring_idle_same": "the ring beside 10,000 idle waits on one of its objects",
        "co_ring_idle_each": "the ring beside 10,000 idle waits on one object each",
        "co_fan_out": "fan-out to 100",
        "co_fan_out_queued": "fan-out to 100 that have queued",
        "co_lock_1": "lock and unlock",
        "co_lock_100": "100 contend, and each suspends with the lock",
        "co_thread": "round trip with a thread on another core",
        "co_crowd_10000": "begin and end one of 10,000 timed waits",
        "co_crowd_1000000": "begin and end one of 1,000,000 timed waits",
        "co_asio_singly": "Asio's CPU for one of 10,000 waits, woken one every 20 µs",
        "co_asio_batches": "the same, woken 50 every 250 µs",
    },
    "many_targets": {f"wake_one_of_{n}": f"wake one of {n:,}" for n in (10, 100, 1000, 10_000)},
    "operations": {
        "op_advance": "`advance`, nobody waiting",
        "op_latch": "`Latch`: `set`, `wait`, `reset`",
        "op_wait_any": "`wait_any`, one of two ready",
        "op_queue_and_leave": "`wait_for(lock, 0s)`: queue and leave",
        "op_label": "`WaitLabel`",
        "op_set_modify": "`WaitSet::modify`",
        "op_set_add_remove": "`WaitSet`: `add`, `remove`",
        **{f"op_set_poll_{n}": f"`poll` of {n} objects" for n in (3, 300)},
        **{f"op_set_arm_{n}": f"`arm` and `poll` of {n} objects" for n in (3, 300)},
        **{f"op_set_change_{n}": f"the same, and one of the {n} changes" for n in (3, 300)},
        "op_alive": "`Peer::alive`",
        "op_region_lock": "`Region::lock` and unlock",
        "op_region_open": "open and close a Region",
        "op_region_create": "create and remove a Region",
    },
}

WITH_MEAN = {"wakes", "mutex", "shared_mutex", "channels", "barriers"}

COUNTERS = {
    "bytes": "resident memory, bytes",
    "ns": "ns",
    "worst_ns": "the longest wait, ns",
    "p99_ns": "99th percentile, ns",
    "turn_ns": "from one turn to the next, ns",
    "cpu_ns": "waiters' CPU, ns",
    "delay_ns": "until the waiters see it, ns",
    "p99_delay_ns": "the same at the 99th percentile, ns",
}


def measure(program, workload, rounds):
    """Maps each contender to a list of its counters, one for each round."""
    runs = defaultdict(list)
    command = [program, f"--benchmark_filter=^{workload}/", "--benchmark_enable_random_interleaving"]
    for _ in range(rounds):
        output = subprocess.run([*command, "--benchmark_format=json"], check=True, stdout=subprocess.PIPE).stdout
        for run in json.loads(output)["benchmarks"]:
            if run.get("error_occurred"):
                print(f"{run['name']}: {run['error_message']}", file=sys.stderr)
            else:
                runs[run["name"].split("/")[1]].append({k: run[k] for k in COUNTERS if k in run})
    return runs


class Workload:
    def __init__(self, runs):
        self.runs = runs
        by_speed = sorted(runs, key=self.figure)
        self.ours = sorted(name for name in runs if name[0].isupper())
        self.shown = [name for name in by_speed if name[0].islower() and name != "floor"]
        # A star marks a peer that does an easier job: it never blocks, or keeps no order.
        self.peers = [name for name in self.shown if not name.endswith("*")]

    def figure(self, name, counter="ns"):
        values = [run[counter] for run in self.runs.get(name, []) if counter in run]
        return median(values) if values else None

    def speedup(self, name):
        """How many times faster than the fastest peer."""
        if not self.peers or name not in self.runs:
            return None
        return median(theirs["ns"] / ours["ns"] for theirs, ours in zip(self.runs[self.peers[0]], self.runs[name]))


def number(value):
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(header, rows):
    used = [i for i in range(len(header)) if any(row[i] for row in rows)]
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row[i] for i in used) + " |")
    print()


def print_section(section, workloads, every_peer):
    ours = sorted({name for workload in workloads.values() for name in workload.ours})
    labels = SECTIONS[section]

    def cell(workload, name):
        ratio = workload.speedup(name)
        return number(workload.figure(name)) + (f" ({number(ratio)}x)" if ratio else "")

    def row(key, workload):
        best = workload.peers[0] if workload.peers else None
        peer = f"{number(workload.figure(best))} {best}" if best else ""
        return [labels[key], *(cell(workload, name) for name in ours), peer, number(workload.figure("floor"))]

    rows = [row(key, workload) for key, workload in workloads.items()]
    if section in WITH_MEAN:
        ratios = {name: [workload.speedup(name) for workload in workloads.values()] for name in ours}
        means = [f"**{geometric_mean(r):.2f}x**" if all(r) else "" for r in ratios.values()]
        rows.append(["geometric mean", *means, "", ""])
    print(f"### {section.replace('_', ' ').capitalize()}\n")
    print_table(["ns", *ours, "fastest peer", "floor"], rows)

    peers = sorted({name for workload in workloads.values() for name in workload.shown})
    for counter, title in COUNTERS.items():
        rows = [[labels[k], *(number(w.figure(name, counter)) for name in ours + peers)] for k, w in workloads.items()]
        rows = [row for row in rows if any(row[1:])]
        if (every_peer or counter == "delay_ns") and rows and (peers or counter != "ns"):
            print_table([title, *ours, *peers], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the bench/primitives program")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="run just this section; may be repeated")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--brief", action="store_true", help="show only the fastest peer")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run's figures there")
    options = parser.parse_args()
    figures = {}
    for section in options.only or SECTIONS:
        runs = {key: measure(options.program.resolve(), key, options.rounds) for key in SECTIONS[section]}
        print_section(section, {key: Workload(value) for key, value in runs.items()}, not options.brief)
        figures |= runs
    if options.json:
        options.json.write_text(json.dumps(figures) + "\n")


if __name__ == "__main__":
    main()
