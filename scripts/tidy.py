#!/usr/bin/env python3
"""tidy.py BUILD CHECKS FILE... runs clang-tidy on each file once, on all cores. CHECKS amends .clang-tidy's.

Unlike run-clang-tidy, it checks a file that is in a unity build through that, and a file that several targets
share only once. The headers, which take most of the time, are then parsed far less often.
"""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
build = Path(sys.argv[1]).resolve()
checks = sys.argv[2]
files = {Path(name).resolve() for name in sys.argv[3:]}

commands = {}
for command in json.loads((build / "compile_commands.json").read_text()):
    commands.setdefault((build / command["file"]).resolve(), command)
database = build / "once"
database.mkdir(exist_ok=True)
(database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

units = {}  # What to parse, and the files that it stands for.
for unit in commands:
    if unit.is_relative_to(build):
        units[unit] = {(build / name).resolve() for name in re.findall(r"#include *<(.*)>", unit.read_text())}
units |= {file: {file} for file in files.difference(*units.values())}
units = {unit: members for unit, members in units.items() if members & files}


def tidy(unit: Path) -> bool:
    arguments = ["clang-tidy-22", "--quiet", "-p", database, f"--config-file={ROOT / '.clang-tidy'}", unit]
    arguments.append("--checks=" + checks + ",-bugprone-suspicious-include" * unit.is_relative_to(build))
    start = time.monotonic()
    result = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    findings = result.stdout if result.returncode else ""
    print(f"{time.monotonic() - start:5.1f} s  {os.path.relpath(unit, ROOT)}\n{findings}", end="", flush=True)
    return result.returncode == 0


largest_first = sorted(units, key=lambda unit: -sum(member.stat().st_size for member in units[unit]))
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    sys.exit(0 if all(list(pool.map(tidy, largest_first))) else 1)
