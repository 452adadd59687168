"""Times commands, and makes the files that they read."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
RIG = Path(os.environ["ALLUVIA_RIG"])
ALLUVIA = HERE.parent / "target/release/alluvia"
MIB = 1 << 20
# It counts all that a process has asked for, used or not, and so is stricter than a container's limit.
CAPPED = ["prlimit", f"--data={512 * MIB}"]


@dataclass
class Measured:
    wall: float
    cpu: float
    peak_mib: float
    stdout: str


def once(command, code=0):
    """The peak is the kernel's high-water mark for the program itself. `wait4` would include this interpreter's."""
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    os.set_blocking(process.stdout.fileno(), False)
    peak, output = 0, b""
    while True:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                peak = max(peak, int(line.split()[1]))
        output += process.stdout.buffer.read() or b""
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            break
        time.sleep(0.004)
    wall = time.perf_counter() - started
    assert os.waitstatus_to_exitcode(status) == code, f"{command} failed"
    output += process.stdout.buffer.read() or b""
    return Measured(wall, usage.ru_utime + usage.ru_stime, peak / 1024, output.decode())


def measure(label, command, fresh=None, runs=3, code=0):
    """Prints and returns the median run. The folder `fresh` is emptied before each."""
    results = []
    for _ in range(runs):
        if fresh:
            shutil.rmtree(fresh, ignore_errors=True)
            fresh.mkdir(parents=True)
        results.append(once(command, code))
    median = statistics.median_low(result.wall for result in results)
    result = next(result for result in results if result.wall == median)
    print(f"| {label} | {result.wall:.2f} s | {result.cpu:.2f} s | {result.peak_mib:.0f} MiB |", flush=True)
    return result


def ratios(label, ours, peers):
    rows = [f"| Times that of {label} | Wall | CPU | Peak memory |", "|---|--:|--:|--:|"]
    for name, peer in peers.items():
        each = (peer.wall / ours.wall, peer.cpu / ours.cpu, peer.peak_mib / ours.peak_mib)
        rows.append(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in each)} |")
    return "\n".join(rows)


def cached(path, write):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        write(partial)
        partial.rename(path)
    return path


def orders(work, count):
    command = [sys.executable, HERE / "orders.py", str(count)]
    return cached(work / f"orders-{count}/orders.bson", lambda path: subprocess.run([*command, path], check=True))


def table_statements(project, file="table.sql"):
    """The DDL in this file of each of a project's tables, for its environment `dev`."""
    for spec in sorted(project.glob("generated/dev/jobs/*.json")):
        place = json.loads(spec.read_text())["warehouse"]
        ddl = (project / "generated/tables" / spec.stem / file).read_text()
        yield ddl.replace("${dataset}", f"{place['project']}.{place['dataset']}")
