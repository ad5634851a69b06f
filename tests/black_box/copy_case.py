"""What the tests of pfs-cp share."""

import json
import os
import pathlib
import re
import struct
import unittest

import trees
from differential.oracle import AS_USER
from harness import Cluster, run, scratch_folder, succeed

LONG_AGO_NS = 10**18 + 123456789
ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def write(path, data, mode=None, modified_ns=None):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    if mode is not None:
        path.chmod(mode)
    if modified_ns is not None:
        os.utime(path, ns=(modified_ns, modified_ns))


def read(path):
    return pathlib.Path(path).read_text()


def mode_of(path):
    return os.stat(path).st_mode & 0o7777


def draft_name(name, ending):
    """The hidden name that a file has on its way to `name`."""
    crc = 0xFFFFFFFF
    for byte in name.encode():
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return f".pfs-cp.{crc ^ 0xFFFFFFFF:08x}.{ending}"


def acl(owner, root, group, mask, other):
    """With an entry that names the user 0, the only one that a user namespace is sure to have."""
    entries = [(1, owner, -1), (2, root, 0), (4, group, -1), (16, mask, -1), (32, other, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def copy(*words, **how):
    """Permissions hold for it, as they do for a user."""
    return run(*AS_USER, "pfs-cp", *words, **how)


def copied(*words, **how):
    """Requires status 0, and returns the count of files."""
    return json.loads(succeed(*AS_USER, "pfs-cp", "--json", *words, **how))["files"]


def fetch(operand):
    """The tree there, on either side."""
    if not operand.startswith("pfs:"):
        return trees.read(operand)
    succeed("rm", "-rf", "fetched")
    succeed("pfs-cp", "-a", operand, "fetched")
    return trees.read("fetched")


class CopyCase(unittest.TestCase):
    """Runs in a scratch folder, with so many servers."""

    SERVERS = 1
    maxDiff = None

    def setUp(self):
        self.folder = self.enterContext(scratch_folder())
        self.cluster = self.enterContext(Cluster(self.folder, self.SERVERS))
        self.cluster.start()

    def assert_fails(self, outcome, *parts, status=1):
        self.assertEqual(outcome.returncode, status, outcome.stderr)
        for part in parts:
            self.assertIn(part, outcome.stderr)

    def assert_same_tree(self, expected, actual):
        self.assertEqual(trees.differences(fetch(expected), fetch(actual)), [])

    def go_on(self, outcome):
        """Runs the command that a failed copy has printed."""
        printed = re.search(r"^pfs-cp: to continue, run: (.*)$", outcome.stderr, re.MULTILINE)
        self.assertTrue(printed, outcome.stderr)
        succeed(*AS_USER, "bash", "-c", printed[1])
