"""Finds each host's ports, and which pairs of them work."""

from __future__ import annotations

import ipaddress
import re
from typing import Any

from . import perftest
from .host import Failure
from .report import HostFacts, PortPair, Report
from .site import BMI_INFO, End, Port, Rail, Site, parse_json

INFO_LIMIT_S = 300  # bmi-info gives each dead pair 5 s or so.


def survey(site: Site, end: End, report: Report) -> None:
    """Fills in `end.hcas` and `end.ports`."""
    facts = HostFacts(end.host.label, end.host.ask("system"))
    report.hosts.append(facts)
    with report.check(f"adapters of {end.host.label}") as check:
        with site.start(end, BMI_INFO, ["--version"], {}) as job:
            facts.system["libbmi"] = job.succeed(INFO_LIMIT_S).out.split()[-1]
        facts.system["perftest"] = perftest.version(end.host)
        with site.start_tool(end, BMI_INFO, ["--json"], end.devices) as job:
            methods = parse_json(job.wait(INFO_LIMIT_S).out)["methods"]
        facts.method = next(method for method in methods if method["method"] == site.method)
        if facts.method["error"]:
            raise Failure(f"{site.method} is not usable: {facts.method['error']}")
        for entry in facts.method["rails"]:
            addresses = tuple(word for word in entry.get("addresses", "").split() if "/" in word)
            port = Port(entry["device"], entry.get("link_layer", ""), addresses)
            entry.update(end.host.ask("hardware", port.hca))
            end.hcas.add(port.hca)
            if entry["chosen"] and (site.method == "ib" or _has_address(port, end.address)):
                end.ports.append(port)
        if not end.ports:
            raise Failure("no port can be used; the reasons are listed under the host")
        check.detail = ", ".join(port.name for port in end.ports)


def _has_address(port: Port, address: str) -> bool:
    return any(own.partition("/")[0] == address for own in port.addresses)


def find_rails(site: Site, report: Report) -> list[Rail]:
    """A listener's address does not say which port it is on, so each of the other host's ports gets its own."""
    working: list[Rail] = []
    for there in site.there.ports:
        with report.check(f"paths to {there.name} of {site.there.host.label}") as check:
            with site.listener([there]) as address:
                with site.start_tool(site.here, BMI_INFO, ["--json", "--peer", address], site.here.devices) as job:
                    trials = parse_json(job.wait(INFO_LIMIT_S).out).get("trials", [])
                    pairs = [read_pair(trial, there) for trial in trials
                             if trial["method"] == site.method and is_on_port(trial["remote"], there)]
                    report.pairs += pairs
                    reached_from = [here for here in site.here.ports
                                    if any(pair.here == here.name and pair.result == "ok" for pair in pairs)]
                    working += [Rail(here, there) for here in reached_from]
                    _require_no_failure(trials, pairs, address)
            if reached_from:
                check.detail = "from " + ", ".join(here.name for here in reached_from)
            else:
                check.result, check.detail = "skipped", f"no port leads there: {pairs[0].here}: {pairs[0].detail}"

    rails = choose_rails(working)
    with report.check("rails") as check:
        if not rails:
            raise Failure("no pair of ports works")
        require_silent_ports_work(report.pairs)
        _require_named_ports(site.here, [rail.here for rail in rails])
        _require_named_ports(site.there, [rail.there for rail in rails])
        check.detail = ", ".join(f"{rail.here.name} to {rail.there.name}" for rail in rails)
    return rails


def is_on_port(address: str, port: Port) -> bool:
    """A listener whose port has no IP address also answers on other ports' addresses, but only to be found."""
    host = address.partition("://")[2].rpartition(":")[0].strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return True
    return _has_address(port, host)


def read_pair(trial: dict[str, Any], there: Port) -> PortPair:
    detail = trial["error"] or f"round trip {trial['round_trip_us']:.1f} us"
    # A GID, unlike an IP address, does not say which fabric it is on. So libbmi tries it from every port, and
    # silence is what a healthy host with two fabrics gives.
    is_silent = trial["remote"].startswith("ib://gid_") and detail.startswith("no answer")
    result = "silent" if is_silent else trial["result"]
    return PortPair(trial["device"] or "-", there.name, trial["remote"], result, detail)


def require_silent_ports_work(pairs: list[PortPair]) -> None:
    """Separate fabrics explain a silent pair only if each of its ports works with some other."""
    working = [pair for pair in pairs if pair.result == "ok"]
    for pair in pairs:
        both_work = any(ok.here == pair.here for ok in working) and any(ok.there == pair.there for ok in working)
        if pair.result == "silent" and not both_work:
            raise Failure(f"{pair.there} does not answer {pair.here}, and one of them works with no other port")


def _require_no_failure(trials: list[dict[str, Any]], pairs: list[PortPair], address: str) -> None:
    if not any(trial["method"] == "tcp" and trial["result"] == "ok" for trial in trials):
        raise Failure(f"the listener cannot be reached at {address}; check the firewall, or give --address")
    if not pairs:
        raise Failure("the listener offers no address on that port")
    failed = [f"from {pair.here}: {pair.detail}" for pair in pairs if pair.result == "failed"]
    if failed:
        raise Failure(failed[0] + (f"; and {len(failed) - 1} more" if len(failed) > 1 else ""))


def _require_named_ports(end: End, used: list[Port]) -> None:
    """A port that is down or leads nowhere is normal, unless the user asked for it by name."""
    if end.devices.startswith("^"):
        return
    names = {name for port in used for name in (port.name, port.hca, f"{port.hca}:{port.number}")}
    for item in re.split(r"[,\s]+", end.devices.lstrip("=")):
        if item.partition(":")[0] in end.hcas and item not in names:
            raise Failure(f"{item} of {end.host.label} was asked for, and is part of no pair that works")


def choose_rails(working: list[Rail]) -> list[Rail]:
    """Few pairs that between them use every port which works. On one switch, every port reaches every other."""
    chosen: list[Rail] = []
    namesakes_first = sorted(working, key=lambda rail: rail.here.name != rail.there.name)
    for new_ports in 2, 1:
        for rail in namesakes_first:
            here_is_new = all(rail.here != other.here for other in chosen)
            there_is_new = all(rail.there != other.there for other in chosen)
            if here_is_new + there_is_new >= new_ports:
                chosen.append(rail)
    return sorted(chosen, key=working.index)
