"""Rails and hosts that are slow, odd, broken or gone."""

import signal
import time
import unittest

from lab import DRIVER, RAILS, TCP, client, server, wait_until
from scene import IB, IB_AND_TCP, MIB, Case, Traffic, lose_every_rail, perf, rails_of

BULK = "--test bw --size 1MiB --iterations 4 --verify"
FIRST = f"BMI_DEVICES={DRIVER}0"


class Faults(Case):
    def endless(self, settings="", address=IB, options=""):
        """A client that has begun to stream."""
        traffic = Traffic()
        job = self.scene.start(client, f"{settings} bmi-perf {address} --test bw --size 1MiB --window 4 --iterations 1000000 {options}")
        wait_until("the stream to begin", lambda: sum(traffic()) > 3 * MIB)
        return job

    def assert_the_later_ports_carry_all(self) -> None:
        address, later = f"{IB},ib://{server.ip(1)}", [f"{DRIVER}1", f"{DRIVER}2"]
        self.assertIn(rails_of(perf(BULK, address=address)), (later, later[:1], later[1:]))
        # A further rail is dialled only once data flows, so a short stream may end before it opens.
        traffic = Traffic()
        self.endless(address=address)
        for rail in 1, 2:
            traffic.await_bytes(rail, MIB)

    def test_one_copy_outlives_every_rail_and_uses_one_that_returns(self):
        _, log = lose_every_rail(self.scene)
        self.assert_says(log, *(f"{DRIVER}{rail} is down" for rail in RAILS), "from ib to tcp", f"{DRIVER}0 is up")

    @unittest.skipUnless(DRIVER == "rxe", "siw does not notice a cable")
    def test_a_port_whose_cable_is_pulled_with_packets_in_flight_carries_data_again(self):
        self.scene.perf_listener(settings="BMI_TIMEOUT=60s")
        self.scene.shape(20, 20, 20)
        job = self.endless("BMI_TIMEOUT=60s")
        with client.changed("ip link set cable0 down", "ip link set cable0 up"):
            wait_until("the loss", lambda: "rxe0 is down" in job.look().err)
            time.sleep(4)  # For the listener to give its end up too.
        traffic = Traffic()
        wait_until("the port to carry data", lambda: traffic()[0] > MIB)

    def test_a_link_that_only_introduced_the_peer_is_closed_at_once(self):
        self.scene.perf_listener()
        job = self.endless(f"BMI_DEVICES={DRIVER}1")
        self.assertEqual(job.resources(f"qp link {DRIVER}0/1"), [])

    @unittest.skipUnless(DRIVER == "rxe", "iWARP has no confirmation")
    def test_a_connection_whose_confirmation_is_lost_works_and_is_closed(self):
        listener = self.scene.perf_listener()
        self.scene.enter_context(client.queued("eth0", "handle 1: prio bands 2 priomap" + " 0" * 16))
        # The confirmation is management attribute 0x14, sent to queue pair 1.
        client.sh("tc qdisc add dev eth0 parent 1:2 netem loss 100% && tc filter add dev eth0 parent 1: protocol ip "
                  "u32 match u32 1 0xffffff at 32 match u16 0x14 0xffff at 64 flowid 1:2")
        for direction in "", "--reverse":
            perf(f"{BULK} {direction}", FIRST)
        self.assertRegex(client.sh("tc -s qdisc show dev eth0 parent 1:2"), "dropped [1-9]")
        wait_until("the listener to close its links", lambda: not listener.holds("qp"))
        self.assertEqual(listener.look().err, "")

    def test_slow_rails_each_carry_their_share_and_none_is_taken_for_dead(self):
        listener = self.scene.perf_listener()
        self.scene.shape(16, 8, 4)
        traffic = Traffic()
        outcome = client.start(f"bmi-perf {IB} --test bw --size 2MiB --iterations 6 --verify").succeed()
        fast, middle, slow, _ = traffic()
        self.assertTrue(fast > middle > slow > MIB, traffic())
        self.assertEqual(outcome.err + listener.look().err, "")

    def test_a_first_port_that_is_down_is_passed_over(self):
        self.scene.perf_listener()
        with client.unplugged(0):
            self.assert_the_later_ports_carry_all()
            self.assertIn(f"{DRIVER}0: skipped: the port is down", client.sh("bmi-info"))

    def test_a_first_port_that_is_up_and_reaches_nothing_is_passed_over(self):
        self.scene.perf_listener()
        with client.silenced(0):
            self.assert_the_later_ports_carry_all()

    def test_a_named_port_that_is_down_is_never_passed_over_in_silence(self):
        self.scene.perf_listener(f"ib://*:3335,tcp://{server.ip(TCP)}")
        with client.unplugged(0):
            outcome = client.start(f"{FIRST} bmi-perf {IB_AND_TCP} {BULK}").succeed()
        self.assert_says(outcome.err, f"not using {DRIVER}0", "falling back from ib to tcp")
        self.assertNotIn(DRIVER, outcome.out)

    def test_an_adapter_that_cannot_register_is_passed_over_unless_it_is_named(self):
        self.scene.perf_listener()
        broken = f"LD_PRELOAD=$SPY SPY_FAIL_REG={DRIVER}0"
        outcome = client.start(f"{broken} bmi-perf {IB},ib://{server.ip(1)} {BULK}").succeed()
        self.assert_says(outcome.err, f"not using {DRIVER}0: cannot register")
        self.assertNotIn(f"{DRIVER}0", outcome.out)
        outcome = client.run(f"{broken} {FIRST} bmi-perf {IB} {BULK}")
        self.assertEqual(outcome.status, 1)
        self.assert_says(outcome.err, f"KiB with {DRIVER}0", "EPERM", "(ulimit -l) is unlimited")

    def test_a_rail_that_connects_and_drops_data_gives_an_error_or_another_rail(self):
        self.scene.perf_listener()
        self.scene.enter_context(client.queued("eth0", "tbf rate 1gbit burst 700 limit 1m"))  # Larger packets never fit.
        outcome = client.run(f"BMI_TIMEOUT=2s {FIRST} bmi-perf {IB} {BULK}")
        self.assertEqual(outcome.status, 1)
        self.assert_says(outcome.err.splitlines()[-1], IB, f"{DRIVER}0")
        self.assertIn(f"{DRIVER}1", rails_of(perf(BULK, "BMI_TIMEOUT=4s")))

    def test_links_with_different_mtus_work(self):
        self.scene.perf_listener()
        for host in client, server:
            with host.changed("ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000"):
                for direction in "", "--reverse":
                    perf(f"{BULK} {direction}", FIRST)

    def test_a_server_that_vanishes_is_reported_and_reached_when_it_returns(self):
        listener = self.scene.perf_listener()
        stream = self.endless(f"BMI_TIMEOUT=2s {FIRST}")
        with server.silenced(0):
            listener.stop(signal.SIGKILL)
            outcome = stream.look(10)  # The timeout, and time for an emulated host to end a process.
            self.assertEqual(outcome.status, 1)
            self.assert_says(outcome.err.splitlines()[-1], f"lost {IB}")
            early = self.scene.start(client, f"{FIRST} bmi-perf {IB} {BULK}")
            self.scene.perf_listener()
        early.succeed()

    def test_a_listener_outlives_clients_that_are_killed_in_either_direction(self):
        listener = self.scene.perf_listener(settings="BMI_TIMEOUT=2s")
        for runs, direction in enumerate(("", "--reverse"), 1):
            self.endless(options=direction).stop(signal.SIGKILL)
            # Until then its traffic could be taken for the start of the next.
            wait_until("the run to end", lambda: listener.look().err.count("a run ended early") == runs)
        perf(BULK)

    def test_a_listener_follows_adapters_and_addresses_as_they_come_and_go(self):
        with server.removed(1):
            listener = self.scene.perf_listener()
            self.assertNotIn(server.ip(1), listener.addresses)
        perf(BULK, f"BMI_DEVICES={DRIVER}1", f"ib://{server.ip(1)}")
        stream = self.endless(f"BMI_DEVICES={DRIVER}2")
        address = f"{server.ip(2)}/24 dev eth2"
        with server.changed(f"ip address del {address}", f"ip address add {address}"):
            wait_until("the link to break", lambda: "is down" in listener.look().err)
        wait_until("the link to return", lambda: "is up" in stream.look().err)

    def test_a_tcp_client_and_clients_on_other_adapters_are_served_while_ib_is_busy(self):
        self.scene.perf_listener(f"ib://*:3335,tcp://{server.ip(TCP)}")
        stream = self.endless(FIRST)
        self.assertEqual(rails_of(perf(BULK, "BMI_METHODS=tcp", IB_AND_TCP)), ["eth3"])
        self.assertEqual(rails_of(perf(BULK, f"BMI_DEVICES={DRIVER}2")), [f"{DRIVER}2"])
        self.assertEqual(stream.look(), (None, "", ""))

    def test_names_and_ipv6_addresses_work(self):
        for host in client, server:
            address = f"fd00:1::{host.number}/64 dev eth1"
            self.scene.enter_context(host.changed(f"ip address add {address} nodad", f"ip address del {address}"))
        self.scene.enter_context(client.changed(f"printf '{server.ip(2)} four\\nfd00:1::2 six\\n' >>/etc/hosts", "true"))
        self.scene.perf_listener(f"ib://[fd00:1::2],ib://{server.ip(2)}")
        for name, rail in ("four", 2), ("six", 1), ("[fd00:1::2]", 1):
            self.assertEqual(rails_of(perf(BULK, f"BMI_DEVICES={DRIVER}{rail}", f"'ib://{name}'")), [f"{DRIVER}{rail}"])

    def test_an_idle_listener_sleeps_before_with_and_after_a_client(self):
        listener = self.scene.perf_listener(f"ib://*:3335,tcp://{server.ip(TCP)}")

        def assert_sleeps():
            # A loaded machine stretches times, but it adds no wake-ups. Housekeeping takes four a second.
            before, started = listener.status_field("voluntary_ctxt_switches"), time.monotonic()
            time.sleep(1)
            self.assertIn(listener.status_field("voluntary_ctxt_switches") - before, range(1, int(20 * (time.monotonic() - started))))

        assert_sleeps()
        stream = self.endless()
        stream.send(signal.SIGSTOP)
        time.sleep(0.5)
        assert_sleeps()
        stream.stop(signal.SIGKILL)
        wait_until("the links to close", lambda: listener.holds("qp") == 0)
        assert_sleeps()
