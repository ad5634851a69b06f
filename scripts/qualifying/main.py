"""The command line, and the order of the steps."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import re
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import conformance, ports, speed
from .host import Failure, Fatal, Host
from .report import Report, as_json, as_text
from .site import PROGRAMS, End, Site

SOURCE = Path(__file__).resolve().parents[2]
STEPS = "within", "between", "speed"
DEFAULT_RSH = "ssh -T -o BatchMode=yes -o ConnectTimeout=20"
CONNECT_LIMIT_S = 120
ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def host_name(text: str) -> str:
    """A remote shell could take anything else for an option, or pass it to a shell."""
    if not re.fullmatch(r"(\w[\w.-]*@)?[\w:][\w.:-]*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name or an IP address")
    return text


def command_line(text: str) -> list[str]:
    words = shlex.split(text)
    if not words:
        raise argparse.ArgumentTypeError("it is empty")
    return words


def number_in(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="qualify", description="Checks libbmi on the adapters of this host and another, and measures it beside "
        "perftest. Both hosts need this tree, built, at the same path.",
        epilog="It exits 0 if all that should work did, 1 if not, and 2 for a wrong call.")
    add = parser.add_argument
    add("host", metavar="HOST", type=host_name, help="the other host")
    add("--build", metavar="FOLDER", type=Path, default=SOURCE / "build", help="the build tree; by default, build/")
    add("--rsh", metavar="COMMAND", type=command_line, default=DEFAULT_RSH,
        help="`COMMAND HOST sh` runs a shell there; by default, %(default)s")
    add("--address", type=host_name, help="the other host's name or IP address for tcp, if HOST is not one")
    add("--python", metavar="PROGRAM", default="python3", help="Python on the other host; by default, %(default)s")
    add("--devices", metavar="LIST", default="", help="the ports to try, as in BMI_DEVICES; by default, all")
    add("--peer-devices", metavar="LIST", help="the other host's, if they differ")
    add("--traffic-class", metavar="N", type=number_in(0, 255), help="on RoCE and iWARP, for libbmi and perftest")
    add("--service-level", metavar="N", type=number_in(0, 15), help="on InfiniBand, for both")
    add("--skip", action="append", choices=STEPS, default=[],
        help="leave out conformance within each host, conformance between them, or the measurements; may be repeated")
    add("--rounds", metavar="N", type=number_in(1, 100), default=3, help="of each measurement; by default, %(default)s")
    add("--limit", metavar="SECONDS", type=number_in(1, 86_400), default=600,
        help="for each suite and each measurement; by default, %(default)s")
    add("--method", choices=("ib", "tcp"), default="ib", help="tcp tries the command itself on hosts with no adapter")
    add("--json", action="store_true", help="print the report as one JSON object")
    return parser.parse_args()


def source_version() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["git", "-C", str(SOURCE), "describe", "--always", "--dirty"], capture_output=True,
                              text=True, check=True, timeout=30).stdout.strip()
    return "not a git checkout"


def find_addresses(name: str) -> tuple[str, str]:
    """This host's IP address towards `name`, and that host's. IPv4 comes first, since perftest knows no other."""
    try:
        found = socket.getaddrinfo(name, 9, type=socket.SOCK_DGRAM)
        family, _, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(target)  # This only looks up the route, and sends nothing.
            return probe.getsockname()[0], str(target[0])
    except (OSError, UnicodeError) as error:
        raise Fatal(f"cannot find {name}: {error}; if only the remote shell knows that name, give --address") from None


def open_site(options: argparse.Namespace, hosts: contextlib.ExitStack) -> Site:
    name = options.host.rpartition("@")[2]
    here_address, there_address = find_addresses(options.address or name)
    build = options.build.absolute()
    secret = secrets.token_hex(32)

    def open_end(host: Host, address: str, devices: str) -> End:
        hosts.enter_context(host).connect(CONNECT_LIMIT_S)
        missing = host.ask("missing", [str(build / program) for program in PROGRAMS])
        if missing:
            raise Fatal(f"{host.label} lacks {missing[0]}; build the target qualify-programs, at the same path on "
                        "both hosts, or give --build")
        # The secret travels on the remote shell's stdin, and so shows in no command line or environment.
        return End(host, address, devices, host.ask("keep_secret", secret))

    peer_devices = options.devices if options.peer_devices is None else options.peer_devices
    here = open_end(Host(socket.gethostname(), ["sh"], sys.executable), here_address, options.devices)
    there = open_end(Host(name, [*options.rsh, options.host, "sh"], options.python), there_address, peer_devices)
    return Site(here, there, build, options.method, options.limit, options.traffic_class, options.service_level)


def run_steps(site: Site, options: argparse.Namespace, report: Report) -> None:
    for end in site.ends:
        ports.survey(site, end, report)
    rails = ports.find_rails(site, report) if site.here.ports and site.there.ports else []
    steps = {"within": lambda: conformance.within_each_host(site, report),
             "between": lambda: conformance.between_hosts(site, rails, report),
             "speed": lambda: speed.compare(site, rails, options.rounds, report)}
    for step in STEPS:
        if step in options.skip:
            report.skip(step, "--skip leaves it out")
        elif step != "within" and not rails:
            report.skip(step, "no pair of ports works")
        else:
            steps[step]()


def ignore_signals() -> None:
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def interrupt(number: int, _frame: object) -> None:
    ignore_signals()  # A second Ctrl-C must not cut the cleaning up short.
    raise Interrupted(number)


def main() -> int:
    options = parse_arguments()
    started = time.monotonic()
    now = datetime.datetime.now(datetime.timezone.utc)
    report = Report(shlex.join(sys.argv), f"{now:%Y-%m-%d %H:%M} UTC", source_version())
    status = 1
    with contextlib.ExitStack() as hosts:
        try:
            for number in ENDING_SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    signal.signal(number, interrupt)
            run_steps(open_site(options, hosts), options, report)
        except (Fatal, Failure) as error:
            report.stopped = str(error)
        except Interrupted as interruption:
            report.stopped = f"interrupted by {signal.Signals(interruption.number).name}"
            status = 128 + interruption.number
        ignore_signals()
    report.seconds = round(time.monotonic() - started)
    print(as_json(report) if options.json else as_text(report))
    return 0 if report.passed else status
