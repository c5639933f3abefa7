"""Helpers for the tests of npm packages: run JavaScript in Node, or drive a page in Chromium."""

import contextlib
import functools
import json
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import harness
import tnncc
from nets import Net
from tnncc.packaging.npm import ARRAYS

TOOLS = harness.ROOT / "build/web/node_modules"
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]

LOAD = 'const { load } = await import("./index.js");\n'  # starts a body that runs in a package's folder
_PRELUDE = """
import { readFileSync, writeFileSync } from "node:fs";
const given = JSON.parse(readFileSync(0));
const messageOf = (promise) => promise.then(() => null, (error) => (error instanceof Error ? error.message : "not an Error"));
const tensors = (entries) =>
  Object.fromEntries(entries.map(([name, array, data, shape]) => [name, { data: globalThis[array].from(data, array[0] === "B" ? BigInt : Number), shape }]));
const plain = (_, value) => (ArrayBuffer.isView(value) ? Array.from(value, Number) : value);
"""  # noqa: E501


def in_node(body, cwd, flags=(), **given):
    """What the body of an async function returns. It has the prelude's helpers, and `given`.

    Node must end by itself, so that a worker which keeps it running is noticed.
    """
    harness.needs("node")
    program = f"{_PRELUDE}console.log(JSON.stringify(await (async () => {{\n{body}\n}})(), plain));"
    done = harness.run("node", *flags, "--input-type=module", "-e", program, cwd=cwd, input=json.dumps(given))
    return json.loads(done.stdout)


def entries(arrays):
    """For the prelude's `tensors`."""
    kinds = ARRAYS | {"uint16": "Uint16Array"}  # the bits of halves
    return [[name, kinds[x.dtype.name], x.ravel().tolist(), x.shape] for name, x in arrays.items()]


def arrays(outputs, like):
    """A model's outputs from JavaScript, in the types of those in `like`."""
    return {name: np.array(y["data"], like[name].dtype).reshape(y["shape"]) for name, y in outputs.items()}


def small_network():
    """With its inputs. Its first layer is worth Winograd's algorithm."""
    net = Net(0)
    return net.finish(net.conv(net.conv(net.tensor(1, 32, 12, 12), 32, 3, pads=1), 24))


def assert_runs_small_network(outputs):
    """`outputs` are those for the inputs in `SMALL_INPUTS`."""
    expected = tnncc.interpret(*small_network())
    harness.assert_same_outputs(arrays(outputs, expected), expected, 1e-4)


SMALL_INPUTS = entries(small_network()[1])


def tool(name):
    if not (TOOLS / name).exists():
        pytest.skip(f"{name} is not installed: run scripts/setup-web")
    return TOOLS / name


def assert_type_checks(folder, source):
    """With neither the DOM's types nor Node's, since a user may have either."""
    (folder / "use.mts").write_text(source)
    options = ["--strict", "--noEmit", "--module", "nodenext", "--lib", "es2022"]
    harness.run("node", tool("typescript") / "bin/tsc", *options, "use.mts", cwd=folder)


def in_chromium(body, flags=(), **given):
    """As `in_node`, with Playwright's `browser`."""
    harness.needs("chromium")
    library = (tool("playwright-core") / "index.mjs").as_uri()
    options = {"executablePath": shutil.which("chromium"), "args": [*CHROMIUM_FLAGS, *flags]}
    launch = f"const browser = await (await import({json.dumps(library)})).chromium.launch({json.dumps(options)});"
    return in_node(f"{launch}\ntry {{\n{body}\n}} finally {{ await browser.close(); }}", harness.ROOT, **given)


@contextlib.contextmanager
def served(folder: Path, headers=ISOLATION):
    """The URL of a folder."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            for header in headers.items():
                self.send_header(*header)
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
