#!/usr/bin/env python3
"""Times `replay_demo generate`: three targets, then clients by sizes, lock-free against locked.

Prints Markdown. Build replay_demo/replay_demo and bench/plain_write first.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CLIENTS = [1, 4, 8, 16, 32, 48, 64, 96, 128, 160, 196]
SIZES = {"short": 1, "8 KiB": 8 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20}
MODES = ["lockfree", "locked"]
PARTS = ["targets", "tmpfs", "disk"]
WORSE = 0.95


def output(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace", **options)
    if done.returncode != 0:
        sys.exit(f"insert.py: {command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def scratch(parent):
    return tempfile.TemporaryDirectory(prefix="latchkey-bench-", dir=parent)


def generate(args, parent, clients, size, records, *flags):
    """Records a second."""
    with scratch(parent) as folder:
        flags = [f"--clients={clients}", f"--size={size}", f"--records={records}", "--json", *flags]
        report = json.loads(output(args.build / "replay_demo/replay_demo", "generate", folder, *flags))
    return records / report["seconds"]


def plain_write(args, size, records):
    with scratch(args.tmpfs) as folder:
        return records / float(output(args.build / "bench/plain_write", Path(folder, "file"), records, size))


@contextlib.contextmanager
def postgres(args):
    """Starts a throwaway server on tmpfs, and yields a function that times short messages through SQL."""
    with scratch(args.tmpfs) as folder:
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            return output(args.pg_bin / program, *words, cwd=folder, user=user)

        def rate(records):
            server = ["-h", folder, "-p5432", "-Upostgres", "postgres"]
            report = run("pgbench", "-n", "-Mprepared", "-fquery", f"-t{records // 1000}", *server)
            return 1000 * float(re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)[1])

        run("initdb", "-Ddata", "-Upostgres", "-Atrust", "--no-sync", "--locale=C")
        with open(Path(folder, "data/postgresql.conf"), "a", encoding="utf-8") as settings:
            quoted = folder.replace("'", "''")
            settings.write(f"port = 5432\nlisten_addresses = ''\nunix_socket_directories = '\"{quoted}\"'\n")
            settings.write("fsync = off\nsynchronous_commit = off\nmax_wal_size = 20GB\nwal_buffers = 16MB\n")
        query = Path(folder, "query")
        query.write_text("SELECT count(pg_logical_emit_message(false, 'c', 'a')) FROM generate_series(1, 1000)")
        query.chmod(0o644)
        run("pg_ctl", "-Ddata", "-w", "-llog", "start")
        try:
            yield rate
        finally:
            run("pg_ctl", "-Ddata", "-w", "-mimmediate", "stop")


def side_by_side(repeats, timers):
    """Takes turns, so that the machine's drift hits all alike. Returns each timer's results."""
    results = {name: [] for name in timers}
    for turn in range(repeats):
        for name in reversed(timers) if turn % 2 else timers:
            results[name].append(timers[name]())
    return results


def medians(repeats, timers):
    return {name: statistics.median(rates) for name, rates in side_by_side(repeats, timers).items()}


def records_for(size, volume):
    return volume // (size + 55)  # With the headers.


def measure_targets(args):
    volume = (64 if args.quick else 256) << 20
    rows = []

    def ours(clients, size):
        return lambda: generate(args, args.tmpfs, clients, size, records_for(size, volume))

    def add(name, target, rates, yardstick):
        ratio = rates["ours"] / rates["yardstick"]
        rows.append({"name": name, "against": yardstick, **rates, "ratio": ratio, "target": target})

    if args.pg_bin:
        version = output(args.pg_bin / "postgres", "--version").split()[2]
        with postgres(args) as sql:
            rates = medians(args.repeats, {"ours": ours(1, 1), "yardstick": lambda: sql(volume >> 8)})
        add("short, 1 client", 5, rates, f"PostgreSQL {version}, which also pays for SQL")
    else:
        print("PostgreSQL was not found, so its rate is left out; see --pg-bin.\n")
    for name, size in list(SIZES.items())[1:]:
        plain = lambda: plain_write(args, size, records_for(size, volume))
        rates = medians(args.repeats, {"ours": ours(1, size), "yardstick": plain})
        add(f"{name}, 1 client", 0.7, rates, "a plain checksum-and-write loop")
    for name, size in SIZES.items():
        rates = medians(args.repeats, {clients: ours(clients, size) for clients in (1, 4, 16, 64, 196)})
        best = max(rates, key=rates.get)
        add(f"{name}, 196 clients", 0.8, {"ours": rates[196], "yardstick": rates[best]}, f"the best, with {best}")
    return rows


def measure_table(args, parent):
    cells = []
    last_rate = {}
    for clients in [1, 16, 196] if args.quick else CLIENTS:
        for name, size in SIZES.items():
            flags = [] if name == "short" else ["--commit"]
            # The row before, or a pilot run, sizes the runs. Every client gets at least one record.
            rate = last_rate.get(name) or generate(args, parent, 1, size, records_for(size, 4 << 20), *flags)
            records = max(clients, round(rate * args.seconds))

            def timer(mode):
                return lambda: generate(args, parent, clients, size, records, f"--page_init={mode}", *flags)

            runs = side_by_side(args.repeats, {mode: timer(mode) for mode in MODES})
            rates = {mode: statistics.median(runs[mode]) for mode in MODES}
            last_rate[name] = rates["lockfree"]
            cell = {"clients": clients, "size": name, "records": records, **rates, "runs": runs}
            cells.append({**cell, "ratio": rates["lockfree"] / rates["locked"]})
    return cells


def rounded(rate):
    return f"{rate / 1e6:.1f} M" if rate >= 1e6 else f"{float(f'{rate:.3g}'):,.0f}"


def print_markdown(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def print_targets(rows):
    print("Targets, in records a second on tmpfs, without `--commit`:\n")
    print_markdown(
        ["Messages", "Rate", "Against", "Its rate", "Ratio", "Target"],
        [
            [row["name"], rounded(row["ours"]), row["against"], rounded(row["yardstick"]), f"{row['ratio']:.2f}"]
            + [f"{row['target']}, {'met' if row['ratio'] >= row['target'] else 'missed'}"]
            for row in rows
        ],
    )


def print_table(place, cells):
    print(f"On {place}: records a second with `lockfree`, and that rate over `locked`'s.\n")
    rows = {}
    for cell in cells:
        rows.setdefault(cell["clients"], []).append(f"{rounded(cell['lockfree'])} ({cell['ratio']:.2f})")
    print_markdown(["Clients", *SIZES], [[str(clients), *row] for clients, row in rows.items()])
    kept = []
    for name in SIZES:
        column = [cell["lockfree"] for cell in cells if cell["size"] == name]
        kept.append(f"{column[-1] / max(column):.0%} ({name})")
    print(f"Of each column's best rate, {CLIENTS[-1]} clients keep {', '.join(kept)}.\n")
    worse = [
        f"{cell['size']} with {cell['clients']}" + "\\*" * (max(cell["runs"]["lockfree"]) < min(cell["runs"]["locked"]))
        for cell in cells
        if cell["ratio"] < WORSE
    ]
    print(f"Worse by over {1 - WORSE:.0%} (\\* in every run): {', '.join(worse) or 'none'}.\n", flush=True)


def main():
    servers = sorted(Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin/pgbench"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    parser.add_argument("--tmpfs", type=Path, default="/dev/shm", help="a folder in memory (default: %(default)s)")
    parser.add_argument("--disk", type=Path, default="/var/tmp", help="a folder on disk (default: %(default)s)")
    parser.add_argument("--pg-bin", type=Path, default=servers[-1].parent if servers else None)
    parser.add_argument("--only", choices=PARTS, action="append", help="run just this part; may be repeated")
    parser.add_argument("--repeats", type=int, help="runs for each median (default: 3, or 1 with --quick)")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each run in the tables (default: %(default)s)")
    parser.add_argument("--quick", action="store_true", help="fewer rows and smaller logs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to FILE")
    args = parser.parse_args()
    args.repeats = args.repeats or (1 if args.quick else 3)

    figures = {}
    for part in args.only or PARTS:
        if part == "targets":
            figures[part] = measure_targets(args)
            print_targets(figures[part])
        else:
            figures[part] = measure_table(args, getattr(args, part))
            print_table(part, figures[part])
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"insert.py: {error}")
