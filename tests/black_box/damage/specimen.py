"""A file system with a past, whose data folders can be put back as they were."""

import shutil
from random import Random

import trees
from harness import succeed
from random_trees import draw_bytes, draw_link, draw_time
from trees import Kind, Node

DIRECTORIES = {"a": 150, "b": 40, "b/deep": 10, "b/deep/er": 3, "c": 1, "empty": 0, "z": 60}  # With their files.
STRIPED_BYTES = 140_000


def _draw_file(random, size=None):
    if size is None:
        sizes = [0, random.randrange(1, 500), random.randrange(3000, 9000), STRIPED_BYTES]
        [size] = random.choices(sizes, weights=[1, 15, 2, 2])
    return Node(Kind.FILE, 0o644, draw_time(random), draw_bytes(random, size))


def _draw_tree(random):
    tree = {".": Node(Kind.DIRECTORY, 0o755, draw_time(random))}
    for directory, files in DIRECTORIES.items():
        tree[directory] = Node(Kind.DIRECTORY, 0o755, draw_time(random))
        for number in range(files):
            tree[f"{directory}/{directory[-1]}{number:03}.dat"] = _draw_file(random)
    tree["b/link"] = draw_link(random, "deep")
    tree["z/striped"] = _draw_file(random, STRIPED_BYTES)
    return tree


class Specimen:
    """`tree` is what it holds. Its servers are left stopped."""

    def __init__(self, folder, cluster):
        self.cluster = cluster
        self.saved = folder / "saved"
        self.tree = _draw_tree(Random(0))
        cluster.start()
        self._make_history(Random(1))
        for server in cluster.servers:
            server.stop()
            shutil.copytree(server.data, self.saved / server.name)
        self.namespace = (cluster.keeper.data / "namespace.mdb").read_bytes()
        self.objects = self.objects_now()

    def _replace(self, path, node):
        self.tree[path] = node
        trees.write({".": node}, "version")
        succeed("pfs-cp", "-p", "version", f"pfs:/{path}")
        succeed("rm", "version")

    def _make_history(self, random):
        trees.write(self.tree, "first")
        succeed("pfs-cp", "-a", "-T", "first", "pfs:/")
        first_objects = {path: path.read_bytes() for path in self.objects_now()}
        files = [path for path, node in self.tree.items() if node.kind == Kind.FILE]
        for path in random.sample(files, 20):
            self._replace(path, _draw_file(random))
        succeed("pfs", "rm", "/a/a01*")
        self.tree = {path: node for path, node in self.tree.items() if not path.startswith("a/a01")}
        succeed("pfs", "mv", "/z/z000.dat", "/c/")
        self.tree["c/z000.dat"] = self.tree.pop("z/z000.dat")
        # If damage makes LMDB fall back on the commit before the last, this file's objects look like orphans.
        self._replace("z/striped", _draw_file(random, STRIPED_BYTES))
        # These are true orphans, so that a reclaim has work to do.
        for path, data in first_objects.items():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(data)

    def objects_now(self):
        return [path for server in self.cluster.servers for path in server.objects()]

    def restore(self, but_for_objects=False):
        self.cluster.kill()
        for server in self.cluster.servers:
            aside = server.data.with_suffix(".objects")
            if but_for_objects:
                (server.data / "objects").rename(aside)
            shutil.rmtree(server.data)
            ignored = shutil.ignore_patterns("objects") if but_for_objects else None
            shutil.copytree(self.saved / server.name, server.data, ignore=ignored)
            if but_for_objects:
                aside.rename(server.data / "objects")
