"""What the agent costs on a generated host, and how true its latency probe is."""

import argparse
import collections
import contextlib
import io
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.settled import guest_xml, settled_host
from vnuioa_agent.conf.machine import allow_many_open_files
from vnuioa_agent.host.files import OpenFile
from vnuioa_agent.host.latency import probe
from vnuioa_agent.host.machine import Machine
from vnuioa_agent.sampler.host import Sampler
from vnuioa_demo import placement
from vnuioa_demo.agent import configuration
from vnuioa_demo.host import SimulatedHost

BIN = Path(os.environ.get("VNUIOA_BIN") or Path(sys.executable).parent)
GUESTS = 200
INTERVAL_S = 10
WARM_CYCLES = 7
SAMPLES = 9


def cpu_s(work: Callable[[], object]) -> float:
    """Return the CPU time of one call."""
    start = time.thread_time()
    work()
    return time.thread_time() - start


def read_anew(paths: list[Path]) -> None:
    """Open, read and close each file, and do nothing with what it holds."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.read(descriptor, 65536)
        os.close(descriptor)


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """Yield a list that receives each file that is read meanwhile, kept open or not."""
    paths: list[Path] = []
    kept, anew = OpenFile.read, io.FileIO

    def read_kept(file: OpenFile) -> bytes:
        paths.append(file.path)
        return kept(file)

    def open_anew(path: Path | str) -> io.FileIO:
        file = anew(path)
        paths.append(Path(path))
        return file

    with (
        mock.patch.object(OpenFile, "read", read_kept),
        mock.patch.object(io, "FileIO", open_anew),
    ):
        yield paths


def time_samples(host: SimulatedHost) -> tuple[float, float, list[Path]]:
    """Return the median seconds of a sample, those of only reading its files, and the files."""
    sampler, domains = Sampler(Machine(host.tree.root), host.clock), host.domains()
    for _ in range(WARM_CYCLES):
        sampler.sample(domains)
        host.run(INTERVAL_S)
    with files_read() as paths:
        sampler.sample(domains)
    sample_s, bare_s = [], []
    for _ in range(SAMPLES):
        host.run(INTERVAL_S)
        sample_s.append(cpu_s(lambda: sampler.sample(domains)))
        bare_s.append(cpu_s(lambda: read_anew(paths)))
    return statistics.median(sample_s), statistics.median(bare_s), paths


def kernel_extra_s(paths: list[Path], guests: int) -> tuple[float, list[str]]:
    """Return how much longer this kernel's own files take to read than generated ones.

    Also return the kinds of file that this machine has no example of, which count as its dearest.
    """
    examples = {
        "stat": ["/proc/thread-self/stat"],
        "schedstat": ["/proc/thread-self/schedstat"],
        "cpu.stat": ["/sys/fs/cgroup/*/cpu.stat", "/sys/fs/cgroup/*/*/cpu.stat"],
        "cpuset.cpus": ["/sys/fs/cgroup/*/cpuset.cpus"],
        "memory.numa_stat": ["/sys/fs/cgroup/*/memory.numa_stat"],
    }

    def each_s(path: Path) -> float:
        file = OpenFile(path)
        return cpu_s(lambda: [file.read() for _ in range(2000)]) / 2000

    extra = {}
    for name, patterns in examples.items():
        found = [path for pattern in patterns for path in Path("/").glob(pattern[1:])]
        if found and (generated := next((path for path in paths if path.name == name), None)):
            extra[name] = max(0, each_s(found[0]) - each_s(generated))
    total = sum(extra.get(p.name, max(extra.values())) for p in paths if p.name in examples)
    # /proc/net/dev has a line for each link, and the generated host has a link for each guest.
    links = Path("/proc/net/dev")
    total += each_s(links) / len(links.read_text().splitlines()[2:]) * guests
    return total, sorted(examples.keys() - extra.keys())


def run_daemon(
    directory: Path, host: SimulatedHost, cycles: int, more_conf: str = ""
) -> tuple[float, float, float]:
    """Return the CPU seconds for each cycle, and the peak MiB, of the daemon and its helper.

    Also return the median seconds that `vnuioa status` then takes.
    """
    domains = "".join(guest_xml(n).replace("kvm", "test") for n in range(len(host.guests)))
    (directory / "libvirt.xml").write_text(f"<node>{domains}</node>")
    with placement.serve(placement.placement_app(directory)) as url:
        conf = directory / "vnuioa.conf"
        libvirt = f"[libvirt]\nconnection_uri = test://{directory}/libvirt.xml\n"
        # The host is just short of full, and its counters rise in steps of a second. A slow first
        # sample can make it seem full, and a trade would then spoil the run.
        calm = "[moves]\ntrade = false\n"
        conf.write_text(configuration(host, "enforce", url) + libvirt + calm + more_conf)
        command = [str(BIN / "vnuioa-agent"), f"--config-file={conf}"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as daemon:
            assert daemon.stdout is not None
            try:
                next(line for line in daemon.stdout if "is starting" in line)
                helpers = psutil.Process(daemon.pid).children()
                processes = [psutil.Process(daemon.pid), *helpers]
                start, used_s, peak_mib = time.monotonic(), [], 0.0
                for cycle in range(WARM_CYCLES + cycles + 1):
                    for second in range(INTERVAL_S):
                        # The tree changes between the daemon's readings, never during one.
                        due = start + cycle * INTERVAL_S + second + 0.5
                        time.sleep(max(0, due - time.monotonic()))
                        host.run(1, sampled=second == INTERVAL_S // 2)
                    used_s.append(sum(sum(process.cpu_times()[:4]) for process in processes))
                    peak_mib = max(peak_mib, memory_mib(daemon.pid, helpers))
                sizes = collections.Counter(len(guest.cpuset) for guest in host.guests.values())
                for cpus, count in sorted(sizes.items()):
                    if 0 < cpus <= len(host.cpus[0]):
                        print(f"{count} guests hold a lease on {cpus} CPUs.")
                status_s = statistics.median(time_status(conf) for _ in range(SAMPLES))
            finally:
                daemon.kill()
            if trouble := re.findall(
                r".* (?:WARNING|ERROR) .*|.*: move to .*", daemon.stdout.read()
            ):
                raise SystemExit(f"The run does not count, as the daemon logged: {trouble[0]}")
    return (used_s[-1] - used_s[WARM_CYCLES]) / cycles, peak_mib, status_s


def time_status(conf: Path) -> float:
    """Return the seconds that the running agent's status takes, with the command's own start."""
    command = [str(BIN / "vnuioa"), "status", f"--config-file={conf}"]
    start = time.monotonic()
    shown = subprocess.check_output(command, text=True)
    elapsed_s = time.monotonic() - start
    # Only an agent that enforces has anything pending. Without one, the command samples by itself.
    if "Pending" not in shown:
        raise SystemExit("The run does not count, as the agent did not answer 'vnuioa status'")
    return elapsed_s


def memory_mib(daemon: int, helpers: list[psutil.Process]) -> float:
    """Return the daemon's peak resident memory, and the pages that its helper has to itself."""
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon}/status").read_text())
    own_bytes: int = sum(helper.memory_full_info().uss for helper in helpers)
    return int(peak_kib) / 1024 + own_bytes / 2**20


def probe_and_c_ns(directory: Path) -> tuple[float, float]:
    """Return the median local latency by the probe and by the C chase, run in turn on one CPU."""
    program, cpu = directory / "chase", max(os.sched_getaffinity(0))
    subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("chase.c")], check=True)
    topology = Machine(use_probe=False).topology()
    probed, reference = [], []
    for _ in range(5):
        ((node, row),) = probe.probe(Path("/"), topology, frozenset({cpu})).items()
        probed.append(row[node])
        rounds = subprocess.check_output(["taskset", "-c", str(cpu), program]).split()
        reference.append(statistics.median(map(float, rounds)))
    return statistics.median(probed), statistics.median(reference)


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(prog="tools/bench agent", description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    parser.add_argument("--cycles", type=int, default=30, help="cycles of 10 s to run the daemon")
    args = parser.parse_args()
    allow_many_open_files()
    with tempfile.TemporaryDirectory(prefix="vnuioa-bench-") as temporary:
        directory = Path(temporary)
        sample_s, bare_s, paths = time_samples(settled_host(directory / "small", GUESTS))
        extra_s, guessed = kernel_extra_s(paths, GUESTS)
        large_s = time_samples(settled_host(directory / "large", 10 * GUESTS))[0]
        probe_ns, c_ns = probe_and_c_ns(directory)
        host = settled_host(directory / "root", GUESTS)
        cycle_s, rss_mib, status_s = run_daemon(directory, host, args.cycles)
    print(
        f"Measured on a generated host of {GUESTS} guests:\n"
        f"  a cycle of the daemon: {cycle_s * 1000:.1f} ms, and {extra_s * 1000:.1f} ms more "
        f"for a real kernel's files{f' (no example here of {guessed})' if guessed else ''}\n"
        f"  a sample: {sample_s * 1000:.1f} ms; only reading its {len(paths)} files: "
        f"{bare_s * 1000:.1f} ms; with {10 * GUESTS} guests: {large_s * 1000:.1f} ms\n"
        f"  the peak memory of the daemon and its helper: {rss_mib:.0f} MiB\n"
        f"  'vnuioa status': {status_s:.2f} s\n"
        f"Measured on this machine: the probe {probe_ns:.1f} ns, a chase in C {c_ns:.1f} ns"
    )
    if args.json:
        figures = {
            "core_percent": 100 * (cycle_s + extra_s) / INTERVAL_S,
            "rss_mib": rss_mib,
            "sample_vs_bare": sample_s / bare_s,
            "growth_10x": large_s / sample_s,
            "probe_vs_c": probe_ns / c_ns,
            "status_s": status_s,
        }
        print(json.dumps({key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
