"""Clients and rails come and go for $SOAK_SECONDS. No byte may be wrong, and the servers must not grow."""

import concurrent.futures
import os
import random
import signal
import time

from lab import DRIVER, RAILS, TCP, client, server, wait_until
from scene import COPY, IB_AND_TCP, MIB, Case, perf, replace_ruined_adapters

SECONDS = int(os.environ.get("SOAK_SECONDS", 16))
LAPS = max(1, SECONDS // 60)
TIMEOUT_S = 20
SLAB_BYTES = 12 * 528 * 1024  # The file server keeps as many slabs of buffers as it once needed at a time.
PERF = f"ib://{server.ip(0)}:4000,tcp://{server.ip(TCP)}:4001"


def copy_a_file(draw):
    size = draw.randrange(1 << draw.randrange(10, 24))
    client.sh(f"tail -c +{draw.randrange(1, MIB)} /dev/shm/noise | head -c {size} >/dev/shm/in && "
              f"{COPY} /dev/shm/in pfs:/file && {COPY} pfs:/file - | cmp - /dev/shm/in")


def pass_messages(draw):
    size, iterations = draw.choice([(100, 3000), (40_000, 100), (MIB, 9)])
    perf(f"--test bw --size {size} --iterations {iterations} --window 8 --seed {draw.randrange(1, 1000)} --verify "
         + draw.choice(["", "--reverse"]), address=PERF)
    if draw.random() < 0.3:
        doomed = client.start(f"bmi-perf {PERF} --test bw --size 256k --window 4 --iterations 1000000")
        time.sleep(draw.uniform(0.2, 1.5))
        doomed.stop(signal.SIGKILL)


def break_a_rail(draw):
    host = draw.choice([client, server])
    with draw.choice([host.unplugged, host.silenced, host.removed])(draw.choice(RAILS)):
        time.sleep(draw.uniform(0.1, 4))
    time.sleep(draw.uniform(0, 1))


def repeat(action, seed, until):
    draw, count = random.Random(seed), 0
    while time.monotonic() < until:
        action(draw)
        count += 1
    return count


def use_every_rail():
    """Every adapter is then open, and memory is being watched."""
    for rail in RAILS:
        only = f"BMI_METHODS=ib BMI_DEVICES={DRIVER}{rail}"
        perf("--test bw --size 256k --iterations 1", only, PERF)
        client.sh(f"export {only}; {COPY} /dev/shm/noise pfs:/ && {COPY} pfs:/noise - >/dev/null")


def held_at_rest(servers):
    wait_until("every link to close", lambda: not any(job.holds("qp") for job in servers))
    time.sleep(0.5)  # Two rounds of housekeeping.
    return [{"descriptors": job.descriptors(), "regions": [size for size in job.regions() if size != SLAB_BYTES]}
            for job in servers]


class Soak(Case):
    def test_servers_stay_flat_while_clients_and_rails_come_and_go(self):
        self.scene.enter_context(client.changed(f"head -c {10 * MIB} /dev/urandom >/dev/shm/noise", "rm /dev/shm/noise"))
        servers = [self.scene.file_server(IB_AND_TCP, 'methods = ["ib", "tcp"]'),
                   self.scene.perf_listener(f"ib://*:4000,tcp://{server.ip(TCP)}:4001", f"BMI_TIMEOUT={TIMEOUT_S}s")]
        use_every_rail()
        at_first = held_at_rest(servers)
        private_kib = [job.status_field("RssAnon") for job in servers]
        for lap in range(LAPS):
            until = time.monotonic() + SECONDS / LAPS
            with concurrent.futures.ThreadPoolExecutor(3) as pool:
                runs = [pool.submit(repeat, action, lap, until) for action in (copy_a_file, pass_messages, break_a_rail)]
            replace_ruined_adapters()
            use_every_rail()
            # A killed client's transfers keep their memory until the server gives it up for lost.
            all_given_up = time.monotonic() + 2 * TIMEOUT_S
            while (held := held_at_rest(servers)) != at_first and time.monotonic() < all_given_up:
                pass
            now_kib = [job.status_field("RssAnon") for job in servers]
            slabs = servers[0].regions().count(SLAB_BYTES)
            print("\n{} files, {} runs and {} faults;".format(*(run.result() for run in runs)), *held,
                  f"{slabs} slabs registered; private KiB {private_kib} -> {now_kib}", flush=True)
            self.assertEqual(held, at_first)
            self.assertLessEqual(slabs, 3 * len(RAILS))
            for before, now in zip(private_kib, now_kib):
                self.assertLessEqual(now, before + 16 * 1024)
