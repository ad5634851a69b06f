"""Files through pfs-cp and pfs-server, on rails that work."""

import json
import signal

from lab import DRIVER, RAILS, client, server, wait_until
from scene import COPY, MIB, NOBODY, Case, LongCopy, Traffic, configure, perf, rails_of, spied


class Copies(Case):
    def round_trip(self, source, settings="", before=""):
        """Returns the rails that the two copies report."""
        outcomes = [client.start(f"{settings} {COPY} --json {paths}", before).succeed()
                    for paths in (f"{source} pfs:/file", "pfs:/file /dev/shm/back")]
        client.sh(f"cmp {source} /dev/shm/back && rm /dev/shm/back")
        return [rails_of(json.loads(outcome.out)) for outcome in outcomes]

    def made_file(self, size):
        path = f"/dev/shm/made{size}"
        self.scene.enter_context(client.changed(f"yes $(seq 1001) | head -c {size} >{path}", f"rm {path}"))
        return path

    def test_only_the_adapter_that_the_configuration_names_carries_a_real_file(self):
        for rail in RAILS:
            self.scene.enter_context(client.changed(f"rdma dev set {DRIVER}{rail} name mthca{rail}",
                                                    f"rdma dev set mthca{rail} name {DRIVER}{rail}"))
        self.scene.file_server()
        real_file = client.sh("g++ -print-prog-name=cc1plus").strip()
        for rail in RAILS:
            configure(client, network=f'methods = ["ib"]\ndevices = "mthca{rail}"')
            traffic = Traffic()
            self.assertEqual(self.round_trip(real_file), [[f"mthca{rail}"]] * 2)
            carried = traffic()
            self.assertGreater(carried.pop(rail), 50e6)
            self.assertLess(max(carried), 50e3)

    def test_with_no_choice_the_one_adapter_that_reaches_the_server_is_found(self):
        third = f"ib://{server.ip(2)}:3335"
        self.scene.file_server(third, options=f"--listen {third}")
        self.assertEqual(self.round_trip(self.made_file(3 * MIB)), [[f"{DRIVER}2"]] * 2)

    def test_each_host_has_its_own_choice_in_one_file(self):
        self.scene.file_server(network=f'methods = ["ib"]\n[network.hosts."node*"]\ndevices = "^{DRIVER}2"\n'
                                       '[network.hosts.node1]\ndevices = "eth1,203.0.113.0/24"')
        self.assertEqual(self.round_trip(self.made_file(3 * MIB)), [[f"{DRIVER}1"]] * 2)

    def test_an_unknown_device_is_a_wrong_configuration_that_shows_the_known(self):
        configure(client, network='devices = "mlx5_0"')
        outcome = client.run(f"{COPY} /etc/passwd pfs:/")
        self.assertEqual(outcome.status, 2)
        self.assert_says(outcome.err, '"mlx5_0" selects no port', f"{DRIVER}2 (eth2, 203.0.113.1/24)")

    def test_the_server_reads_and_writes_and_more_bytes_need_no_more_registrations(self):
        spy, data = "LD_PRELOAD=$SPY", self.scene.data_folder()

        def copy(paths, size, verb, other_verb):
            serving = self.scene.file_server(settings=spy, data=data)
            ours = spied(client.start(f"{spy} {COPY} {paths}").succeed())
            theirs = spied(serving.stop())
            self.assertGreaterEqual(theirs[verb], size / MIB)
            self.assertEqual((theirs[other_verb], ours["reads"], ours["writes"]), (0, 0, 0))
            if DRIVER == "rxe":  # On iWARP a READ's target is open too.
                self.assertEqual(theirs["remote_regs"], len(RAILS))  # The byte that probes read.
            return ours["reg_calls"] + theirs["reg_calls"]

        sizes = 25_000_000, 250_000_000
        once, ten_times = (copy(f"{self.made_file(size)} pfs:/{size}", size, "reads", "writes") for size in sizes)
        self.assertLessEqual(ten_times, once)
        self.assertLessEqual(copy(f"pfs:/{sizes[0]} - >/dev/null", sizes[0], "writes", "reads"), once)

    def test_one_file_takes_several_threads_on_each_side(self):
        self.scene.file_server(threads=2)
        source = self.made_file(33 * MIB)
        for paths in f"{source} pfs:/file", "pfs:/file /dev/shm/back":
            report = json.loads(client.sh(f"{COPY} --json --threads 4 {paths}"))
            self.assertGreater(sum(rail["bytes"] for rail in report["rails"]), 33 * MIB)
        client.sh(f"cmp {source} /dev/shm/back && rm /dev/shm/back")

    def test_a_tree_comes_out_as_it_went_in(self):
        self.scene.file_server()
        listing = "find . -printf '%p %m %T@\\n' | sort"
        self.scene.callback(client.sh, "rm -rf /dev/shm/tree")
        client.sh(f"{COPY} -rp /usr/include/c++ pfs:/tree && {COPY} -rp pfs:/tree /dev/shm/tree")
        client.sh("diff -r --no-dereference /usr/include/c++ /dev/shm/tree")
        self.assertEqual(client.sh(f"cd /dev/shm/tree && {listing}"), client.sh(f"cd /usr/include/c++ && {listing}"))

    def test_clients_that_die_at_any_step_harm_neither_the_server_nor_another_copy(self):
        serving = self.scene.file_server()
        source = self.made_file(4 * MIB)
        self.round_trip(source)
        descriptors = serving.descriptors()
        copy = LongCopy(self.scene, rest_s=0.2)
        for requests in *range(1, 8), 12, 20:
            outcome = client.run(f"BMI_DEVICES={DRIVER}0 LD_PRELOAD=$SPY SPY_DIE_AFTER={requests} {COPY} {source} pfs:/x")
            self.assertEqual(outcome.status, -signal.SIGKILL)
        client.run(f"timeout 2 rping -c -a {server.ip(0)} -p 3335 -C 1")  # A program that speaks something else.
        copy.finish()
        wait_until("the server to free it all", lambda: (serving.holds("qp"), serving.descriptors()) == (0, descriptors))

    def open_to_nobody(self):
        for host in client, server:
            host.sh('chmod 666 /dev/infiniband/*; at=$BUILD; while [ $at != / ]; do chmod o+x $at; at=${at%/*}; at=${at:-/}; done')

    def test_an_ordinary_user_moves_64_mib_under_a_limit_of_8(self):
        self.open_to_nobody()
        limit = "ulimit -l 8192"
        self.scene.perf_listener("ib://*:4000", NOBODY, limit)
        for direction in "", "--reverse":
            report = perf(f"--test bw --size 64MiB --iterations 1 --verify {direction}", NOBODY, f"ib://{server.ip(0)}:4000", limit)
            self.assertEqual(report["bytes"], 64 * MIB)
        self.scene.file_server(settings=NOBODY, before=limit)
        self.round_trip(self.made_file(64 * MIB), NOBODY, limit)

    def test_under_a_limit_of_64_kib_it_works_and_under_less_it_names_the_limit_and_the_need(self):
        self.open_to_nobody()
        self.scene.file_server(settings=NOBODY, before="ulimit -l 64")
        source = self.made_file(2 * MIB)
        self.round_trip(source, NOBODY, "ulimit -l 64")
        outcome = client.run(f"BMI_TIMEOUT=1s {NOBODY} {COPY} {source} pfs:/", "ulimit -l 16")
        self.assertEqual(outcome.status, 1)
        self.assert_says(outcome.err, "cannot register 24 KiB", "(ulimit -l) is 16 KiB")
