"""scripts/qualify over tcp on loopback, and its choices on hardware that the lab lacks: qualify_test.py BUILD."""

import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

SCRIPTS = Path(__file__).resolve().parents[3] / "scripts"
sys.path.insert(0, str(SCRIPTS))

from qualifying import perftest, ports, site, speed  # noqa: E402
from qualifying.host import Failure  # noqa: E402
from qualifying.report import PortPair  # noqa: E402
from qualifying.site import Port, Rail  # noqa: E402

BUILD = Path(sys.argv.pop(1)).resolve()
PATIENCE_S = 120  # No passing test waits it out.
PASSES = "echo 'All tests passed (1 assertion in 1 test case)'"
# As ssh does, it drops the host's name and hands the rest to a shell, and a login script prints first.
LIKE_SSH = """sh -c 'echo welcome; shift; exec sh -c "$*"' ssh"""


def wait_until(what: str, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


class Command(unittest.TestCase):
    """The tools are real. The suites, which have tests of their own, are scripts."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.scratch = self.folder / "tmp"
        self.scratch.mkdir()
        self.build = self.folder / "it's a $(build); tree"
        (self.build / "tests/bin").mkdir(parents=True)
        (self.build / "bin").symlink_to(BUILD / "bin")
        self.script(site.SUITE, PASSES)
        self.script(site.PAIR_SUITE, PASSES)
        self.script(site.PAIR_PEER, "echo ready tcp://127.0.0.1:1; exec sleep 600")

    def script(self, program: str, text: str) -> None:
        (self.build / program).write_text(f"#!/bin/sh\n{text}\n")
        (self.build / program).chmod(0o755)

    def start(self, *options: str, host: str = "127.0.0.1") -> subprocess.Popen[str]:
        process = self.enterContext(subprocess.Popen(
            [SCRIPTS / "qualify", "--method", "tcp", "--build", self.build, "--rsh", LIKE_SSH, *options, "--", host],
            env={**os.environ, "TMPDIR": str(self.scratch)}, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        self.addCleanup(process.kill)
        return process

    def finish(self, process: subprocess.Popen[str], status: int) -> str:
        out, err = process.communicate(timeout=PATIENCE_S)
        self.assertEqual(process.returncode, status, out + err)
        self.assertEqual(list(self.scratch.iterdir()), [])
        return out if status != 2 else err

    def hang_on_both_hosts(self) -> None:
        """Each program has a child that ignores SIGTERM, and holds a lock for as long as it lives."""
        for program in site.PAIR_PEER, site.PAIR_SUITE:
            lock = shlex.quote(str(self.folder / Path(program).name))
            self.script(program, f"(trap '' TERM; flock 9; touch {lock}.held; echo ready x; sleep 600) 9>{lock} & wait")

    def hangers_have_ended(self) -> bool:
        for held in self.folder.glob("*.held"):
            with held.with_suffix("").open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
        return True

    def test_a_good_run_passes_every_step(self) -> None:
        report = json.loads(self.finish(self.start("--json", "--rounds", "1"), 0))
        self.assertEqual([check["result"] for check in report["checks"]], 7 * ["ok"] + ["skipped", "ok"])
        self.assertEqual([len(row["libbmi"]) for row in report["speeds"]], [1, 1, 1])

    def test_a_failure_is_shown_with_its_output_and_the_rest_still_runs(self) -> None:
        self.script(site.SUITE, "echo byte 7 is wrong; exit 3")
        report = self.finish(self.start("--skip", "speed"), 1)
        for words in "exited with status 3", "byte 7 is wrong", "FAILED: 5 ok, 2 failed":
            self.assertIn(words, report)

    def test_the_secret_is_private_and_is_not_printed(self) -> None:
        copy = self.folder / "copy"
        self.script(site.PAIR_SUITE, f'cp -p "$BMI_SECRET_FILE" {shlex.quote(str(copy))}; env; exit 1')
        report = self.finish(self.start("--skip", "speed", "--json"), 1)
        self.assertEqual(copy.stat().st_mode & 0o777, 0o600)
        self.assertEqual(len(copy.read_text()), 64)
        self.assertNotIn(copy.read_text(), report)

    def test_a_program_past_the_limit_is_ended(self) -> None:
        self.hang_on_both_hosts()
        self.assertIn("did not finish within 1 s", self.finish(self.start("--skip", "speed", "--limit", "1"), 1))
        wait_until("the programs to end", self.hangers_have_ended)

    def test_nothing_outlives_an_interrupt_or_a_kill(self) -> None:
        for number in signal.SIGINT, signal.SIGKILL:
            self.setUp()
            self.hang_on_both_hosts()
            process = self.start()
            wait_until("the programs to start", lambda: len(list(self.folder.glob("*.held"))) == 2)
            process.send_signal(number)
            if number == signal.SIGINT:
                self.assertIn("STOPPED: interrupted by SIGINT", self.finish(process, 130))
            wait_until("the programs to end", lambda: self.hangers_have_ended() and not any(self.scratch.iterdir()))

    def test_a_host_that_cannot_be_reached_is_named_with_the_cause(self) -> None:
        report = self.finish(self.start("--rsh", "sh -c 'echo no route to host >&2; exit 255'"), 1)
        self.assertIn("cannot reach 127.0.0.1: the connection closed (no route to host)", report)
        self.assertIn("name a remote shell with --rsh", self.finish(self.start("--rsh", "/nonexistent"), 1))

    def test_a_missing_program_says_what_to_build(self) -> None:
        (self.build / site.PAIR_PEER).unlink()
        self.assertIn("build the target qualify-programs", self.finish(self.start(), 1))

    def test_names_never_reach_a_shell(self) -> None:
        for host in "-oOption", "a;b", "$(a)", "a b":
            self.assertIn("is not a host name", self.finish(self.start("--address", "127.0.0.1", host=host), 2))
        mark = self.folder / "mark"
        self.finish(self.start("--skip", "speed", "--devices", f"$(touch {mark});touch {mark}"), 0)
        self.assertFalse(mark.exists())


class Choices(unittest.TestCase):
    def test_on_one_switch_each_port_is_used_once(self) -> None:
        here = [Port(f"mlx5_{number}") for number in range(3)]
        there = [Port("mlx5_1"), Port("mlx5_2")]
        rails = ports.choose_rails([Rail(ours, theirs) for theirs in there for ours in here])
        self.assertEqual(rails, [Rail(here[0], there[0]), Rail(here[1], there[0]), Rail(here[2], there[1])])

    def test_an_address_of_another_port_makes_no_pair(self) -> None:
        port = Port("mlx5_1", addresses=("fd00::2/64",))
        addresses = "ib://gid_fe80--2.lid_17.qp_72:3335", "ib://[fd00::2]:3335", "ib://10.1.0.2:3335"
        self.assertEqual([ports.is_on_port(address, port) for address in addresses], [True, True, False])

    def test_separate_fabrics_pass_and_a_port_that_reaches_nothing_fails(self) -> None:
        def pair(here: str, there: str, error: str | None) -> PortPair:
            trial = {"device": here, "remote": "ib://gid_fe80--2.qp_72:3335", "round_trip_us": 1, "error": error,
                     "result": "failed" if error else "ok"}
            return ports.read_pair(trial, Port(there))

        pairs = [pair("a", "a", None), pair("a", "b", "no answer"), pair("b", "b", None)]
        self.assertEqual(pairs[1].result, "silent")
        self.assertEqual(pair("a", "b", "the bytes came back changed").result, "failed")
        ports.require_silent_ports_work(pairs)
        with self.assertRaisesRegex(Failure, "b does not answer a"):
            ports.require_silent_ports_work(pairs[:2])

    def test_on_infiniband_perftest_needs_no_address_and_no_gid(self) -> None:
        hosts = mock.Mock(**{"here.address": "10.0.0.1"})
        rail = Rail(Port("mlx4_0:2", "InfiniBand"), Port("mlx5_3", "InfiniBand"))
        self.assertEqual(perftest.port_options(hosts, rail),
                         (["-d", "mlx4_0", "-i", "2"], ["-d", "mlx5_3", "-i", "1", "10.0.0.1"]))

    def test_on_roce_perftest_gets_the_version_2_gids_of_the_shared_subnet(self) -> None:
        def table(*addresses: str) -> list[perftest.Gid]:
            entries = [(address, kind) for address in addresses for kind in ("IB/RoCE v1", "RoCE v2")]
            return [perftest.parse_gid(index, *entry) for index, entry in enumerate(entries)]

        rail = Rail(Port("mlx5_0", addresses=("10.1.0.1/24",)), Port("mlx5_0"))
        chosen = perftest.choose_gids(rail, table("fe80::1", "::ffff:10.1.0.1"),
                                      table("fe80::2", "::ffff:10.9.0.2", "::ffff:10.1.0.2"))
        self.assertEqual([gid.index for gid in chosen], [3, 5])

    def test_a_missing_perftest_is_named_with_its_host(self) -> None:
        end = mock.Mock(**{"host.label": "node2", "host.ask.return_value": ["ib_read_bw"]})
        why = perftest.why_unusable(mock.Mock(method="ib", ends=[end]))
        self.assertIn("ib_read_bw is not on the PATH of node2", str(why))

    def test_data_that_went_over_tcp_or_left_a_rail_idle_is_a_failure(self) -> None:
        ib = {"method": "ib", "device": "mlx5_0", "bytes": 10_000}
        speed.require_carriers([ib, {"method": "tcp", "device": "eth0", "bytes": 50}], "ib", {"mlx5_0"})
        with self.assertRaisesRegex(Failure, "tcp eth0 50%"):
            speed.require_carriers([ib, {"method": "tcp", "device": "eth0", "bytes": 10_000}], "ib", {"mlx5_0"})
        with self.assertRaisesRegex(Failure, "mlx5_1 carried nothing"):
            speed.require_carriers([ib], "ib", {"mlx5_0", "mlx5_1"})


if __name__ == "__main__":
    unittest.main()
