"""What a long command line costs, in Valgrind's counts of instructions and of the heap."""

import re
import unittest

from harness import run

PROGRAMS = ["pfs-cp", "pfs"]


def count(tool, pattern, program, words):
    # The whole line is parsed before --version is acted on, and nothing else is done.
    outcome = run("valgrind", *tool, program, *words, "--version")
    if outcome.returncode != 0:
        raise AssertionError(outcome.stderr)
    return int(re.search(pattern, outcome.stderr)[1].replace(",", ""))


def instructions(program, words):
    tool = ["--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]
    return count(tool, r"I +refs: +([\d,]+)", program, words)


def heap_bytes(program, words):
    return count(["--tool=memcheck", "--undef-value-errors=no"], r"([\d,]+) bytes allocated", program, words)


class LongCommandLine(unittest.TestCase):
    def assert_linear(self, program, unit):
        none, some, twice = (instructions(program, unit * repeats) for repeats in (0, 2000, 4000))
        self.assertLess(twice - some, 1.2 * (some - none))

    def test_operands_take_linear_time(self):
        for program in PROGRAMS:
            with self.subTest(program):
                self.assert_linear(program, ["name"])

    def test_options_among_operands_take_linear_time(self):
        self.assert_linear("pfs-cp", ["--exclude", "*.o", "name"])

    def test_an_operand_is_copied_once(self):
        names = [f"{number:0100}" for number in range(2000)]
        grown = heap_bytes("pfs-cp", names) - heap_bytes("pfs-cp", [])
        self.assertLess(grown, 1.5 * sum(map(len, names)))


if __name__ == "__main__":
    unittest.main()
