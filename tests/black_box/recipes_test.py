"""Takes the recipes out of docs/cluster.md, and runs them where things go wrong."""

import contextlib
import os
import pathlib
import re
import shlex
import shutil
import signal
import subprocess
import unittest

from harness import PATIENCE_S, run, scratch_folder, wait_until

HERE = pathlib.Path(__file__).resolve().parent
MANUAL = (HERE / "../../docs/cluster.md").read_text()
RESULT = os.urandom(3 << 20)


def recipe(holding):
    [script] = [block for block in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL) if holding in block]
    return script


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


class SlurmJob(unittest.TestCase):
    NODES = ["127.0.0.2", "127.0.0.3"]
    MOUNT = ""
    WORK = "pfs mkdir -p /output; pfs-cp pfs:/input/data pfs:/output/result"

    def setUp(self):
        self.home = self.enterContext(scratch_folder())
        self.disks = self.home / "disks"
        self.disks.mkdir()
        self.script = recipe("#SBATCH")
        self.assertEqual(self.script.count("data=/tmp/"), 1)
        script = self.script.replace("data=/tmp/", f"data={self.disks}/")
        write_program(self.home / "job.sh", script.replace("mount=$data-mount", f"mount={self.MOUNT}"))
        (self.home / "input").mkdir()
        (self.home / "input/data").write_bytes(RESULT)

    def submit(self, number, *arguments):
        slurm = {"SLURM_JOB_ID": str(number), "SLURM_JOB_NODELIST": ",".join(self.NODES),
                 "SLURM_JOB_NUM_NODES": str(len(self.NODES)), "SLURM_NTASKS": "4",
                 "PATH": f"{self.home}:{HERE}/slurm:{os.environ['PATH']}"}
        with open(f"slurm-{number}.out", "w") as log:
            job = subprocess.Popen(["./job.sh", *arguments], env=os.environ | slurm, stdin=subprocess.DEVNULL,
                                   stdout=log, stderr=log, start_new_session=True)
        self.addCleanup(self.finish, job, signal.SIGKILL)
        return job

    def simulate(self, then):
        """Submits job 7, whose program writes its result and goes on with `then`."""
        write_program(self.home / "simulate", "#!/bin/sh -e\n[ $SLURM_PROCID = 0 ] || exit 0\n"
                      f"{self.WORK}\ntouch written\n{then}\n")
        job = self.submit(7)
        wait_until("the job's result", lambda: os.path.exists("written") or job.poll() is not None)
        return job

    def finish(self, job, sent_to_all=None):
        """Returns its status. Then, as under Slurm, nothing of it is left running."""
        if job.returncode is None and sent_to_all:
            os.killpg(job.pid, sent_to_all)
        status = job.wait(PATIENCE_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        wait_until("the servers to end", lambda: not run("ss", "--listening", "--tcp", "--no-header").stdout)
        return status

    def log(self, number=7):
        return (self.home / f"slurm-{number}.out").read_text()

    def rescue(self):
        """Does what the log of job 7 says."""
        advice = re.search(r"sbatch .*", self.log())
        self.assertTrue(advice, self.log())
        _, *options, _, job = shlex.split(advice[0])
        self.assertEqual(options, [f"--nodes={len(self.NODES)}", f"--nodelist={','.join(self.NODES)}"])
        return self.finish(self.submit(8, job))

    def warning(self):
        asked = re.search(r"^#SBATCH --signal=B:(\w+)@", self.script, re.MULTILINE)
        self.assertTrue(asked, "the job asks for no warning")
        return signal.Signals["SIG" + asked[1]]

    def assert_saved_and_tidy(self):
        copies = [path.read_bytes() == RESULT for path in self.home.glob("**/output/result")]
        self.assertEqual(copies.count(True), 1, self.log())
        self.assert_tidy()

    def assert_tidy(self):
        self.assertEqual(list(self.disks.iterdir()), [])
        self.assertEqual(list(self.home.glob(".pfs-jobs/*")), [])

    def test_a_job_that_succeeds(self):
        self.assertEqual(self.finish(self.simulate("")), 0, self.log())
        self.assertNotIn("srun: Warning", self.log())
        self.assert_saved_and_tidy()

    def test_a_job_that_fails_saves_its_output_and_fails(self):
        self.assertEqual(self.finish(self.simulate("exit 3")), 3, self.log())
        self.assert_saved_and_tidy()

    def test_a_job_leaves_the_output_of_an_earlier_one(self):
        self.finish(self.simulate(""))
        (self.home / "input/data").write_bytes(b"another")
        self.assertEqual(self.finish(self.submit(9)), 0, self.log(9))
        self.assert_saved_and_tidy()

    def test_a_job_near_its_time_limit_saves_its_output_and_fails(self):
        job = self.simulate("exec sleep 600")
        job.send_signal(self.warning())
        self.assertNotEqual(self.finish(job), 0)
        self.assert_saved_and_tidy()

    def test_a_warning_during_the_copy_in_is_not_lost(self):
        write_program(self.home / "pfs-cp", f"#!/bin/sh\n[ $1 != -r ] || kill -{self.warning():d} $PPID\n"
                      f'exec {shutil.which("pfs-cp")} "$@"\n')
        self.assertNotEqual(self.finish(self.simulate("exec sleep 600")), 0)
        self.assert_tidy()

    def test_a_failed_copy_out_can_be_made_good(self):
        in_the_way = [self.home / "output", self.home / "results-7"]
        for path in in_the_way:
            path.touch()
        self.assertNotEqual(self.finish(self.simulate("")), 0)
        for path in in_the_way:
            path.unlink()
        self.assertEqual(self.rescue(), 0, self.log(8))
        self.assert_saved_and_tidy()

    def test_a_cancelled_job_can_be_rescued(self):
        self.assertNotEqual(self.finish(self.simulate("exec sleep 600"), signal.SIGTERM), 0)
        self.assertEqual(self.rescue(), 0, self.log(8))
        self.assert_saved_and_tidy()

    def test_a_killed_job_can_be_rescued(self):
        self.finish(self.simulate("exec sleep 600"), signal.SIGKILL)
        self.assertEqual(self.rescue(), 0, self.log(8))
        self.assert_saved_and_tidy()

    def test_a_rescue_from_wiped_disks_fails(self):
        self.finish(self.simulate("exec sleep 600"), signal.SIGKILL)
        shutil.rmtree(self.disks / "pfs-7")
        self.assertNotEqual(self.rescue(), 0)


@unittest.skipUnless(os.access("/dev/fuse", os.W_OK) or os.environ.get("CI"), "this host has no FUSE")
class SlurmJobWithAMount(SlurmJob):
    NODES = ["127.0.0.2"]  # Two would share the mount point.
    MOUNT = "$data-mount"
    WORK = 'mkdir "$1/output"; cp "$1/input/data" "$1/output/result"'


class HandingOutTheSecret(unittest.TestCase):
    def test_another_cluster_keeps_its_secret(self):
        folder = self.enterContext(scratch_folder())
        for host, secret in [("node1", "new"), ("node2", "in use")]:
            (folder / host / "etc/pfs").mkdir(parents=True)
            (folder / host / "etc/pfs/secret").write_text(secret)
        (folder / "node3/etc").mkdir(parents=True)
        lines = {re.sub(r" in .*?;", " in node2 node3;", line) for line in recipe("ssh").splitlines() if "ssh" in line}
        [line] = lines  # Clients get it in the same way.
        ssh = 'ssh() { cd "../$1" && "${@:2}"; }'
        outcome = run("bash", "-c", f"{ssh}\n{line.replace('/etc', 'etc')}", cwd="node1")
        self.assertEqual((folder / "node3/etc/pfs/secret").read_text(), "new")
        self.assertEqual((folder / "node2/etc/pfs/secret").read_text(), "in use")
        self.assertIn("secret", outcome.stderr)


if __name__ == "__main__":
    unittest.main()
