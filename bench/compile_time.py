#!/usr/bin/env python3
"""Compares the time to compile latchkey's headers with that for <condition_variable>.

Fails if <latchkey/condition_variable.hpp> takes more than 2.5 times as long.
"""

import argparse
import resource
import statistics
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BASELINE = "condition_variable"
BOUNDED = "latchkey/condition_variable.hpp"
HEADERS = [BASELINE, BOUNDED, "latchkey/latchkey.hpp"]
LIMIT = 2.5


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compile_seconds(compiler, header):
    includes = [f"-I{folder}" for folder in ROOT.glob("*/include")]
    before = cpu_seconds_of_children()
    subprocess.run(
        [compiler, "-std=c++20", "-O2", *includes, "-xc++", "-c", "-", "-o", "/dev/null"],
        input=f"#include <{header}>\n",
        text=True,
        check=True,
    )
    return cpu_seconds_of_children() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="*", default=["g++", "clang++-19"])
    parser.add_argument("--runs", type=int, default=7, help="the median of this many counts")
    options = parser.parse_args()

    within_limit = True
    for compiler in options.compilers:
        runs = [{header: compile_seconds(compiler, header) for header in HEADERS} for _ in range(options.runs)]
        for header in HEADERS:
            seconds = statistics.median(run[header] for run in runs)
            ratio = statistics.median(run[header] / run[BASELINE] for run in runs)
            print(f"{compiler:12} {header:32} {seconds:5.2f} s of CPU {ratio:5.2f}x")
            within_limit &= header != BOUNDED or ratio <= LIMIT
    return 0 if within_limit else f"<{BOUNDED}> takes more than {LIMIT} times as long as <{BASELINE}>"


if __name__ == "__main__":
    sys.exit(main())
