"""What bmi-info, and the programs, say of this host and of a peer."""

import json

from lab import DRIVER, RAILS, TCP, client, server
from scene import IB, IB_AND_TCP, Case, perf, rails_of


def trials(outcome):
    """By local device and remote address."""
    return {(trial["device"], trial["remote"]): trial for trial in json.loads(outcome.out)["trials"]}


class Info(Case):
    def test_every_port_is_shown_with_its_facts_and_whether_it_is_chosen(self):
        ib, = json.loads(client.sh("BMI_METHODS=ib BMI_DEVICES=eth1,mlx5_0 bmi-info --json"))["methods"]
        self.assertEqual([(rail["device"], rail["chosen"]) for rail in ib["rails"]],
                         [(f"{DRIVER}{rail}", rail == 1) for rail in RAILS])
        self.assertEqual(ib["rails"][0]["reason"], "`devices` leaves it out")
        expected = {"state": "active", "addresses": "198.51.100.1/24", "numa_node": "unknown", "mtu": "4096",
                    "link_layer": "Ethernet (RoCE)" if DRIVER == "rxe" else "Ethernet (iWARP)",
                    "shared_receive_queue": "yes"}
        self.assertEqual({name: ib["rails"][1][name] for name in expected}, expected)
        self.assertEqual((ib["locked_memory_limit"], ib["registration_cache"], ib["unmatched_devices"]),
                         ("unlimited", "watches memory with userfaultfd", "mlx5_0"))

    def test_a_port_that_cannot_be_used_has_its_cause_and_its_remedy(self):
        address = f"{client.ip(2)}/24 dev eth2"
        with client.changed(f"ip address del {address}", f"ip address add {address}"):
            self.assertIn("rxe2: chosen: it is active; it has no IP address" if DRIVER == "rxe" else
                          "siw2: skipped: the port has no IP address; give eth2 one", client.sh("bmi-info"))
        self.assertIn("skipped: cannot make a protection domain", client.sh("LD_PRELOAD=$SPY SPY_FAIL=alloc_pd bmi-info"))

    def test_each_pair_of_ports_is_tried_and_each_failure_explained(self):
        self.scene.perf_listener()
        pairs = [(f"{DRIVER}{rail}", f"ib://{server.ip(rail)}:3335") for rail in RAILS]
        found = trials(client.start(f"bmi-info --json --peer {IB}").succeed())
        self.assertEqual(len(found), 9)
        self.assertEqual(sorted(pair for pair, trial in found.items() if trial["result"] == "ok"), pairs)
        self.assertIn("on another network", found[pairs[0][0], pairs[1][1]]["error"])

        with client.silenced(1), client.queued("eth2", "tbf rate 1gbit burst 700 limit 1m"):
            outcome = client.run(f"BMI_TIMEOUT=2s bmi-info --json --peer {IB}")
        self.assertEqual(outcome.status, 1)
        self.assertEqual([trials(outcome)[pair]["result"] for pair in pairs], ["ok", "failed", "failed"])
        self.assert_says(trials(outcome)[pairs[1]]["error"], "answer", "check")
        self.assert_says(trials(outcome)[pairs[2]]["error"], "64 KiB does not", "MTU")

    def test_a_port_where_nothing_listens_says_so(self):
        outcome = client.run(f"BMI_TIMEOUT=1s bmi-info --peer {IB}")
        self.assertEqual(outcome.status, 1)
        self.assertIn("nothing listens there", outcome.out)

    def test_listening_where_it_cannot_says_why(self):
        self.scene.perf_listener()
        self.assertIn("already in use", server.run(f"bmi-perf --listen {IB}").err)
        self.assertIn("no RDMA port has that address", server.run(f"bmi-perf --listen ib://{server.ip(TCP)}").err)

    def assert_only_tcp_works(self, cause):
        self.assertEqual(rails_of(perf("--test bw --size 1MiB --iterations 1", address=IB_AND_TCP)), ["eth3"])
        outcome = client.run(f"BMI_METHODS=ib bmi-perf {IB}")
        self.assertEqual(outcome.status, 1)
        self.assertIn(cause, outcome.err)

    def test_without_rdma_core_or_without_an_adapter_tcp_works_and_ib_says_which(self):
        self.scene.perf_listener(IB_AND_TCP)
        library = "/usr/lib/x86_64-linux-gnu/librdmacm.so.1"
        with client.changed(f"mv {library} /tmp/", f"mv /tmp/librdmacm.so.1 {library}"):
            self.assert_only_tcp_works("install rdma-core")
        with client.removed(0), client.removed(1), client.removed(2):
            self.assert_only_tcp_works("finds no RDMA device")
