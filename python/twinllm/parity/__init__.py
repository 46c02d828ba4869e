"""Checks that two builds of a module offer the same names and behave alike. See docs/parity.md.

report = compare("old.whl", "new.whl", "mymodule", calls="calls.py")
assert report.same, str(report)
"""

from twinllm.parity.checker import compare
from twinllm.parity.errors import ParityError
from twinllm.parity.findings import Difference, Finding
from twinllm.parity.kinds import Effect
from twinllm.parity.report import Report

__all__ = ["Difference", "Effect", "Finding", "ParityError", "Report", "compare"]
