"""The right result of a scenario, from GNU cp and rsync. Each difference that docs/copying.md intends is made here."""

import contextlib
import dataclasses
import os
import stat
import time

import trees
from harness import run, succeed
from trees import Kind

# Makes permissions hold for root, as they do for a user.
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"]
DAY_NS = 86400 * 10**9
LONG_AGO_NS = -10000 * DAY_NS


@dataclasses.dataclass
class Expectation:
    status: int
    tree: dict


def _rsync(scenario):
    options = [option for option in scenario.options if option in ("--delete", "--checksum", "-L")]
    excludes = [f"--exclude={pattern}" for pattern in scenario.excluded]
    # By default, rsync compares whole seconds.
    return ["rsync", "--archive", "--modify-window=-1", *options, *excludes]


def _pairs(scenario, source):
    """The path and node of each old thing that a source goes onto, and that source's status."""
    for path, old in scenario.before.items():
        top, _, below = path.partition("/")
        operand = below.partition("/")[0] if scenario.is_recursive else below
        if top == scenario.copy_name and (not scenario.names or operand in scenario.names):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                yield path, old, os.stat(f"{source}/{below}", follow_symlinks=scenario.follows_links)


def _prepare_for_cp(scenario, source, to):
    for path, old, new in _pairs(scenario, source):
        is_file = stat.S_ISREG(new.st_mode)
        is_directory = stat.S_ISDIR(new.st_mode)
        if is_file and old.kind == Kind.LINK:
            # A link below DEST is replaced, where cp would write through it.
            os.unlink(f"{to}/{path}")
        elif is_directory and old.kind == Kind.DIRECTORY and scenario.preserves and scenario.is_recursive:
            # -p gives the source's mode, where cp leaves a directory's sticky bit if it can set an ACL.
            os.chmod(f"{to}/{path}", old.mode & 0o777)
        elif not is_directory and old.kind == Kind.DIRECTORY:
            # A directory in the way is an error, even under -u and if it is newer.
            os.utime(f"{to}/{path}", ns=(0, LONG_AGO_NS))
        elif not is_directory and old.modified_ns == new.st_mtime_ns and len(old.data) != new.st_size:
            # -u also copies when the times are equal and the sizes are not.
            os.utime(f"{to}/{path}", ns=(0, LONG_AGO_NS), follow_symlinks=False)


def _run_cp(scenario, source, to):
    if scenario.excluded:
        os.mkdir("pruned")
        succeed(*_rsync(scenario), f"{source}/", "pruned/source")
        source = "pruned/source"
    _prepare_for_cp(scenario, source, to)
    options = ["-R"] * scenario.is_recursive + ["-p"] * scenario.preserves
    options += [option for option in scenario.options if option in ("-u", "-L")]
    # Under -f a file keeps its mode, as it does when root's cp writes it in place.
    user = AS_USER if scenario.refuses_protected_files else []
    return run(*user, "cp", *options, *scenario.operands(source, to))


def _give_times_of_sources(scenario, source, tree):
    """Under -u, the copy of a remote file has that file's time, unless that is still to come."""
    now_ns = time.time_ns()
    for path, node in tree.items():
        if node.kind == Kind.FILE and abs(node.modified_ns - now_ns) < DAY_NS:
            original = os.stat(f"{source}/{path.partition('/')[2]}")
            tree[path] = node.but(modified_ns=min(node.modified_ns, original.st_mtime_ns))


def expect(scenario, source, log):
    """`source` is a local folder that holds the scenario's source."""
    trees.write(scenario.before, "expected")
    if scenario.has("--sync"):
        outcome = run(*_rsync(scenario), f"{source}/", "expected/copy")
    else:
        outcome = _run_cp(scenario, source, "expected")
    log.step(f"{list(outcome.args)}: status {outcome.returncode}\n{outcome.stderr}{outcome.stdout}".strip())
    tree = {path: node.but(has_filled_holes=False) for path, node in trees.read("expected").items()}
    for path, node in tree.items():
        if node.modified_ns == LONG_AGO_NS:  # It was made to look old, and cp could not replace it.
            tree[path] = node.but(modified_ns=scenario.before[path].modified_ns)
    if scenario.is_from_pfs and scenario.has("-u") and not scenario.preserves:
        _give_times_of_sources(scenario, source, tree)
    return Expectation(min(outcome.returncode, 1), tree)


def differences(scenario, expected, actual):
    """Leaves out the times that nobody has asked to keep."""
    kept = {node.modified_ns for node in scenario.source.values()} if scenario.preserves else set()
    now_ns = time.time_ns()

    def comparable(path, node):
        if node.kind == Kind.DIRECTORY:
            # That of any other tells whether a name was added, and pfs-cp adds one to replace a file.
            is_kept = path in expected and expected[path].modified_ns in kept and _is_copied(scenario, path)
            return node if is_kept else node.but(modified_ns=None)
        return node.but(modified_ns="now") if abs(node.modified_ns - now_ns) < DAY_NS else node

    return trees.differences(*({path: comparable(path, node) for path, node in tree.items()}
                               for tree in (expected, actual)))


def _is_copied(scenario, path):
    return path != scenario.copy_name or not scenario.names
