"""Runs on both hosts of the lab: main.py BUILD [NAME...]. The first runs the tests, and drives the second."""

import pathlib
import sys
import unittest

import lab

with lab.joined(sys.argv[1]):
    names = sys.argv[2:] or sorted(file.stem for file in pathlib.Path(__file__).parent.glob("*_test.py"))
    unittest.main(module=None, argv=["two-hosts", "-v", *names])
