"""Mounts and copies at work for $SOAK_SECONDS, 1,200 by default, while servers are killed, wiped and repaired.

No call may fail and no byte may be wrong. The keeper is killed only in the first quarter. From half time on, it,
another server and both mounts must keep the memory and the descriptors that they have.
"""

import concurrent.futures
import filecmp
import os
import pathlib
import shutil
import tempfile
import threading
import time
import unittest
from random import Random

from harness import succeed, wait_until
from mount_case import MIB, Child, Mount, opened
from redundant_case import RedundantCase, state_of, status

SECONDS = int(os.environ.get("SOAK_SECONDS", 1200))
LAPS = 8
NOISE = Random(0).randbytes(80 * MIB)
SPARE_KIB = 32 * 1024  # A pool of buffers may yet grow to the most that it ever needs at once.
SPARE_DESCRIPTORS = 8  # A server's upkeep connects to another only when it first needs to.


def noise(draw, most):
    size = draw.randrange(most)
    start = draw.randrange(len(NOISE) - size)
    return NOISE[start:start + size]


def held_by(process):
    text = pathlib.Path(f"/proc/{process.pid}/status").read_text()
    return int(text.split("RssAnon:")[1].split()[0]), len(os.listdir(f"/proc/{process.pid}/fd"))


class Soak(RedundantCase):
    def setUp(self):
        super().setUp()
        # Two of the servers get a real disk, and so direct I/O if its file system has that.
        for name in "s1", "s2":
            os.mkdir(name)
            succeed("mount", "--bind", self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")), name)
            self.addCleanup(succeed, "umount", "--lazy", self.folder / name)
        self.start(4, copies=2, repair_delay="2s")
        self.mounts = [self.enterContext(Mount(self.folder, name)) for name in "ab"]
        self.models = {f"f{number}": bytearray() for number in range(6)}

    def edit_a_file(self, draw):
        name = draw.choice(list(self.models))
        model, (writer, reader) = self.models[name], draw.sample(self.mounts, 2)
        edits = [(draw.randrange(8 * MIB), noise(draw, 2 << draw.randrange(20)) if draw.random() > 0.05 else None)
                 for _ in range(draw.randrange(1, 20))]
        for offset, data in edits:
            if data is None:
                model[:] = model[:offset].ljust(offset, b"\0")
            elif data:
                model[:] = model.ljust(offset, b"\0")
                model[offset:offset + len(data)] = data

        def edit_and_compare():
            with opened(writer / name) as file:
                for offset, data in edits:
                    if data is None:
                        os.ftruncate(file, offset)
                    else:
                        self.assertEqual(os.pwrite(file, data, offset), len(data))
            return (reader / name).read_bytes() == model

        # A keeper that this process started would inherit the file, and to close it would wait for a keeper.
        self.assertTrue(Child(edit_and_compare).result(), name)

    def copy_a_tree(self, draw):
        for top in "tree", "back":
            shutil.rmtree(top, ignore_errors=True)
        os.mkdir("tree")
        names = [str(number) for number in draw.sample(range(60), 30)]
        for name in names:
            pathlib.Path("tree", name).write_bytes(noise(draw, 70 * MIB if name == names[0] else 100_000))
        for paths in ("tree", "pfs:/tree"), ("pfs:/tree", "back"):
            succeed("pfs-cp", "--sync", "--delete", "--threads", draw.choice("14"), *paths)
        self.assertEqual(sorted(os.listdir("back")), sorted(names))
        filecmp.clear_cache()
        self.assertEqual(filecmp.cmpfiles("tree", "back", names, shallow=False), (names, [], []))

    def break_a_server(self, draw):
        server = draw.choice(self.victims)
        server.kill()
        time.sleep(draw.uniform(0, 4))
        is_wiped = server is not self.cluster.keeper and draw.random() < 0.4
        for path in list(server.data.iterdir()) if is_wiped else []:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        server.start(*["--replace"] * is_wiped)
        wait_until("every server to be up", lambda: all(state_of(each) == "up" for each in self.servers))
        succeed("pfs", "repair")
        time.sleep(draw.uniform(0, 2))

    def run_lap(self, lap):
        until, has_failed = time.monotonic() + SECONDS / LAPS, threading.Event()

        def repeat(action):
            draw, count = Random(f"{lap} {action.__name__}"), 0
            while time.monotonic() < until and not has_failed.is_set():
                try:
                    action(draw)
                except Exception:
                    has_failed.set()
                    print(*(mount.said()[-3000:] for mount in self.mounts), sep="\n", flush=True)
                    raise
                count += 1
            return count

        with concurrent.futures.ThreadPoolExecutor() as pool:
            return list(pool.map(repeat, [self.edit_a_file, self.copy_a_tree, self.break_a_server]))

    def test_no_byte_is_wrong_and_nothing_grows(self):
        history = []
        for lap in range(LAPS):
            self.victims = self.servers if lap < LAPS // 4 else self.servers[2:]
            counts = self.run_lap(lap)
            wait_until("the garbage to go", lambda: status()["garbage_objects"] == 0)
            history.append([held_by(each.process) for each in self.servers[:2] + self.mounts])
            print("{} edits, {} trees, {} kills;".format(*counts), "KiB and descriptors:", *history[-1], flush=True)
        for name, model in self.models.items():
            self.assertTrue((self.mounts[0] / name).read_bytes() == model, name)
        self.assert_healthy()
        for figures in zip(*history):
            kib, descriptors = zip(*figures[LAPS // 4:LAPS // 2 + 1])
            self.assertLessEqual(figures[-1][0], max(kib) + SPARE_KIB)
            self.assertLessEqual(figures[-1][1], max(descriptors) + SPARE_DESCRIPTORS)


if __name__ == "__main__":
    unittest.main()
