"""Runs on both hosts of the lab: main.py BUILD [WORD...]. The first runs the tests, and drives the second."""

import pathlib
import sys
import unittest

import lab

with lab.joined(sys.argv[1]):
    words = sys.argv[2:]
    names = sorted(file.stem for file in pathlib.Path(__file__).parent.glob("*_test.py"))
    options = [f"-k{word}" for word in words]
    result = unittest.main(module=None, argv=["two-hosts", "-v", *options, *names], exit=False).result
    sys.exit(0 if result.wasSuccessful() and result.testsRun >= max(len(words), 1) else 1)
