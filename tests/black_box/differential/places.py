"""Folders that are local or in the file system."""

import shutil

import trees
from harness import succeed
from seeds import require_none


class Place:
    def __init__(self, name, is_in_pfs):
        self.name = name
        self.is_in_pfs = is_in_pfs
        self.operand = f"pfs:/round/{name}" if is_in_pfs else name

    def fill(self, tree):
        """Leaves the tree in the local folder of this name too."""
        trees.write(tree, self.name)
        if self.is_in_pfs:
            succeed("pfs-cp", "-a", self.name, self.operand)
            require_none("a copy in and out has changed the tree", trees.differences(tree, self.read()))

    def read(self):
        if not self.is_in_pfs:
            return trees.read(self.name)
        succeed("pfs-cp", "-a", self.operand, "fetched")
        tree = trees.read("fetched")
        shutil.rmtree("fetched")
        return tree
