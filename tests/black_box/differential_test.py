"""pfs-cp beside GNU cp and rsync, on seeded trees, options, destinations and interruptions.

Each round makes one copy three times: with cp or rsync, with pfs-cp, and with a pfs-cp that is broken off and
continued. All three must end alike. A seed fixes everything but the very moment of an interruption.
"""

import os
import re
import shutil
import signal
from random import Random

import seeds
from differential import oracle, scenario as scenarios
from differential.interruptions import Interrupter
from differential.places import Place
from harness import Cluster, run, scratch_folder, succeed
from seeds import require, require_none
from trees import Kind, parent_of

SERVERS = 3


class Round:
    def __init__(self, seed, cluster, log):
        self.random = Random(seed)
        self.cluster = cluster
        self.log = log
        self.scenario = scenarios.draw(self.random)
        self.source = Place("source", self.scenario.is_from_pfs)
        self.source.fill(self.scenario.source)
        self.expected = oracle.expect(self.scenario, self.source.name, log)

    def play(self):
        sides = ["pfs" if is_pfs else "local" for is_pfs in (self.scenario.is_from_pfs, self.scenario.is_to_pfs)]
        self.log.count("rounds from {} to {}".format(*sides))
        self.log.count("rounds beside " + ("rsync" if self.scenario.has("--sync") else "cp"))
        if self.scenario.has("--delete"):
            self.log.count("rounds beside rsync, with --delete")
        self.copy_with_a_break(files=self.copy_unbroken())

    def destination(self, name):
        place = Place(name, self.scenario.is_to_pfs)
        place.fill(self.scenario.before)
        return place

    def command(self, to, *more):
        excludes = [word for pattern in self.scenario.excluded for word in ("--exclude", pattern)]
        operands = self.scenario.operands(self.source.operand, to.operand)
        return [*oracle.AS_USER, "pfs-cp", "-v", *more, *self.scenario.options, *excludes, *operands]

    def note(self, outcome):
        complaints = [line for line in outcome.stderr.splitlines() if not re.search(" -> |: link to ", line)]
        self.log.step("\n  ".join([f"{list(outcome.args)}: status {outcome.returncode}", *complaints]))
        return outcome

    def judge(self, what, outcome, to):
        require_none(f"{what} gives another tree", oracle.differences(self.scenario, self.expected.tree, to.read()))
        require(outcome.returncode == self.expected.status, f"{what} should have status {self.expected.status}")

    def copy_unbroken(self):
        """Returns how many files it has named."""
        to = self.destination("unbroken")
        outcome = self.note(run(*self.command(to)))
        self.judge("an unbroken run", outcome, to)
        if self.scenario.has("--sync") and outcome.returncode == 0:
            again = self.note(run(*self.command(to, "--json")))
            require('"files":0,' in again.stdout, f"a second --sync has copied files: {again.stdout}")
            self.judge("a second --sync", again, to)
        return outcome.stderr.count(" -> ")

    def copy_with_a_break(self, files):
        to = self.destination("broken")
        way, interrupt = Interrupter(self.random, self.scenario, self.cluster, files).draw()
        self.log.step(f"with {way}:")
        outcome = self.note(interrupt(self.command(to)))
        if outcome.returncode == 0:
            self.log.count(f"runs that ended well in spite of {way}")
            self.judge("a run that reports success", outcome, to)
            return
        require(outcome.returncode in (1, -getattr(signal, way, 0)), "that is no status for a run that is broken off")
        halfway = to.read()
        self.check_whole_files(halfway)
        if way == "an unreadable source" and self.expected.status == 0:
            self.check_nothing_deleted(halfway)
        self.log.count(f"runs broken off by {way}")
        if all(oracle.differences(self.scenario, end, halfway) for end in (self.scenario.before, self.expected.tree)):
            self.log.count("runs broken off with part of the work done")
        self.judge("a continued run", self.note(run(*self.continuation(outcome, to))), to)

    def check_whole_files(self, halfway):
        """Each name holds its whole old file or its whole new one."""
        def held(tree, path):
            return tree[path].data if path in tree and tree[path].kind != Kind.DIRECTORY else None

        ends = (self.scenario.before, self.expected.tree)
        wrong = []
        for path in halfway.keys() | self.scenario.before.keys():
            is_draft = os.path.basename(path).startswith(".pfs-cp.")
            if not is_draft and held(halfway, path) not in [held(end, path) for end in ends]:
                wrong.append(f"{path!a}: {halfway.get(path)}")
        require_none("these are neither old nor new", wrong)

    def check_nothing_deleted(self, halfway):
        """But for what was in a directory that has had to give way to a file."""
        lost = [ascii(path) for path in self.scenario.before.keys() - halfway.keys()
                if parent_of(path) in halfway and halfway[parent_of(path)].kind == Kind.DIRECTORY
                and path not in self.expected.tree]
        require_none("these were deleted, though not all of the source could be read", lost)

    def continuation(self, outcome, to):
        if printed := re.search(r"^pfs-cp: to continue, run: (.*)$", outcome.stderr, re.MULTILINE):
            return [*oracle.AS_USER, "bash", "-c", printed[1]]
        # A run that could have printed a command, and did not, must be one that can simply be repeated.
        if outcome.returncode != -signal.SIGKILL:
            return self.command(to)
        more = [] if self.scenario.has("--resume", "--sync") else ["--resume"]
        if self.scenario.form == scenarios.Form.NEW and not self.scenario.has("--resume"):
            more.append("-T")
        return self.command(to, *more)


def main():
    arguments = seeds.parse(__doc__, default_count=50)
    with scratch_folder() as folder, Cluster(folder, SERVERS) as cluster:
        def play_round(seed, log):
            os.mkdir(folder / "round")
            os.chdir(folder / "round")
            succeed("pfs", "mkdir", "/round")
            try:
                Round(seed, cluster, log).play()
            finally:
                shutil.rmtree(folder / "round")
                os.chdir(folder)
                succeed("pfs", "rm", "-r", "/round")

        cluster.start()
        counts = seeds.play(arguments, play_round)
        succeed("pfs", "check")
    require(counts["runs broken off with part of the work done"] >= arguments.seeds // 10,
            "too few interruptions came in mid-run for the test to mean much")


if __name__ == "__main__":
    main()
