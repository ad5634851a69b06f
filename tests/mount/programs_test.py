"""Ordinary programs, as their users run them."""

import os
import pathlib
import resource
import shutil
import signal
import unittest

from harness import succeed
from mount_case import MIB, Child, MountCase, errno_of, opened

SOURCE = pathlib.Path(__file__).resolve().parents[2]
LISTING = "find . -printf '%p %y %m %U %n %T@ %l\\n' | sort"


class Programs(MountCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        for part in "bmi", "docs", "scripts":
            shutil.copytree(SOURCE / part, f"tree/{part}")
        shutil.copy("/bin/bash", "tree")
        os.link("tree/bash", "tree/docs/twin")
        os.symlink("../bash", "tree/docs/link")
        os.chown("tree/docs", 60001, 60001)

    def assert_is_the_tree(self, top):
        succeed("diff", "-r", "--no-dereference", "tree", top)
        self.assertEqual(succeed("sh", "-c", LISTING, cwd=top), succeed("sh", "-c", LISTING, cwd="tree"))

    def test_git(self):
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        shutil.copytree("tree", "repository", symlinks=True)
        succeed(*git, "init", "repository")
        for part in "bmi", ".":
            succeed(*git, "add", part, cwd="repository")
            succeed(*git, "commit", "-m", part, cwd="repository")
        succeed(*git, "clone", "--no-local", "repository", self.a / "clone")
        succeed(*git, "diff-index", "--exit-code", "HEAD", cwd=self.a / "clone")
        for step in ["checkout", "HEAD~"], ["checkout", "-"], ["gc", "--aggressive"]:
            succeed(*git, *step, cwd=self.a / "clone")
        self.assertEqual(succeed(*git, "fsck", "--full", cwd=self.b / "clone"), "")
        succeed("diff", "-r", "--no-dereference", "-x", ".git", "tree", self.b / "clone")

    def test_tar(self):
        succeed("tar", "cf", self.a / "archive", "--format=posix", "tree")
        succeed("tar", "xf", self.b / "archive", "-C", self.a)
        self.assert_is_the_tree(self.b / "tree")

    def test_rsync(self):
        succeed("rsync", "-aHX", "tree", self.a)
        self.assert_is_the_tree(self.b / "tree")
        self.assertEqual(succeed("rsync", "-aHXi", "tree", self.b), "")

    def test_a_compile(self):
        (self.a / "main.c").write_text('#include <stdio.h>\nint answer(void);\nint main() { printf("%d", answer()); }')
        (self.a / "Makefile").write_text("main: main.o libanswer.a\nlibanswer.a: answer.o\n\t$(AR) rcs $@ $^\n")
        for answer in 41, 42:
            (self.a / "answer.c").write_text(f"int answer(void) {{ return {answer}; }}")
            succeed("make", "-j2", cwd=self.a)
            succeed("make", "--question", cwd=self.a)
            self.assertEqual(succeed(self.b / "main"), str(answer))

    def test_fio_verifies_through_the_other_mount(self):
        fio = ["fio", "--name=x", "--size=24m", "--numjobs=2", "--rw=randwrite", "--bsrange=512-256k",
               "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"]
        for way in ["--fsync=64"], ["--ioengine=mmap", "--bsrange=4k-256k"]:
            succeed(*fio, f"--directory={self.a}", *way)
        succeed(*fio, f"--directory={self.a}", "--do_verify=0")
        succeed(*fio, f"--directory={self.b}", "--verify_only")

    def test_programs_that_open_all_the_files_that_they_may_cost_no_other_its_writes(self):
        def hoard(folder):
            resource.setrlimit(resource.RLIMIT_NOFILE, (12_000, 12_000))
            folder.mkdir()
            refusals = {errno_of(os.open, folder / str(number), os.O_CREAT) for number in range(11_000)}
            os.kill(os.getpid(), signal.SIGSTOP)
            return refusals

        with opened(self.a / "f") as file:
            children = [Child(hoard, self.a / name) for name in "xyz"]
            for child in children:
                os.waitpid(child.pid, os.WUNTRACED)
            os.write(file, b"x" * MIB)
        for child in children:
            os.kill(child.pid, signal.SIGCONT)
        self.assertEqual(set().union(*(child.result() for child in children)), {None, "ENFILE"})
        self.assertEqual((self.b / "f").stat().st_size, MIB)


if __name__ == "__main__":
    unittest.main()
