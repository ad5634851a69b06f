"""Runs perftest's programs on given ports. The options and tables are those of perftest 4.5."""

from __future__ import annotations

import contextlib
import ipaddress
import itertools
import re
import time
from dataclasses import dataclass

from .host import START_LIMIT_S, Failure, Host, Job
from .site import End, Port, Rail, Site

PROGRAMS = ["ib_send_lat", "ib_read_bw", "ib_write_bw"]
LATENCY_COLUMN = 4  # t_typical: the median of half a round trip, in microseconds.
BANDWIDTH_COLUMN = 3  # "BW average", in MiB a second, though older versions head it "MB/sec".
IWARP_START_S = 5


@dataclass(frozen=True)
class Gid:
    index: int
    address: ipaddress.IPv4Address | ipaddress.IPv6Address
    kind: str  # "RoCE v2" or "IB/RoCE v1".


def version(host: Host) -> str:
    if host.ask("missing", PROGRAMS):
        return "not found"
    with host.start([PROGRAMS[0], "--version"]) as job:
        found = re.search(r"Version: (\S+)", job.wait(START_LIMIT_S).out)  # Its status is 1 even so.
    return found[1] if found else "unknown"


def why_unusable(site: Site) -> str | None:
    if site.method != "ib":
        return f"it does not measure {site.method}"
    for end in site.ends:
        missing = end.host.ask("missing", PROGRAMS)
        if missing:
            return f"{missing[0]} is not on the PATH of {end.host.label}; install perftest on both hosts to compare"
    return None


def latency_us(site: Site, rail: Rail, size: int, iterations: int) -> float:
    return _run(site, [rail], ["ib_send_lat", "-s", str(size), "-n", str(iterations)], LATENCY_COLUMN)[0]


def bandwidth_mb_per_s(site: Site, rails: list[Rail], program: str, size: int, depth: int) -> float:
    """The sum of one process on each rail. Each counts only the middle second of three, when all are running."""
    command = [program, "-s", str(size), "-t", str(depth), "-D", "3", "-f", "1"]
    return sum(_run(site, rails, command, BANDWIDTH_COLUMN)) * (1 << 20) / 1e6


def _run(site: Site, rails: list[Rail], command: list[str], column: int) -> list[float]:
    """perftest's client posts the requests. It runs on the other host, where libbmi's listener posts ours."""
    with contextlib.ExitStack() as jobs:
        servers = []
        client_commands = []
        for rail in rails:
            server_options, client_options = port_options(site, rail)
            port = site.here.host.ask("free_port", site.here.address)
            common = [*command, "-F", "-p", str(port), *_priority_options(site, rail)]
            servers.append(jobs.enter_context(site.here.host.start(common + server_options)))
            _await_server(site.here.host, servers[-1], port, _is_iwarp(rail))
            client_commands.append(common + client_options)
        clients = [jobs.enter_context(site.there.host.start(each)) for each in client_commands]
        figures = [read_figure(client.succeed(site.limit_s).out, column) for client in clients]
        for server in servers:
            server.look(2)  # Lets it close its queue pairs in order.
        return figures


def _is_iwarp(rail: Rail) -> bool:
    return "iWARP" in rail.here.link_layer


def _priority_options(site: Site, rail: Rail) -> list[str]:
    if rail.here.link_layer == "InfiniBand":
        return [] if site.service_level is None else [f"--sl={site.service_level}"]
    if site.traffic_class is None:
        return []
    return [f"--tos={site.traffic_class}" if _is_iwarp(rail) else f"--tclass={site.traffic_class}"]


def port_options(site: Site, rail: Rail) -> tuple[list[str], list[str]]:
    """For the server, which runs here, and for the client."""
    server = ["-d", rail.here.hca, "-i", str(rail.here.number)]
    client = ["-d", rail.there.hca, "-i", str(rail.there.number)]
    if _is_iwarp(rail):
        # iWARP connects only through rdma_cm, which picks the port by its address.
        addresses = [own.partition("/")[0] for own in rail.here.addresses if ":" not in own]
        if not addresses:
            raise Failure(f"perftest needs an IPv4 address on {rail.here.name}")
        return server + ["-R"], client + ["-R", addresses[0]]
    if "RoCE" in rail.here.link_layer:
        here, there = choose_gids(rail, _gids(site.here, rail.here), _gids(site.there, rail.there))
        server += ["-x", str(here.index)]
        client += ["-x", str(there.index)]
    return server, client + [site.here.address]


def _gids(end: End, port: Port) -> list[Gid]:
    return [parse_gid(*entry) for entry in end.host.ask("gids", port.hca, port.number)]


def parse_gid(index: int, value: str, kind: str) -> Gid:
    address = ipaddress.IPv6Address(value)
    return Gid(index, address.ipv4_mapped or address, kind)


def choose_gids(rail: Rail, here: list[Gid], there: list[Gid]) -> tuple[Gid, Gid]:
    """Two of one type and family. Index 0, perftest's default, is link-local RoCE v1, which crosses no router."""
    networks = [ipaddress.ip_interface(own).network for own in rail.here.addresses]

    def merit(pair: tuple[Gid, Gid]) -> tuple[bool, ...]:
        ours, theirs = pair
        is_routable = not ours.address.is_link_local and not theirs.address.is_link_local
        share_subnet = any(ours.address in network and theirs.address in network for network in networks)
        return is_routable, "v2" in ours.kind, share_subnet, ours.address.version == 4

    pairs = [(ours, theirs) for ours, theirs in itertools.product(here, there)
             if ours.kind == theirs.kind and ours.address.version == theirs.address.version]
    if not pairs:
        raise Failure(f"{rail.here.name} and {rail.there.name} have no GIDs of one type")
    return max(pairs, key=merit)


def _await_server(host: Host, server: Job, port: int, is_iwarp: bool) -> None:
    """The client tries only once. An iWARP adapter may listen without the kernel's tables showing it."""
    deadline = time.monotonic() + (IWARP_START_S if is_iwarp else START_LIMIT_S)
    while not host.ask("is_listening", port):
        if server.look(0.1).status is not None:
            raise Failure(f"perftest on {host.label} ended before it was ready")
        if time.monotonic() > deadline:
            if is_iwarp:
                return
            raise Failure(f"perftest on {host.label} was not ready within {START_LIMIT_S} s")


def read_figure(output: str, column: int) -> float:
    """From the row of numbers under the heading "#bytes". Warnings can come between the two."""
    for line in output.partition("#bytes")[2].splitlines():
        words = line.split()
        if len(words) > column and all(re.fullmatch(r"\d+(\.\d+)?", word) for word in words[:column + 1]):
            if float(words[column]) > 0:
                return float(words[column])
    raise Failure("perftest printed no result")
