"""Measures libbmi and perftest in turn, so that each ratio compares two runs made under the same conditions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from . import perftest
from .host import Failure
from .report import Report, Speed
from .site import BMI_PERF, Rail, Site, describe, device_list, each_and_all, parse_json

SMALL_BYTES = 8
LARGE_BYTES = 1 << 20
WINDOW = 8  # Large messages in flight, for each rail.
MIN_WINDOWS = 4  # bmi-perf runs for a second, which on slow rails is too few messages for all of them to join.
MAX_OTHER_SHARE = 0.01  # Of the bytes, for the tcp link on which the two ends met.


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    perftest_program: str
    arguments: tuple[str, ...]  # For bmi-perf.
    figure: str  # The key in its JSON.


# The listener posts every transfer: a READ for what it receives, and a WRITE for what it sends.
STREAM = "--test", "bw", "--size", str(LARGE_BYTES)
LATENCY = Measure("8 B one way", "us", "ib_send_lat", ("--test", "lat", "--size", str(SMALL_BYTES)), "p50_us")
READ = Measure("1 MiB there (READ)", "MB/s", "ib_read_bw", STREAM, "mb_per_s")
WRITE = Measure("1 MiB back (WRITE)", "MB/s", "ib_write_bw", (*STREAM, "--reverse"), "mb_per_s")


def compare(site: Site, rails: list[Rail], rounds: int, report: Report) -> None:
    why_alone = perftest.why_unusable(site)
    if why_alone:
        report.skip("perftest", why_alone)
    for group in each_and_all(rails):
        # Small messages keep to one rail, so several have no latency of their own.
        measures = (LATENCY, READ, WRITE) if len(group) == 1 else (READ, WRITE)
        with report.check(f"speed, {describe(group)}"):
            _compare_on(site, group, {measure: _new_row(report, group, measure) for measure in measures}, rounds,
                        with_perftest=why_alone is None)


def _new_row(report: Report, rails: list[Rail], measure: Measure) -> Speed:
    report.speeds.append(Speed(describe(rails), measure.name, measure.unit))
    return report.speeds[-1]


def _compare_on(site: Site, rails: list[Rail], rows: dict[Measure, Speed], rounds: int, with_perftest: bool) -> None:
    """If perftest fails, libbmi's figures are still taken, and the failure is raised after them."""
    perftest_failure = None
    with site.listener(rail.there for rail in rails) as address:
        for measure, row in rows.items():
            for _ in range(rounds):
                result = _run_ours(site, rails, measure, address)
                row.libbmi.append(result[measure.figure])
                if not with_perftest or perftest_failure:
                    continue
                try:
                    row.perftest.append(_run_theirs(site, rails, measure, result["iterations"]))
                except Failure as failure:
                    perftest_failure = failure
    if perftest_failure:
        raise perftest_failure


def _run_ours(site: Site, rails: list[Rail], measure: Measure, address: str) -> dict[str, Any]:
    window = WINDOW * len(rails)

    def run(*more: str) -> dict[str, Any]:
        arguments = [address, "--json", *measure.arguments, "--window", str(window), *more]
        with site.start_tool(site.here, BMI_PERF, arguments, device_list(rail.here for rail in rails)) as job:
            figures: dict[str, Any] = parse_json(job.succeed(site.limit_s).out)
        return figures

    result = run()
    if result["iterations"] < MIN_WINDOWS * window:
        result = run("--iterations", str(MIN_WINDOWS * window))
    require_carriers(result["rails"], site.method, {rail.here.name for rail in rails})
    return result


def _run_theirs(site: Site, rails: list[Rail], measure: Measure, our_iterations: int) -> float:
    if measure is LATENCY:
        return perftest.latency_us(site, rails[0], SMALL_BYTES, min(max(our_iterations, 100), 100_000))
    return perftest.bandwidth_mb_per_s(site, rails, measure.perftest_program, LARGE_BYTES, WINDOW)


def require_carriers(carried: list[dict[str, Any]], method: str, devices: set[str]) -> None:
    """libbmi falls back to tcp, and carries on without a rail, so success alone does not say what was measured."""
    wanted = {rail["device"]: rail["bytes"] for rail in carried
              if rail["method"] == method and rail["device"] in devices}
    total = sum(rail["bytes"] for rail in carried)
    if total - sum(wanted.values()) > MAX_OTHER_SHARE * total:
        shares = ", ".join(f"{rail['method']} {rail['device']} {rail['bytes'] / total:.0%}" for rail in carried)
        raise Failure(f"the data did not keep to the rails under test: {shares}")
    idle = sorted(devices - wanted.keys())
    if idle:
        raise Failure(f"{', '.join(idle)} carried nothing")
