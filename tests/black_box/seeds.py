"""The command line and the report of a seeded test."""

import argparse
import collections
import sys
import traceback


def parse(description, default_count):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=1, metavar="SEED")
    parser.add_argument("--seeds", type=int, default=default_count, metavar="COUNT")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each step, and not only a failure's")
    return parser.parse_args()


class Log:
    """What the rounds did."""

    def __init__(self, verbose):
        self.verbose = verbose
        self.steps = []
        self.counts = collections.Counter()

    def step(self, text):
        self.steps.append(text.encode("ascii", "backslashreplace").decode())
        if self.verbose:
            print(self.steps[-1], flush=True)

    def count(self, what):
        self.counts[what] += 1


def play(arguments, play_round):
    """Calls play_round(seed, log) for each seed, and exits if any fails. Returns the counts."""
    log = Log(arguments.verbose)
    failed = []
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        log.steps.clear()
        try:
            play_round(seed, log)
        except Exception as error:
            failed.append(seed)
            log.step(str(error) if isinstance(error, AssertionError) else traceback.format_exc())
            print(f"FAILED: seed {seed}; replay it with --first {seed} --seeds 1 -v")
            print(*log.steps, "", sep="\n", flush=True)
    for what, count in sorted(log.counts.items()):
        print(f"{count:6} {what}")
    print(f"{arguments.seeds - len(failed)} of {arguments.seeds} seeds passed")
    if failed:
        sys.exit(f"these failed: {failed}")
    return log.counts


def require(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def require_none(what, lines):
    require(not lines, "\n  ".join([f"{what}:", *lines[:10]]))
