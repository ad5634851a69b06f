"""What the run has found, and its two printed forms."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import statistics
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from .host import Failure

MAX_OUTPUT_LINES = 120  # Of one failure, in the plain form.
MAX_LINE_LETTERS = 400


@dataclass
class Check:
    name: str
    result: Literal["ok", "failed", "skipped", "unfinished"] = "unfinished"
    detail: str = ""
    output: str = ""


@dataclass
class HostFacts:
    label: str
    system: dict[str, str]
    method: dict[str, Any] = field(default_factory=dict)  # bmi-info's object for the method under test.


@dataclass(frozen=True)
class PortPair:
    here: str
    there: str
    address: str
    result: Literal["ok", "failed", "silent", "skipped"]
    detail: str


@dataclass
class Speed:
    """A figure for each round. `perftest` is empty where it was not run, and shorter where it failed."""

    rails: str
    measure: str
    unit: str
    libbmi: list[float] = field(default_factory=list)
    perftest: list[float] = field(default_factory=list)

    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.libbmi, self.perftest)]


@dataclass
class Report:
    command: str
    started: str
    source: str
    seconds: int = 0
    hosts: list[HostFacts] = field(default_factory=list)
    pairs: list[PortPair] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    speeds: list[Speed] = field(default_factory=list)
    stopped: str | None = None  # Why the run ended early.

    @property
    def passed(self) -> bool:
        return self.stopped is None and all(check.result in ("ok", "skipped") for check in self.checks)

    @contextlib.contextmanager
    def check(self, name: str) -> Iterator[Check]:
        """Records the body's result. A Failure ends the body, and not the run."""
        print(f"qualify: {name}", file=sys.stderr, flush=True)
        check = Check(name)
        self.checks.append(check)
        try:
            yield check
        except Failure as failure:
            check.result, check.detail, check.output = "failed", failure.summary, failure.output
            print(f"qualify: failed: {failure.summary}", file=sys.stderr, flush=True)
        if check.result == "unfinished":
            check.result = "ok"

    def skip(self, name: str, why: str) -> None:
        self.checks.append(Check(name, "skipped", why))


def as_json(report: Report) -> str:
    fields = dataclasses.asdict(report)
    for speed, entry in zip(report.speeds, fields["speeds"]):
        entry["ratios"] = speed.ratios()
    return json.dumps({"passed": report.passed, **fields}, indent=2)


def as_text(report: Report) -> str:
    heading = _table([["command", report.command], ["started", f"{report.started}, and took {report.seconds} s"],
                      ["source", report.source]])
    sections = [("libbmi qualification", heading)]
    sections += [(f"Host {host.label}", _host(host)) for host in report.hosts]
    sections += [("Pairs of ports", _pairs(report.pairs)),
                 ("Checks", _table([[check.result, check.name, check.detail] for check in report.checks])),
                 ("Speed", _speeds(report.speeds))]
    sections += [(f"Failure: {check.name}", f"{check.detail}\n{_shortened(check.output)}".strip())
                 for check in report.checks if check.result == "failed"]
    text = "".join(f"{title}\n{textwrap.indent(body, '  ')}\n\n" for title, body in sections if body)
    return "".join(letter if letter.isprintable() or letter in "\n\t" else "?" for letter in text + _verdict(report))


def _verdict(report: Report) -> str:
    results = [check.result for check in report.checks]
    counts = ", ".join(f"{results.count(result)} {result}" for result in ("ok", "failed", "skipped"))
    if report.stopped:
        return f"STOPPED: {report.stopped}"
    return f"{'PASSED' if report.passed else 'FAILED'}: {counts}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def _host(host: HostFacts) -> str:
    facts = {**host.system, **host.method}
    rows = [[name.replace("_", " "), value] for name, value in facts.items() if isinstance(value, str)]
    for port in host.method.get("rails", []):
        rows.append([port["device"], "chosen" if port["chosen"] else f"not used: {port['reason']}"])
        details = [f"{name}={value}".replace(" ", "\0") for name, value in port.items()
                   if value and name not in ("device", "chosen", "reason")]
        # The NULs keep each fact on one line.
        rows += [["", line.replace("\0", " ")] for line in textwrap.wrap("; ".join(details), 92)]
    return _table(rows)


def _pairs(pairs: list[PortPair]) -> str:
    """Eight ports a host make 64 pairs, so those that were ruled out are only counted."""
    tried = [pair for pair in pairs if pair.result != "skipped"]
    shown = tried or pairs
    if not shown:
        return ""
    text = _table([["HERE", "THERE", "ADDRESS", "RESULT", "DETAIL"]] +
                  [[pair.here, pair.there, pair.address, pair.result, pair.detail] for pair in shown])
    if len(shown) < len(pairs):
        text += f"\n{len(pairs) - len(shown)} more were ruled out without traffic; --json says why."
    return text


def _median(figures: list[float]) -> str:
    if not figures:
        return "-"
    median = statistics.median(figures)
    return f"{median:.0f}" if median >= 100 else f"{median:.3g}"


def _speeds(speeds: list[Speed]) -> str:
    rows = []
    for speed in speeds:
        ratios = speed.ratios()
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if ratios else "-"
        rows.append([speed.rails, f"{speed.measure}, {speed.unit}", _median(speed.libbmi), _median(speed.perftest),
                     ratio])
    return _table([["RAILS", "MEDIAN OF", "LIBBMI", "PERFTEST", "LIBBMI / PERFTEST"]] + rows) if rows else ""


def _shortened(output: str) -> str:
    lines = [line if len(line) <= MAX_LINE_LETTERS else f"{line[:MAX_LINE_LETTERS]} [--json has the rest]"
             for line in output.splitlines()]
    if len(lines) > MAX_OUTPUT_LINES:
        half = MAX_OUTPUT_LINES // 2
        lines[half:-half] = [f"[{len(lines) - MAX_OUTPUT_LINES} lines are left out; --json has them]"]
    return "\n".join(lines)
