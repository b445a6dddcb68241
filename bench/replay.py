#!/usr/bin/env python3
"""Times `replay_demo replay` beside pg_waldump and its own baselines, and prints Markdown tables.

Each figure is a median. The runs behind one table are interleaved, so that drift hits all alike.
"""

import argparse
import contextlib
import json
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cached_property, partial
from pathlib import Path

SLOTS = (10, 100, 200, 300)


def medians(runs, trials):
    """Maps each key of `trials` to the median of what its function returns, or to one for each field."""
    samples = {key: [] for key in trials}
    order = list(trials)
    for _ in range(runs):
        random.shuffle(order)
        for key in order:
            samples[key].append(trials[key]())

    def median(values):
        if isinstance(values[0], tuple):
            return tuple(map(statistics.median, zip(*values)))
        return statistics.median(values)

    return {key: median(values) for key, values in samples.items()}


def table(title, header, rows):
    print(f"### {title}\n")
    for row in (header, ["---"] + ["---:"] * (len(header) - 1), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def ms(seconds):
    return f"{seconds * 1000:.1f}"


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


class Bench:
    def __init__(self, options, scratch):
        self.demo = options.demo.resolve()
        self.pgbin = options.pgbin
        self.runs = options.runs
        self.records = options.records
        self.scratch = scratch

    def generate(self, records):
        log = self.scratch / f"messages-{records}"
        if not log.exists():
            output(self.demo, "generate", log, f"--records={records}", "--size=1")
            os.sync()  # Or writeback would share the machine with the first runs.
        return log

    @cached_property
    def inserts(self):
        """Heap inserts of 16 clients, from a throwaway server on a Unix socket."""
        home = self.scratch / "server"
        home.mkdir()
        owner = {}
        if os.geteuid() == 0:  # The server refuses to run as root.
            owner = {"user": "nobody"}
            self.scratch.chmod(0o755)
            output("chown", "nobody", home)

        def pg(program, *arguments):
            output(self.pgbin / program, *arguments, cwd=home, **owner)

        pg("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync", "--locale=C")
        with open(home / "data/postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{home}'\n")
            settings.write("fsync = off\nwal_keep_size = 100GB\nmax_wal_size = 100GB\n")
        (home / "insert.sql").write_text("INSERT INTO t SELECT generate_series(1, 1000)")
        connection = ("-h", home, "-U", "postgres")
        pg("pg_ctl", "-D", "data", "-w", "-l", "log", "start")
        try:
            pg("psql", *connection, "-Xqc", "CREATE TABLE t (n int)")
            pg("pgbench", *connection, "-n", "-c16", f"-t{max(1, self.records // 16000)}", "-f", "insert.sql", "postgres")
        finally:
            pg("pg_ctl", "-D", "data", "-w", "-m", "fast", "stop")
        os.sync()
        return home / "data/pg_wal"

    def replay(self, log, *flags):
        return json.loads(output(self.demo, "replay", log, "--json", *flags))

    def replayer_seconds(self, log, *flags):
        return self.replay(log, *flags)["replayer_seconds"]

    def waldump(self):
        if not (self.pgbin / "pg_waldump").exists():
            print(f"Skipped the comparison with pg_waldump, which is not in {self.pgbin}.\n")
            return {}

        def wall_time(*command):
            began = time.perf_counter()
            subprocess.run(command, capture_output=True, check=False)
            return time.perf_counter() - began

        figures = {}
        for name, log in (("one-byte messages", self.generate(self.records)), ("heap inserts", self.inserts)):
            segments = sorted(path.name for path in log.iterdir() if len(path.name) == 24)
            theirs = (self.pgbin / "pg_waldump", "--stats", "-p", log, segments[0], segments[-1])
            # pg_waldump fails at the end of every log, so its count is the proof that it did the work.
            total = subprocess.run(theirs, capture_output=True, text=True, check=False).stdout.splitlines()[-1]
            records = self.replay(log)["records"]
            if int(total.split()[1]) != records:
                sys.exit(f"replay counted {records} records, but pg_waldump says: {total}")
            trials = {"replay": partial(wall_time, self.demo, "replay", log), "pg_waldump": partial(wall_time, *theirs)}
            figures[name] = {"records": records, **medians(self.runs, trials)}
        table(
            "Replay beside `pg_waldump --stats`, the whole process",
            ["Log", "Records", "replay, ms", "pg_waldump, ms", "Speed-up"],
            [
                [name, f"{f['records']:,}", ms(f["replay"]), ms(f["pg_waldump"]), f"{f['pg_waldump'] / f['replay']:.2f}x"]
                for name, f in figures.items()
            ],
        )
        return figures

    def wakeup(self):
        def per_record(log, way, slots):
            report = self.replay(log, f"--wakeup={way}", f"--max_senders={slots}")
            return report["replayer_seconds"] / report["records"] * 1e9

        # A scan is hundreds of times slower than the rest, so it gets a shorter log.
        logs = dict.fromkeys(("none", "watermark", "cv", "locked_cv"), self.generate(self.records))
        logs["scan"] = self.generate(self.records // 50)
        ns = medians(self.runs, {(way, n): partial(per_record, logs[way], way, n) for way in logs for n in SLOTS})
        # The store alone never looks at a slot, so all its runs are of one thing.
        floor = statistics.median(ns["none", n] for n in SLOTS)
        table(
            "Waking after every record with no follower: ns a record, and against `none`",
            ["`--wakeup`", *(f"{n} slots" for n in SLOTS)],
            [[way, *(f"{ns[way, n]:.1f} ({ns[way, n] / floor:.2f}x)" for n in SLOTS)] for way in logs],
        )
        return {way: {n: ns[way, n] for n in SLOTS} for way in logs}

    def senders(self):
        def per_record(way, senders):
            report = self.replay(self.generate(self.records // (2 if senders < 100 else 16)), f"--wakeup={way}", f"--logical={senders}")
            return tuple(report[key] / report["records"] * 1e9 for key in ("replayer_cpu_seconds", "replayer_seconds"))

        ways, counts = ("none", "watermark", "cv", "locked_cv"), (1, 10, 100)
        ns = medians(self.runs, {(way, n): partial(per_record, way, n) for way in ways for n in counts})

        def row(n, way):
            (cpu, elapsed), floor = ns[way, n], ns["none", n][0]
            share = (cpu - floor) / (ns["locked_cv", n][0] - floor)
            return [n, way, f"{elapsed:.1f}", f"{cpu:.1f}", f"{cpu - floor:.1f}", f"{share:.2f}x"]

        table(
            "The replayer with logical senders, in ns a record (with `none` they sleep until it is done)",
            ["Senders", "`--wakeup`", "Elapsed", "CPU", "CPU over `none`", "Against `locked_cv`'s"],
            [row(n, way) for n in counts for way in ways],
        )
        return {way: {n: dict(zip(("cpu", "elapsed"), ns[way, n])) for n in counts} for way in ways}

    def time_to_exit(self, workers, *flags):
        """Seconds from killing the supervisor in mid-replay until all its `workers` processes have exited."""
        command = [self.demo, "replay", self.generate(self.records), "--processes", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as supervisor, contextlib.ExitStack() as stack:
            children = Path(f"/proc/{supervisor.pid}/task/{supervisor.pid}/children")
            while len(pids := children.read_text().split()) < workers:
                if supervisor.poll() is not None:
                    sys.exit("the replay ended before it could be killed; raise --records")
            exits = [os.pidfd_open(int(pid)) for pid in pids]
            for fd in exits:
                stack.callback(os.close, fd)
            time.sleep(0.005 if workers == 1 else 0.3)
            began = time.perf_counter()
            os.kill(supervisor.pid, signal.SIGKILL)
            for fd in exits:
                select.select([fd], [], [])
            delay = time.perf_counter() - began
        if supervisor.returncode != -signal.SIGKILL:
            sys.exit("the replay ended before it could be killed; raise --records")
        return delay

    def death(self):
        log = self.generate(self.records)
        ways = ("none", "peer", "pipe", "pipe32")
        looks = {way: f"--liveness={way}" for way in ways}
        seconds = medians(self.runs, {way: partial(self.replayer_seconds, log, "--processes", looks[way]) for way in ways})
        paces = {"quick": (), "slow": ("--wakeup=scan", "--max_senders=1000")}
        delays = medians(
            self.runs,
            {(way, pace): partial(self.time_to_exit, 1, looks[way], *paces[pace]) for way in ways[1:] for pace in paces},
        )
        figures = {way: {"replay": seconds[way], **{pace: delays.get((way, pace)) for pace in paces}} for way in ways}
        table(
            "Looking for the supervisor's death: replay time, and the time from `kill -9` to the replayer's exit",
            ["`--liveness`", "Replay, ms", "Against `none`", "Exit, µs", "Exit with records slowed by a 1,000-slot scan, µs"],
            [
                [way, ms(f["replay"]), f"{f['replay'] / seconds['none']:.3f}x", *(f"{f[pace] * 1e6:.0f}" if f[pace] else "" for pace in paces)]
                for way, f in figures.items()
            ],
        )
        crowds = medians(min(self.runs, 5), {n: partial(self.time_to_exit, n + 1, f"--logical={n}") for n in (100, 300)})
        table("From `kill -9` of the supervisor until every process has exited", ["Busy senders", "ms"], [[n, ms(delay)] for n, delay in crowds.items()])
        return {"looks": figures, "all_exit": crowds}


def main():
    parts = ("waldump", "wakeup", "senders", "death")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the replay_demo program")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    parser.add_argument("--only", choices=parts, action="append", help="run just this part; may be repeated")
    parser.add_argument("--runs", type=int, default=15, help="runs for each median (default: %(default)s)")
    parser.add_argument("--records", type=int, default=4_000_000, help="records in a log (default: %(default)s)")
    parser.add_argument(
        "--pgbin",
        type=Path,
        default=os.environ.get("PGBIN", "/usr/lib/postgresql/15/bin"),
        help="the folder of PostgreSQL 15's programs (default: %(default)s)",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="latchkey-bench.") as scratch:
        bench = Bench(options, Path(scratch))
        figures = {part: getattr(bench, part)() for part in options.only or parts}
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
