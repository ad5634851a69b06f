"""Flips a bit of namespace.mdb or zeroes one of its pages, and then uses the file system.

No command may succeed with a file missing or wrong, nothing may remove data that a file needs, and a server that
cannot go on must say why. A seed fixes which part of which table is hit. The pages differ a little from run to run.
"""

import contextlib
import fnmatch
import os
import re
import shutil
import subprocess
import time
from random import Random

import seeds
import trees
from damage import injuries
from damage.lmdb_map import Map
from damage.specimen import STRIPED_BYTES, Specimen
from harness import PATIENCE_S, Cluster, scratch_folder, succeed
from random_trees import draw_bytes, draw_time
from seeds import require, require_none
from trees import Kind, Node

GLOB = "[az]/*[05].dat"


def without_directory_times(tree):
    return {path: node.but(modified_ns=0) if node.kind == Kind.DIRECTORY else node for path, node in tree.items()}


def differences(expected, actual):
    return trees.differences(without_directory_times(expected), without_directory_times(actual))


def without(tree, paths):
    return {path: node for path, node in tree.items() if path not in paths}


class Round:
    def __init__(self, specimen, image, random, log):
        self.specimen = specimen
        self.tree = specimen.tree
        self.keeper = specimen.cluster.keeper
        self.image = image
        self.random = random
        self.log = log
        self.failures = 0

    def play(self):
        """Returns what came of it."""
        if not self.start_damaged():
            return "the server refused to start"
        self.read()
        self.reclaim()
        if self.start_damaged():
            self.write()
        return "some commands failed" if self.failures else "all commands gave the right result"

    def start_damaged(self):
        self.specimen.restore()
        (self.keeper.data / "namespace.mdb").write_bytes(self.image)
        self.specimen.cluster.servers[1].start()
        return self.start_keeper()

    def start_keeper(self):
        is_ready = self.keeper.try_start()
        if not is_ready:
            self.judge_keepers_end()
        return is_ready

    def stop_keeper(self):
        if self.keeper.stop() != 0:
            self.judge_keepers_end()

    def judge_keepers_end(self):
        status, said = self.keeper.process.returncode, self.keeper.said()
        self.log.step(f"the keeper has ended with status {status}: {said.strip()[-500:]}")
        require(status > 0, "a server that cannot go on must exit with a failure")
        require(re.search(r"namespace.* damaged.*(restore|backup)", said), "it must say what is wrong, and what to do")

    def run(self, *words):
        """Returns the output if the command succeeds, or else None. A keeper that has ended gets another chance."""
        if self.keeper.process.poll() is not None and not self.start_keeper():
            self.failures += 1
            return None
        client = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                  text=True, errors="replace")
        out, err = self.wait_for(client)
        self.log.step(f"{' '.join(words)}: status {client.returncode}: {err.strip()[:300]}")
        if self.keeper.process.poll() is not None:
            self.judge_keepers_end()
        else:
            require(client.returncode in (0, 1), "that is neither success nor failure")
        self.failures += client.returncode != 0
        return out if client.returncode == 0 else None

    def wait_for(self, client):
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            has_keeper_ended = self.keeper.process.poll() is not None
            with contextlib.suppress(subprocess.TimeoutExpired):
                return client.communicate(timeout=0.05)
            if has_keeper_ended:
                client.kill()  # It would wait out its timeout.
        client.kill()
        client.communicate()
        raise AssertionError(f"{client.args} hangs")

    def fetch(self, expected, source="pfs:/", unsure=()):
        """Returns whether the copy has succeeded. Even if not, no file that it has made may be wrong."""
        os.mkdir("fetched", 0o755)
        is_whole = self.run("pfs-cp", "-a", source, "fetched") is not None
        fetched = without(trees.read("fetched"), unsure)
        shutil.rmtree("fetched")
        expected = without(expected, unsure)
        if not is_whole:
            fetched = {path: node for path, node in fetched.items() if node.kind != Kind.DIRECTORY}
            expected = {path: node for path, node in expected.items() if path in fetched}
        require_none("the copy is wrong", differences(expected, fetched))
        return is_whole

    def read(self):
        is_backed_up = self.fetch(self.tree)
        matches = fnmatch.filter(self.tree, GLOB)
        self.fetch({os.path.basename(path): self.tree[path] for path in [".", *matches]}, f"pfs:/{GLOB}")
        for words, paths in [(["-R", "/"], without(self.tree, ["."])), ([f"/{GLOB}"], matches)]:
            if (listing := self.run("pfs", "ls", *words)) is not None:
                wrong = set(listing.splitlines()) ^ {f"/{path}" for path in paths}
                require_none("the listing lacks or invents", sorted(wrong))

        trees.write(self.tree, "mirror")
        self.run("pfs-cp", "--sync", "--delete", "pfs:/", "mirror")
        require_none("--sync has spoilt a good copy", differences(self.tree, trees.read("mirror")))

        is_sound = self.run("pfs", "check") is not None
        require(is_backed_up or not is_sound, "the backup fails, and pfs check finds nothing wrong")

    def reclaim(self):
        self.run("pfs", "check", "--reclaim")
        self.stop_keeper()
        if self.specimen.objects_now() != self.specimen.objects:
            self.log.count("reclaims that removed objects")
            self.check_objects(spent=[])

    def check_objects(self, spent):
        """With the good namespace put back, every file can be read, but for those that the round has given up."""
        self.specimen.restore(but_for_objects=True)
        self.specimen.cluster.start()
        excludes = [word for path in spent for word in ("--exclude", f"/{path}")]
        self.log.step("with the good namespace put back:")
        succeed("pfs-cp", "-a", *excludes, "pfs:/", "recovered")
        require_none("data is lost", differences(without(self.tree, spent), trees.read("recovered")))
        shutil.rmtree("recovered")

    def write(self):
        tree = dict(self.tree)
        unsure = []  # A command that fails may have made its change.
        files = [path for path, node in tree.items() if node.kind == Kind.FILE]
        replaced, removed, moved = spent = self.random.sample(files, 3)

        def change(words, changes):
            if self.run(*words) is None:
                unsure.extend(changes)
                return
            tree.update(changes)

        for path, size in [("a/a100.new", 300), ("new", STRIPED_BYTES), (replaced, 5000), ("b/more", 60_000)]:
            node = Node(Kind.FILE, 0o644, draw_time(self.random), draw_bytes(self.random, size))
            trees.write({".": node}, f"new-{size}")
            change(["pfs-cp", "-p", "-T", f"new-{size}", f"pfs:/{path}"], {path: node})
        change(["pfs", "rm", "-f", f"/{removed}"], {removed: None})
        change(["pfs", "mv", f"/{moved}", "/empty/moved"], {moved: None, "empty/moved": tree[moved]})
        change(["pfs", "mkdir", "-p", "/b/deep/new"], {"b/deep/new": tree["b"]})

        # What was acknowledged must be found by a server that has only the disk to go by.
        self.stop_keeper()
        self.fetch({path: node for path, node in tree.items() if node}, unsure=unsure)
        self.stop_keeper()
        self.check_objects(spent)


def main():
    arguments = seeds.parse(__doc__, default_count=60)
    with scratch_folder() as folder, Cluster(folder, 2) as cluster:
        specimen = Specimen(folder, cluster)
        lmdb = Map(specimen.namespace)

        def play(image, random, log):
            os.mkdir(folder / "round")
            try:
                with contextlib.chdir(folder / "round"):
                    return Round(specimen, image, random, log).play()
            finally:
                shutil.rmtree(folder / "round")

        def play_round(seed, log):
            random = Random(seed)
            kind, where, image = injuries.draw(random, lmdb)
            log.step(f"{kind}: {where}")
            log.count(f"{kind}: {play(image, random, log)}")

        seeds.play(arguments, play_round)
        # Programs that always failed would pass all of the above.
        log = seeds.Log(arguments.verbose)
        undamaged = play(specimen.namespace, Random(0), log)
        require(undamaged.startswith("all") and log.counts, "\n".join(["with no damage:", *log.steps]))


if __name__ == "__main__":
    main()
