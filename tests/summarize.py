"""Joins CTest's and pytest's JUnit reports: lists what was skipped or failed, and ends with the counts."""

import argparse
import re
import sys
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element, strict: bool, gpu: bool) -> tuple[str, str]:
    """Passed, failed or skipped, and the reason if there is one."""
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed", ""
    skip = case.find("skipped")
    if skip is None:
        return ("failed", "disabled") if case.get("status") == "disabled" else ("passed", "")
    reason = skip.get("message", "")
    if reason == "collection skipped":  # a whole pytest module; the text is "(file, line, 'Skipped: reason')"
        reason = (skip.text or "").rpartition("Skipped: ")[2].rstrip("'\")")
    if case.get("status") == "notrun":  # CTest's word for a skip, and also for a program that it did not find
        if not reason.startswith("SKIP_"):
            return "failed", reason
        said = re.search(r"SKIPPED: (.*)", case.findtext("system-out", ""))
        reason = said[1] if said else "no reason given"
    # Some C tests give the CUDA runtime's own words for a missing GPU, so their names have to tell.
    lacks_gpu = "no CUDA device" in reason or (
        case.get("status") == "notrun" and "gpu" in case.get("name", "")
    )
    excused = "needs torch" in reason or "needs a build without CUDA" in reason
    forbidden = gpu if lacks_gpu else strict and not excused
    if forbidden:
        return "failed", f"may not be skipped: {reason}"
    return "skipped", reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--strict", action="store_true", help="fail the skips that installing would cure")
    parser.add_argument("--gpu", action="store_true", help="tests may not skip for a GPU")
    arguments = parser.parse_args()

    results: list[tuple[str, str, str]] = []
    for report in arguments.reports:
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        results += [(*outcome(case, arguments.strict, arguments.gpu), case.get("name", "")) for case in cases]
        if not cases:
            results.append(("failed", "its runner reported no tests", report.name))

    groups: dict[tuple[str, str], list[str]] = {}
    for result, reason, name in results:
        if result != "passed":
            groups.setdefault((result, reason), []).append(name)
    print()
    for (result, reason), names in sorted(groups.items(), reverse=True):
        print(f"{result} ({reason}):" if reason else f"{result}:", *names, sep="\n  ")
    totals = [result for result, _, _ in results]
    print(", ".join(f"{totals.count(result)} {result}" for result in ("passed", "failed", "skipped")))
    return int("failed" in totals)


if __name__ == "__main__":
    sys.exit(main())
