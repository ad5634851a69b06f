"""Runs the conformance suite in its two forms."""

from __future__ import annotations

import re

from .host import Failure, Job
from .report import Report
from .site import PAIR_PEER, PAIR_SUITE, SUITE, Rail, Site, describe, device_list, each_and_all


def within_each_host(site: Site, report: Report) -> None:
    """The whole suite, with both ends in one process, on each port in turn."""
    for end in site.ends:
        for port in end.ports:
            # It gets no BMI_SECRET_FILE, which would override the secrets that its cases try.
            variables = {"BMI_TEST_LISTEN": site.listen_address(end), "BMI_DEVICES": port.name}
            with report.check(f"conformance within {end.host.label}, on {port.name}") as check:
                with site.start(end, SUITE, [], variables) as suite:
                    check.detail = _await_suite(site, suite)


def between_hosts(site: Site, rails: list[Rail], report: Report) -> None:
    """The contexts under test open only the method under test, so none can fall back to tcp."""
    for group in each_and_all(rails):
        here = {"BMI_TEST_LISTEN": site.listen_address(site.here), "BMI_SECRET_FILE": site.here.secret_file,
                "BMI_DEVICES": device_list(rail.here for rail in group)}
        there = {"BMI_TEST_LISTEN": site.listen_address(site.there), "BMI_SECRET_FILE": site.there.secret_file,
                 "BMI_DEVICES": device_list(rail.there for rail in group), "BMI_TEST_PEER": site.there.tcp_listen}
        with report.check(f"conformance between the hosts, {describe(group)}") as check:
            with site.start(site.there, PAIR_PEER, [], there) as peer:
                with site.start(site.here, PAIR_SUITE, [], {**here, "BMI_TEST_PEER": peer.ready()[0]}) as suite:
                    check.detail = _await_suite(site, suite)


def _await_suite(site: Site, suite: Job) -> str:
    passed = re.search(r"All tests passed \(\d+ assertions? in (\d+) test", suite.succeed(site.limit_s).out)
    if not passed:
        raise Failure("the suite ran no case")
    return f"{passed[1]} cases"
