#!/usr/bin/env python3
"""count_cases.py TESTLOG.JSON prints "passed failed skipped" for one run of `meson test`.

A GoogleTest program counts as its cases, and any other test as one. A program that fails without a failed
case, by a crash or a sanitizer's report, adds a failure, and so does a run of no tests.
"""

import json
import re
import sys
from collections import Counter


def count(test: dict) -> Counter:
    verdict = {"OK": "PASSED", "SKIP": "SKIPPED"}.get(test["result"], "FAILED")
    summary = test.get("stdout", "").rpartition("[==========]")[2]
    totals = re.findall(r"^\[ +(PASSED|FAILED|SKIPPED) +\] (\d+) tests?\b", summary, re.MULTILINE)
    cases = Counter({kind: int(number) for kind, number in totals})
    if not totals or (verdict == "FAILED" and not cases["FAILED"]):
        cases[verdict] += 1
    return cases


with open(sys.argv[1], encoding="utf-8") as log:
    cases = sum((count(json.loads(line)) for line in log), Counter()) or Counter(FAILED=1)
print(cases["PASSED"], cases["FAILED"], cases["SKIPPED"])
