"""What `lab` runs on the two hosts. Their processors and adapters are emulated, so only ratios mean anything."""

import json
import statistics
import sys
import time
from functools import partial

from lab import TCP, client, joined, server, wait_until
from measure import heading, median, ratio, rounds, row
from scene import IB, MIB, Scene, lose_every_rail, perf

ONE_RAIL = "BMI_METHODS=ib BMI_DEVICES=rxe0"
SAME_ADAPTER = f"tcp://{server.ip(0)}:3334"
STREAM = "--test bw --size 1MiB --window 8"


def perftest(program, options, driver, column):
    """`driver` is the host that posts the requests."""
    passive = server if driver is client else client
    command = f"{program} -d rxe0 -x 1 -F {options}"
    waiting = passive.start(command)
    wait_until(program, lambda: ":4853 00000000:0000 0A" in passive.ask("read", "/proc/net/tcp"))
    lines = driver.start(f"{command} {passive.ip(0)}").succeed().out.splitlines()
    waiting.wait()
    return float(lines[-2].split()[column])


def beside_perftest(count):
    heading("emulated, on one rxe rail", "libbmi", "perftest", "ours / theirs")
    with Scene() as scene:
        scene.perf_listener(IB, ONE_RAIL)
        for verb, direction in ("read", ""), ("write", "--reverse"):
            figures = rounds(count, ours=lambda: perf(f"{STREAM} --iterations 256 {direction}", ONE_RAIL)["mb_per_s"],
                             theirs=lambda: perftest(f"ib_{verb}_bw", f"-s {MIB} -n 256 -t 8", server, 3) * MIB / 1e6)
            row(f"1 MiB stream, RDMA {verb.upper()}, MB/s", median(figures["ours"]), median(figures["theirs"]),
                ratio(figures["ours"], figures["theirs"]))
        figures = rounds(count, ours=lambda: perf("--test rate --size 8 --iterations 40000", ONE_RAIL)["messages_per_s"] / 1e3,
                         theirs=lambda: perftest("ib_send_bw", "-s 8 -n 5000 -t 64", client, 4) * 1e3)
        row("8 B, window of 64, thousands a second", median(figures["ours"]), median(figures["theirs"]),
            ratio(figures["ours"], figures["theirs"]))


def latency(address=IB, settings=ONE_RAIL):
    return perf("--test lat --size 8 --iterations 1500", settings, address)["p50_us"]


def in_company(count):
    heading("emulated", "this", "that", "this / that")
    with Scene() as scene:
        tcp = f"tcp://{server.ip(TCP)}:3334"
        scene.perf_listener(IB, ONE_RAIL)
        scene.perf_listener(f"ib://{server.ip(0)}:4000,{tcp}", "BMI_METHODS=ib,tcp BMI_DEVICES=rxe0")
        scene.start(client, f"$BUILD/tests/bin/crowd {tcp} 100").ready()
        figures = rounds(2 * count + 1, company=partial(latency, f"ib://{server.ip(0)}:4000"), alone=latency)
        row("ib latency with tcp listening and 100 idle tcp peers, against ib alone", f"{median(figures['company'])} us",
            f"{median(figures['alone'])} us", ratio(figures["company"], figures["alone"]))
    with Scene() as scene:
        listener = scene.perf_listener(f"ib://*:3335,{tcp}")
        before = listener.processor_s()
        time.sleep(10)
        row("an idle listener on three adapters", f"{(listener.processor_s() - before) / 10:.1%} of a core", "", "")


def busy_s():
    """Of both hosts, kernels included, since that is where a software adapter works."""
    columns = [host.ask("read", "/proc/stat").split()[1:8] for host in (client, server)]
    return sum(sum(map(int, times)) - int(times[3]) - int(times[4]) for times in columns) / 100


def streams(address, settings, connections):
    """MB/s, and processor seconds for each GiB, over a time in which all of them are streaming."""
    with Scene() as scene:
        jobs = []
        for _ in range(connections):
            jobs.append(scene.start(client, f"{settings} bmi-perf {address} {STREAM} --iterations 1000000000"))
        wait_until("the streams", lambda: all(job.status_field("voluntary_ctxt_switches") > 100 for job in jobs))
        samples = []
        for pause_s in 1, 2:
            time.sleep(pause_s)
            samples.append((time.monotonic(), client.carried()[0], busy_s()))
        seconds, moved, busy = (after - before for before, after in zip(*samples))
        return moved / seconds / 1e6, busy / moved * (1 << 30)


def latencies(address, settings, connections):
    """The mean of their medians. They start within a second or two, and each runs for many."""
    command = f"{settings} bmi-perf {address} --json --test lat --size 8 --iterations 1500"
    with Scene() as scene:
        jobs = [scene.start(client, command) for _ in range(connections)]
        return [statistics.mean(json.loads(job.succeed().out)["p50_us"] for job in jobs)]


def beside_tcp(count):
    heading("emulated, on one adapter", "ib", "tcp", "ib / tcp")
    contenders = {"ib": (IB, ONE_RAIL), "tcp": (SAME_ADAPTER, "BMI_METHODS=tcp")}

    def compare(names, measure):
        def served(address, settings):
            with Scene() as scene:
                scene.perf_listener(address, settings)
                return measure(address, settings)

        figures = rounds(count, **{name: partial(served, *each) for name, each in contenders.items()})
        for index, name in enumerate(names):
            ib, tcp = ([figure[index] for figure in figures[method]] for method in contenders)
            row(name, median(ib), median(tcp), ratio(ib, tcp))

    for connections in 1, 2, 4, 8:
        compare([f"8 B, one way, {connections} at once, us"], partial(latencies, connections=connections))
        compare([f"1 MiB streams, {connections} at once, MB/s", "processor seconds a GiB, both hosts"],
                partial(streams, connections=connections))


def shaped(*mbits):
    """Mbit/s, over about five seconds."""
    devices = ",".join(f"rxe{rail}" for rail in range(len(mbits)))
    with Scene() as scene:
        scene.perf_listener()
        scene.shape(*mbits)
        report = perf(f"{STREAM} --iterations {sum(mbits) * 5 // 8}", f"BMI_DEVICES={devices}")
        return report["mb_per_s"] * 8


def on_slow_rails(count):
    heading("emulated, shaped rails", "Mbit/s", "against", "ratio")
    figures = rounds(count, one=partial(shaped, 8), three=partial(shaped, 8, 8, 8), unequal=partial(shaped, 16, 8, 4))
    row("three of 8 Mbit/s", median(figures["three"]), f"one: {median(figures['one'])}", ratio(figures["three"], figures["one"]))
    row("16, 8 and 4 Mbit/s", median(figures["unequal"]), "their sum: 28", ratio(figures["unequal"], [28] * count))


def failover(count):
    heading("emulated, during one pfs-cp", "longest pause, s", "worst round")
    runs = []
    for _ in range(count):
        with Scene() as scene:
            runs.append(lose_every_rail(scene)[0])
    for fault in runs[0]:
        pauses = [run[fault] for run in runs]
        row(fault, median(pauses), f"{max(pauses):.3g}")


def main(build, count=5, *names):
    parts = {"perftest": beside_perftest, "company": in_company, "tcp": beside_tcp, "rails": on_slow_rails, "failover": failover}
    with joined(build):
        for name in names or parts:
            parts[name](int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
