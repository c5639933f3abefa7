"""Time `--target wasm` against onnxruntime-web, in the same JavaScript engine.

    python benchmarks/web.py                                  the five networks, in Node and in Chromium
    python benchmarks/web.py mobilenet_v2 --engines chromium --precision fp32 --threads 1
    python benchmarks/web.py mobilenet_v2 --first-result      from before the import to the first output, and the sizes

It needs `scripts/setup bench`, and `node`, `npm` and `chromium` on PATH. It installs onnxruntime-web with npm. That has
its default settings, and in int8 it gets ONNX Runtime's own static QDQ model. Both take turns, as in compare.py.
"""

import argparse
import functools
import json
import os
import queue
import shutil
import statistics
import subprocess
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import networks
import numpy as np
from compare import cpu_name
from peers import as_onnx
from rich.console import Console
from rich.table import Table
from workload import Workload, network_file

import tnncc

Task = dict[str, Any]  # what web_race.mjs is to measure

TIMEOUT = 900  # seconds
STARTS = 7
CHROMIUM_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
PAGE = """<script type="module">
import { measure } from "./web_race.mjs";
const result = await measure(await (await fetch("task.json")).json()).catch((error) => ({ error: error.message }));
fetch("result", { method: "POST", body: JSON.stringify(result) });
</script>"""


def in_node(task: Task, work: Path) -> Any:
    done = subprocess.run(["node", "web_race.mjs", json.dumps(task)], cwd=work, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def in_chromium(task: Task, work: Path) -> Any:
    results: queue.Queue[Any] = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self) -> None:
            self.send_header("Cross-Origin-Opener-Policy", "same-origin")
            self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
            super().end_headers()

        def do_POST(self) -> None:
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *_: object) -> None:
            pass

    # The browser is busy for a while after it starts, which would slow whichever engine came first.
    (work / "index.html").write_text('<meta http-equiv="refresh" content="2; race.html">')
    (work / "race.html").write_text(PAGE)
    (work / "task.json").write_text(json.dumps(task))
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=work)) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # without which it does not start for root
        url = f"http://127.0.0.1:{server.server_port}/"
        command = ["chromium", *CHROMIUM_FLAGS, *as_root, f"--user-data-dir={profile}", url]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                result = results.get(timeout=TIMEOUT)
            finally:
                browser.terminate()
                server.shutdown()
    if "error" in result:
        raise SystemExit(f"in Chromium: {result['error']}")
    return result


ENGINES = {"node": in_node, "chromium": in_chromium}


def prepare(workload: Workload, precision: str, work: Path) -> Task:
    folder, data = f"{workload.name}_{precision}_wasm", f"{workload.name}.input"
    calibration = workload.calibration if precision == "int8" else None
    graph = tnncc.load(workload.model, input_shapes={workload.input_name: workload.shape})
    tnncc.compile(graph, work / folder, target="wasm", int8=calibration)
    workload.input.tofile(work / data)
    onnx = as_onnx(workload, precision).name
    return {"folder": folder, "onnx": onnx, "data": data, "input": workload.input_name, "shape": workload.shape}


def race(workload: Workload, precision: str, task: Task, engine: str, options: argparse.Namespace) -> list[Any]:
    """The instruction set, our milliseconds and the peer's."""
    results = ENGINES[engine](task | {"rounds": options.rounds, "seconds": options.seconds}, options.work)
    for name, result in results.items():
        if not (error := workload.error(np.array(result["output"]))) <= workload.tolerance(precision):
            raise SystemExit(f"{name} is {error:.2g} off on {workload.name} in {precision}, so timing means nothing")
    return [results["tnncc"]["isa"], results["tnncc"]["milliseconds"], results["peer"]["milliseconds"]]


def first_results(task: Task, engine: str, work: Path) -> list[Any]:
    """Our median milliseconds and the peer's, each in a new process."""
    rounds = [[ENGINES[engine](task | {"engine": name}, work) for name in ("tnncc", "peer")] for _ in range(STARTS)]
    return ["", *(statistics.median(result["milliseconds"] for result in own) for own in zip(*rounds))]


def print_sizes(task: Task, work: Path) -> None:
    folder = work / task["folder"]
    code = {suffix: sum(path.stat().st_size for path in folder.rglob(f"*.{suffix}")) for suffix in ("wasm", "js")}
    weights, onnx = (folder / "weights.bin").stat().st_size, (work / task["onnx"]).stat().st_size
    parts = f"{code['wasm']:,} bytes of WebAssembly for both ISAs, {code['js']:,} of JavaScript"
    print(f"{folder.name}: {parts}, and {weights:,} of weights ({weights / onnx:.2f} of the peer's file)")


def report(title: str, rows: list[list[Any]]) -> None:
    table = Table("network", "threads", "isa", "tnncc", "onnxruntime-web", "lead", title=f"{title}, on {cpu_name()}")
    leads = [peer / ours for *_, ours, peer in rows]
    for (name, threads, isa, *times), lead in zip(rows, leads):
        table.add_row(name, str(threads), isa, *(f"{each:.2f}" for each in (*times, lead)))
    table.caption = f"milliseconds. Lead: geometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}"
    Console(width=110).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(networks.MODELS), help="networks by name")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--precision", nargs="+", choices=["fp32", "int8"], default=["fp32", "int8"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--isa", choices=["simd128", "relaxed"], help="default: what the package chooses")
    parser.add_argument("--first-result", action="store_true")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.15, help="the least length of a turn")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="where models and packages go")
    options = parser.parse_args()
    work = options.work
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "node_modules/onnxruntime-web").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", work, "onnxruntime-web"], check=True)
    shutil.copy(Path(__file__).with_name("web_race.mjs"), work)

    paths = {name: network_file(name, work) for name in options.models}
    workloads = [Workload(name, path, tnncc.load(path)) for name, path in paths.items()]
    for precision in options.precision:
        tasks = [prepare(workload, precision, work) for workload in workloads]
        for task in tasks:
            print_sizes(task, work)
        for engine in options.engines:
            rows = []
            for workload, prepared in zip(workloads, tasks):
                for threads in options.threads:
                    task = prepared | {"threads": threads, "isa": options.isa}
                    if options.first_result:
                        rows.append([workload.name, threads, *first_results(task, engine, work)])
                    else:
                        rows.append([workload.name, threads, *race(workload, precision, task, engine, options)])
            version = subprocess.run([engine, "--version"], capture_output=True, text=True).stdout.split(" built")[0]
            report(f"{precision} in {version.strip() if engine == 'chromium' else f'Node {version.strip()}'}", rows)


if __name__ == "__main__":
    main()
