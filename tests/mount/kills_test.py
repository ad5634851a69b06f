"""Rounds of SIGKILL on a server or a mount under load. Nothing that fsync or close has confirmed may be lost.

A seed fixes the work and the victim, but not the very moment of its death.
"""

import argparse
import fcntl
import itertools
import os
import random
import shutil
import time

from harness import succeed
from mount_case import Child, Mount, errno_of, opened, running_cluster

SIZES = [10, 4096, 60_000, 200_000, 1_500_000]


def record(seed, number):
    chosen = random.Random(f"{seed} {number}")
    return number.to_bytes(4) + chosen.randbytes(chosen.choice(SIZES))


class Files:
    """Each record in a file of its own, which is closed and then renamed."""

    def write(self, top, records):
        for number, data in records:
            (top / "draft").write_bytes(data)
            (top / "draft").rename(top / str(number))
            yield

    def check(self, top, records):
        return all((top / str(number)).read_bytes() == data for number, data in records)


class Log:
    """The records one after another, with an fsync for each."""

    def __init__(self, flags):
        self.flags = flags

    def write(self, top, records):
        with opened(top / "log", os.O_WRONLY | os.O_CREAT | self.flags) as file:
            for _, data in records:
                while data:
                    data = data[os.write(file, data):]
                os.fsync(file)
                yield

    def check(self, top, records):
        return not records or (top / "log").read_bytes().startswith(b"".join(data for _, data in records))


def work(way, top, seed, stop):
    """Returns how many records were confirmed, and the error that ended it."""
    confirmed = 0
    try:
        for _ in way.write(top, ((number, record(seed, number)) for number in itertools.count())):
            confirmed += 1
            if stop.exists():
                break
            time.sleep(0.005)
    except OSError as error:
        return confirmed, error
    return confirmed, None


def run_round(seed, cluster, mounts):
    chosen, stop = random.Random(seed), cluster.folder / f"stop{seed}"
    jobs = [(way, mount, f"{seed}/{mount.path.name}{index}") for mount in mounts
            for index, way in enumerate([Files(), Log(0), Log(os.O_APPEND)])]
    for _, mount, name in jobs:
        os.makedirs(mount / name)
    victim = chosen.choice([*cluster.servers, *mounts])
    holder = victim if victim in mounts else mounts[0]
    other = mounts[1 - mounts.index(holder)]
    lock = os.open(holder / f"{seed}/lock", os.O_RDWR | os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_EX)
    children = [Child(work, way, mount / name, seed, stop) for way, mount, name in jobs]
    time.sleep(chosen.uniform(0.05, 0.4))
    victim.kill()
    if victim not in mounts:
        victim.start()
        time.sleep(chosen.uniform(0, 0.2))
    stop.touch()
    outcomes = [child.result() for child in children]
    if victim in mounts:
        victim.start()
    with opened(other / f"{seed}/lock") as rival:
        if victim in mounts:
            fcntl.flock(rival, fcntl.LOCK_EX)
        else:
            assert errno_of(fcntl.flock, rival, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN", "a live lock was freed"
    errno_of(os.close, lock)
    for (way, mount, name), (confirmed, error) in zip(jobs, outcomes):
        assert error is None or mount is victim, f"{name} met {error}: {mount.said()}"
        records = [(number, record(seed, number)) for number in range(confirmed)]
        assert way.check(mounts[1 - mounts.index(mount)] / name, records), f"{name} has lost what was confirmed"
    shutil.rmtree(other / str(seed))
    return sum(confirmed for confirmed, _ in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=10)
    given = parser.parse_args()
    with running_cluster(3, "4s") as cluster, Mount(cluster.folder, "a") as a, Mount(cluster.folder, "b") as b:
        confirmed = 0
        for seed in range(given.first, given.first + given.rounds):
            print(f"round {seed}", flush=True)
            confirmed += run_round(seed, cluster, [a, b])
        assert confirmed > 0
        print(f"{confirmed} confirmed records were all there")
        succeed("pfs", "check")


if __name__ == "__main__":
    main()
