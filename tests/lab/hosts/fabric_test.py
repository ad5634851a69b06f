"""Ports with no IP address, crowded GID tables, and the class of what is sent."""

import json

from lab import DRIVER, RAILS, client, server, wait_until
from scene import IB, MIB, Case, LongCopy, Traffic, perf, rails_of

CLASS = 106  # DSCP 26, with ECN: the usual lossless queue.
# Prints the type of service of the first RoCE packets on an interface that go each way, ECN bits apart.
SNIFF = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
tap.bind((sys.argv[1], 0))
print("ready -", flush=True)
seen = {True: [], False: []}
while min(map(len, seen.values())) < 20:
    packet, (_, _, kind, *_) = tap.recvfrom(100)
    version = packet[0] >> 4
    udp = packet[20:] if version == 4 else packet[40:]
    is_reliable_roce = version in (4, 6) and udp[2:4] == (4791).to_bytes(2) and udp[8] < 0x20
    if is_reliable_roce:
        service = packet[1] if version == 4 else int.from_bytes(packet[:2]) >> 4 & 255
        seen[kind == socket.PACKET_OUTGOING].append(service >> 2)
print(sorted({*seen[True], *seen[False]}))
"""


class Fabric(Case):
    def setUp(self) -> None:
        if DRIVER != "rxe":
            self.skipTest("iWARP has no GID table, and no link without an IP address")
        super().setUp()

    def take_addresses(self, *rails: int, hosts=(client, server)) -> None:
        for host in hosts:
            for rail in rails:
                address = f"{host.ip(rail)}/24 dev eth{rail}"
                self.scene.enter_context(host.changed(f"ip address del {address}", f"ip address add {address}"))

    def test_ports_with_no_ip_address_carry_a_copy_that_survives_losing_one(self) -> None:
        self.take_addresses(1, 2)
        self.scene.file_server()
        self.scene.shape(60, 60, 60)
        copy = LongCopy(self.scene)
        copy.moves(RAILS)
        for host in client, server:
            self.assertEqual({line.split()[1] for line in host.sh("rdma resource show cm_id").splitlines()},
                             {"rxe0/1"})
        with client.unplugged(1):
            copy.moves([0, 2])
        copy.moves(RAILS)
        with client.silenced(2), client.unplugged(0):
            copy.moves([1])
        copy.finish()

    def test_a_group_keeps_its_clients_when_a_cable_is_pulled(self) -> None:
        self.take_addresses(1)
        settings = "BMI_DEVICES=rxe0,rxe1 BMI_LINKS_PER_RAIL=1"
        self.scene.serve(f"{settings} bmi-perf --listen 'ib://*:3335' --threads 2")
        self.scene.shape(60, 60)
        stream = "--size 1MiB --window 1 --iterations 1000000 --verify"
        jobs = [self.scene.start(client, f"{settings} bmi-perf {IB} --test {test} {stream}") for test in ("get", "put")]
        wait_until("a link on each rail for each client", lambda: all(job.holds("qp") == 2 for job in jobs))
        with client.unplugged(0):
            wait_until("the loss", lambda: all("rxe0 is down" in job.look().err for job in jobs))
            Traffic().await_bytes(1, 3 * MIB)
        wait_until("the rail to return", lambda: all("rxe0 is up" in job.look().err for job in jobs))
        Traffic().await_bytes(0, MIB)
        self.assertEqual([job.look().status for job in jobs], [None, None])

    def test_such_ports_are_chosen_tried_and_guarded_like_any_other(self) -> None:
        self.take_addresses(1)
        self.take_addresses(2, hosts=[client])
        self.scene.perf_listener()
        for rail in 1, 2:
            report = perf("--test bw --size 1MiB --iterations 2 --verify", f"BMI_DEVICES=rxe{rail}")
            self.assertEqual(rails_of(report), [f"rxe{rail}"])

        trials = json.loads(client.sh(f"bmi-info --json --peer {IB}"))["trials"]
        working = {trial["device"]: trial["remote"] for trial in trials if trial["result"] == "ok"}
        self.assertEqual(sorted(working), ["rxe0", "rxe1", "rxe2"])
        self.assertIn("rxe1", rails_of(perf("--test bw --size 1MiB --iterations 1", address=working["rxe1"])))
        outcome = client.run(f"BMI_SECRET_FILE=/etc/passwd bmi-perf {working['rxe1']}")
        self.assertEqual(outcome.status, 1)
        self.assertIn("different secrets", outcome.err)

    def test_addresses_that_came_and_went_hide_no_port(self) -> None:
        own = f"{client.ip(1)}/24 dev eth1"
        passing = [f"198.19.{number}.1/24 dev eth1" for number in range(20)]
        changes = [f"del {own}", *(f"add {one}" for one in passing), f"add {own}", *(f"del {one}" for one in passing)]
        client.ask("write", "/tmp/changes", "".join(f"address {change}\n" for change in changes))
        self.scene.enter_context(client.changed("ip -batch /tmp/changes",
                                                f"ip address del {own} && ip address add {own}"))
        self.assertIn("c633:6401", client.sh("cat /sys/class/infiniband/rxe1/ports/1/gids/2?"))
        address = f"ib://{server.ip(1)}:3335"
        self.scene.perf_listener(address)
        self.assertEqual(rails_of(perf("--test bw --size 1MiB --iterations 1", address=address)), ["rxe1"])

    def test_packets_carry_the_traffic_class_both_ways(self) -> None:
        self.take_addresses(1)
        self.scene.perf_listener()
        client.ask("write", "/tmp/sniff.py", SNIFF)
        for rail in 0, 1:
            sniffer = self.scene.start(client, f"python3 /tmp/sniff.py eth{rail}")
            sniffer.ready()
            perf("--test bw --size 64KiB --iterations 30", f"BMI_TRAFFIC_CLASS={CLASS} BMI_DEVICES=rxe{rail}")
            self.assertEqual(sniffer.succeed().out.splitlines()[1], str([CLASS >> 2]))
