"""Fails unless two pytest runs collected the same tests and had the same outcome for each."""

import argparse
import sys
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if (skipped := case.find("skipped")) is not None:
        return "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
    return "passed" if case.find("failure") is None and case.find("error") is None else "failed"


def read_outcomes(report: Path) -> dict[str, str]:
    cases = ElementTree.parse(report).iter("testcase")
    return {f"{case.get('classname')}::{case.get('name')}": outcome(case) for case in cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs=2, help="files from pytest's --junitxml")
    reports = parser.parse_args().reports
    runs = [read_outcomes(report) for report in reports]
    differences = []
    for test in sorted(runs[0].keys() | runs[1].keys()):
        first, second = (run.get(test, "absent") for run in runs)
        if first != second:
            differences.append(f"{test}: {first} in {reports[0]}, {second} in {reports[1]}")
    if differences:
        sys.exit("\n".join(differences))
    print(f"Both runs had the same {len(runs[0])} tests, with the same outcomes.")


if __name__ == "__main__":
    main()
