"""A mount that an ordinary user makes, over ib."""

from lab import DRIVER, client, wait_until
from scene import CONFIG, MIB, NOBODY, Case, Traffic, configure

TOP = "/dev/shm/mount"


class Mounts(Case):
    def mount(self, devices):
        self.scene.file_server()
        configure(client, network=f'methods = ["ib"]\ndevices = "{devices}"')
        client.sh('modprobe -d "$KERNEL" fuse && chmod 666 /dev/fuse /dev/infiniband/*; '
                  'at=$BUILD; while [ $at != / ]; do chmod o+x $at; at=${at%/*}; at=${at:-/}; done')
        self.scene.enter_context(client.changed(f"install -d -o nobody {TOP}", f"rmdir {TOP}"))
        daemon = self.scene.start(client, f"{NOBODY} pfs-mount -f --config {CONFIG} {TOP}", "ulimit -l 8192")
        daemon.ready()
        return daemon

    def test_cp_crosses_the_named_adapter_and_dd_outlives_its_cable(self):
        daemon = self.mount(f"{DRIVER}1,{DRIVER}2")
        source = "/dev/shm/source"
        self.scene.enter_context(client.changed(f"yes $(seq 1001) | head -c {16 * MIB} >{source}", f"rm {source}"))
        self.assertNotEqual(client.run(f"ls {TOP}").status, 0)  # It serves that user alone.
        client.sh(f"{NOBODY} pfs --config {CONFIG} mkdir /own")

        traffic = Traffic()
        client.sh(f"{NOBODY} cp {source} {TOP}/own/copied")
        carried = traffic()
        self.assertGreater(carried[1] + carried[2], 16 * MIB)
        self.assertLess(carried[0] + carried[3], 50e3)

        self.scene.shape(40, 40, 40)
        traffic = Traffic()
        writer = self.scene.start(client, f"{NOBODY} dd if={source} of={TOP}/own/written bs=1M conv=fsync")
        traffic.await_bytes(1, MIB)
        with client.unplugged(1):
            self.assertIsNone(writer.look().status)
            writer.succeed()
            for name in "copied", "written":
                client.sh(f"{NOBODY} cmp {source} {TOP}/own/{name}")
            wait_until("the loss to be logged", lambda: f"{DRIVER}1 is down" in daemon.look().err)
        client.sh(f"{NOBODY} fusermount3 -u {TOP}")
        daemon.succeed()
