"""What one round copies, onto what, and with which options."""

import dataclasses
import enum

import random_trees
from trees import Kind, Node, join, parent_of

PATTERNS = ["*.o", "build", "/build", "/a", "cache/", "src/*.o", "src/b", "[ab]", ".h*", "* *", "/src/a"]


class Form(enum.Enum):
    """How the operands are written. The source is always "source", and the copy lies in a folder called "to"."""
    NEW = "source to/copy, which does not exist"
    INTO = "source to"
    ONTO = "-T source to/copy"
    CONTENTS = "source/. to/copy"
    SEVERAL = "source/NAME... to/copy"


@dataclasses.dataclass
class Scenario:
    is_from_pfs: bool
    is_to_pfs: bool
    options: list
    excluded: list
    form: Form
    names: list  # For Form.SEVERAL.
    source: dict
    before: dict  # The folder "to".

    def has(self, *options):
        return any(option in self.options for option in options)

    @property
    def is_recursive(self):
        return self.has("-r", "-a", "--sync")

    @property
    def preserves(self):
        return self.has("-p", "-a", "--sync")

    @property
    def follows_links(self):
        return self.has("-L") or not self.is_recursive

    @property
    def refuses_protected_files(self):
        return not self.is_to_pfs and not self.has("-f", "--sync")

    @property
    def copy_name(self):
        return "source" if self.form == Form.INTO else "copy"

    def operands(self, source, to):
        if self.form == Form.INTO:
            return [source, to]
        if self.form == Form.CONTENTS:
            return [f"{source}/.", f"{to}/copy"]
        if self.form == Form.SEVERAL:
            return [*(f"{source}/{name}" for name in self.names), f"{to}/copy"]
        is_onto = self.form == Form.ONTO and not self.has("--sync")
        is_onto = is_onto or (self.form == Form.NEW and self.has("--resume"))
        return ["-T"] * is_onto + [source, f"{to}/copy"]


def _draw_options(random):
    def some(chances):
        return [option for option, chance in chances.items() if random.random() < chance]

    if random.random() < 0.45:
        return ["--sync", *some({"--delete": 0.75, "--checksum": 0.3, "-L": 0.15, "-f": 0.1})]
    depth = random.choice([["-r"], ["-r"], ["-r"], ["-r", "-p"], ["-a"], ["-a"], ["-p"], []])
    return depth + some({"-u": 0.3, "-L": 0.2, "-f": 0.6, "--resume": 0.15})


def _make_plain(random, scenario, node):
    """Leaves out the two cases in which the right result is not cp's, and cannot be had from cp."""
    if scenario.is_to_pfs or scenario.has("--sync"):
        return node
    # pfs-cp needs a writable directory to replace a file, and cp does not.
    if node.kind == Kind.DIRECTORY:
        return node.but(mode=node.mode | 0o700)
    # A protected file that holds the right bytes is one that a continued run takes for its own work.
    if node.kind == Kind.FILE and scenario.refuses_protected_files and not node.mode & 0o200:
        return node.but(data=random_trees.draw_bytes(random, 5000))
    return node


def _draw_destination(random, scenario):
    before = {".": Node(Kind.DIRECTORY, 0o755, 0), "bystander": random_trees.draw_file(random)}
    if scenario.form == Form.NEW or (scenario.form == Form.INTO and random.random() < 0.3):
        return before
    # Where an excluded name keeps a directory from giving way to a file, rsync deletes the rest, and pfs-cp nothing.
    with_changed_kinds = random.random() < 0.5 and not (scenario.excluded and scenario.has("--delete"))
    relative = random_trees.draw_relative(random, scenario.source, with_changed_kinds)
    for path, node in relative.items():
        place = scenario.copy_name if path == "." else join(scenario.copy_name, path)
        before[place] = _make_plain(random, scenario, node)
    return before


def draw(random):
    options = _draw_options(random)
    scenario = Scenario(random.random() < 0.5, random.random() < 0.5, options, [], Form.SEVERAL, [], {}, {})
    if scenario.has("--sync"):
        scenario.form = random.choice([Form.NEW] + [Form.ONTO] * 5)
    elif scenario.is_recursive:
        scenario.form = random.choice(list(Form))
    if scenario.form != Form.SEVERAL and random.random() < 0.3:
        scenario.excluded = random.sample(PATTERNS, random.randint(1, 3))

    # rsync, which judges these rounds, has its own ideas of what to do after a link that it cannot follow.
    with_broken_links = not (scenario.has("-L") and (scenario.has("--sync") or scenario.excluded))
    scenario.source = random_trees.draw_tree(random, with_broken_links)
    if scenario.form == Form.SEVERAL:
        names = [path for path in scenario.source if path != "." and parent_of(path) == "."]
        scenario.names = random.sample(names, random.choice([1, len(names) - 1, len(names)]))
    scenario.before = _draw_destination(random, scenario)
    return scenario
