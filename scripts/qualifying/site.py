"""The two hosts under test, and how libbmi's programs are started on them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .host import Failure, Host, Job

BMI_INFO = "bin/bmi-info"
BMI_PERF = "bin/bmi-perf"
SUITE = "tests/bin/bmi-conformance"
PAIR_SUITE = "tests/bin/bmi-conformance-pair"
PAIR_PEER = "tests/bin/bmi-conformance-peer"
PROGRAMS = BMI_INFO, BMI_PERF, SUITE, PAIR_SUITE, PAIR_PEER


@dataclass(frozen=True)
class Port:
    name: str  # As bmi-info and BMI_DEVICES have it: "mlx5_0", or "mlx4_0:2" on an HCA with several.
    link_layer: str = ""
    addresses: tuple[str, ...] = ()  # With prefix lengths. A port need not have any.

    @property
    def hca(self) -> str:
        return self.name.partition(":")[0]

    @property
    def number(self) -> int:
        return int(self.name.partition(":")[2] or 1)


@dataclass(frozen=True)
class Rail:
    """A port on each host, which reach each other."""

    here: Port
    there: Port


def describe(rails: list[Rail]) -> str:
    return f"{rails[0].here.name} to {rails[0].there.name}" if len(rails) == 1 else f"all {len(rails)} rails"


def each_and_all(rails: list[Rail]) -> list[list[Rail]]:
    return [[rail] for rail in rails] + ([rails] if len(rails) > 1 else [])


def device_list(ports: Iterable[Port]) -> str:
    return ",".join(dict.fromkeys(port.name for port in ports))


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise Failure("a program did not print the JSON that it should") from None


@dataclass
class End:
    """One host's part in the run."""

    host: Host
    address: str  # The IP address by which the other host reaches it over tcp.
    devices: str  # The user's choice, as BMI_DEVICES takes it.
    secret_file: str
    hcas: set[str] = field(default_factory=set)  # All that it has.
    ports: list[Port] = field(default_factory=list)  # Those that libbmi chooses.

    @property
    def tcp_listen(self) -> str:
        return f"tcp://[{self.address}]:0" if ":" in self.address else f"tcp://{self.address}:0"


@dataclass(frozen=True)
class Site:
    here: End
    there: End
    build: Path
    method: str
    limit_s: float  # For each suite and each measurement.
    traffic_class: int | None
    service_level: int | None

    @property
    def ends(self) -> tuple[End, End]:
        return self.here, self.there

    def listen_address(self, end: End) -> str:
        """For the method under test. A port may have no IP address, so BMI_DEVICES picks it, and never this."""
        return "ib://*:0" if self.method == "ib" else end.tcp_listen

    def start(self, end: End, program: str, arguments: list[str], variables: dict[str, str]) -> Job:
        fabric = {"BMI_TRAFFIC_CLASS": self.traffic_class, "BMI_SERVICE_LEVEL": self.service_level}
        given = {name: str(value) for name, value in fabric.items() if value is not None}
        return end.host.start([str(self.build / program), *arguments], {**given, **variables})

    def start_tool(self, end: End, program: str, arguments: list[str], devices: str) -> Job:
        """bmi-info or bmi-perf, which meet over tcp and then move to the method under test."""
        methods = "ib,tcp" if self.method == "ib" else "tcp"
        return self.start(end, program, arguments,
                          {"BMI_SECRET_FILE": end.secret_file, "BMI_METHODS": methods, "BMI_DEVICES": devices})

    @contextlib.contextmanager
    def listener(self, ports: Iterable[Port]) -> Iterator[str]:
        """Runs bmi-perf on those ports of the other host, and gives its tcp address."""
        addresses = ",".join(dict.fromkeys([self.listen_address(self.there), self.there.tcp_listen]))
        with self.start_tool(self.there, BMI_PERF, ["--listen", addresses], device_list(ports)) as job:
            yield next(address for address in job.ready() if address.startswith("tcp://"))
