"""The result of a comparison, as text, JSON and JUnit XML."""

import itertools
import json
import operator
import re
from dataclasses import dataclass
from xml.etree import ElementTree as ET

from twinllm.parity.findings import Difference, Finding
from twinllm.parity.kinds import Effect

FORMAT_VERSION = 1
WIDTH = 120  # Columns. A line of Python is never cut, so it may be wider.
VALUE_WIDTH = 105
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A module's own text must not steer the terminal, or break the XML."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listing(words: list[str], width: int) -> str:
    """As many words as fit, and a count of the rest."""
    shown = words[:1]
    for word in words[1:]:
        if len(", ".join([*shown, word])) > width - len(" and 100 more"):
            break
        shown.append(word)
    return ", ".join(shown) + (
        f" and {len(words) - len(shown)} more" if len(shown) < len(words) else ""
    )


def excerpts(old: str, new: str) -> tuple[str, str]:
    """Long values are cut to the part where they first differ."""
    common = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, old, new)))
    start = common - VALUE_WIDTH // 2 if common > VALUE_WIDTH - 20 else 0

    def cut(text: str) -> str:
        return (
            "..." * (start > 0)
            + text[start : start + VALUE_WIDTH]
            + "..." * (len(text) > start + VALUE_WIDTH)
        )

    return cut(old), cut(new)


def example_lines(difference: Difference) -> list[str]:
    old, new = excerpts(difference.old, difference.new)
    code, results = f"    {difference.python}", f"# OLD {old}, NEW {new}"
    if len(f"{code}  {results}") <= WIDTH:
        return [f"{code}  {results}"]
    return [
        code,
        *(
            [f"    {results}"]
            if len(results) + 4 <= WIDTH
            else [f"    # OLD {old}", f"    # NEW {new}"]
        ),
    ]


@dataclass(frozen=True)
class Report:
    old: str
    new: str
    old_module: str
    new_module: str
    findings: tuple[Finding, ...]
    allowed: tuple[Finding, ...]
    notes: tuple[str, ...]  # What was not compared, and why.
    names_compared: int
    lines_run: int

    @property
    def same(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        lines = [f"OLD {self.old}", f"NEW {self.new}"]
        if self.new_module != self.old_module:
            lines.append(
                f"The lines below name {self.old_module}; in NEW that is {self.new_module}."
            )
        for effect in Effect:
            section = [finding for finding in self.findings if finding.effect is effect]
            if section:
                lines += ["", effect.value.upper()]
                lines += [line for finding in section for line in self._finding_lines(finding)]
        lines += ["", *(f"Note: {note}" for note in self.notes), self._summary()]
        return "\n".join(map(printable, lines))

    def _summary(self) -> str:
        names = {name for finding in self.findings for name in finding.names}
        verdict = (
            "no findings"
            if self.same
            else f"{plural(len(self.findings), 'finding')} on {plural(len(names), 'name')}"
        )
        allowed = sum(len(finding.differences) for finding in self.allowed)
        counts = f"{plural(self.names_compared, 'name')} compared, {self.lines_run} lines run"
        return f"{self.old_module}: {verdict} ({counts}{f', {allowed} allowed' if allowed else ''})"

    def _finding_lines(self, finding: Finding) -> list[str]:
        variants = [
            one
            for one in dict.fromkeys(one.variant for one in finding.differences)
            if one not in finding.title
        ]
        cause = f" for {listing(variants, WIDTH // 2)}" if variants else ""
        title = f"* {finding.title}{cause} [{finding.kind}]"
        names = [name or self.old_module for name in finding.names]
        heading = f"{title} {listing(names, WIDTH - len(title) - 1)}"
        # Nothing else will tell anyone of a silent change, so its names get more room.
        fits = len(heading) <= WIDTH and (
            finding.effect is not Effect.SILENT or heading.endswith(names[-1])
        )
        headings = [heading] if fits else [title, f"    in {listing(names, WIDTH - 7)}"]
        return [*headings, *example_lines(finding.differences[0])]

    def _finding_data(self, finding: Finding) -> dict[str, object]:
        def full_name(name: str) -> str:
            return name or self.old_module

        differences = [
            {"name": full_name(one.name), "python": one.python, "old": one.old, "new": one.new}
            | ({"argument": one.argument, "variant": one.variant} if one.variant else {})
            for one in finding.differences
        ]
        return {
            "kind": finding.kind,
            "effect": finding.effect.name.lower(),
            "title": finding.title,
            "names": [full_name(name) for name in finding.names],
            "python": finding.differences[0].python,
            "differences": differences,
        }

    def to_json(self) -> str:
        data = {
            "version": FORMAT_VERSION,
            "same": self.same,
            "old": {"source": self.old, "module": self.old_module},
            "new": {"source": self.new, "module": self.new_module},
            "names_compared": self.names_compared,
            "lines_run": self.lines_run,
            "findings": [self._finding_data(finding) for finding in self.findings],
            "allowed": [self._finding_data(finding) for finding in self.allowed],
            "notes": self.notes,
        }
        return json.dumps(data, indent=2)

    def to_junit(self) -> str:
        """A test case for each finding, or a single one that passes."""
        counts = {
            "tests": str(len(self.findings) or 1),
            "failures": str(len(self.findings)),
            "errors": "0",
        }
        suite = ET.Element("testsuite", counts, name=f"parity.{self.old_module}")
        if self.same:
            ET.SubElement(suite, "testcase", classname=self.old_module, name="no findings")
        for finding in self.findings:
            title = printable(finding.title)
            case = ET.SubElement(
                suite, "testcase", classname=f"{self.old_module}.{finding.kind}", name=title
            )
            lines = [
                line for one in finding.differences for line in (one.name, *example_lines(one))
            ]
            ET.SubElement(case, "failure", message=title).text = "\n".join(map(printable, lines))
        ET.SubElement(suite, "system-out").text = "\n".join(
            map(printable, (*self.notes, self._summary()))
        )
        return junit_document(suite)


def junit_document(suite: ET.Element) -> str:
    root = ET.Element("testsuites")
    root.append(suite)
    ET.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ET.tostring(root, encoding="unicode")}\n'


def error_json(reason: str) -> str:
    return json.dumps({"version": FORMAT_VERSION, "error": reason}, indent=2)


def error_junit(reason: str) -> str:
    suite = ET.Element("testsuite", name="parity", tests="1", failures="0", errors="1")
    case = ET.SubElement(suite, "testcase", classname="parity", name="could not run")
    ET.SubElement(case, "error", message=printable(reason))
    return junit_document(suite)
