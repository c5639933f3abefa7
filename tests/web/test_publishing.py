"""An npm package where users put it: installed by npm, in a page, in a worker, and through Vite."""

import json
import shutil

import pytest
from web_helpers import (
    ISOLATION,
    SMALL_INPUTS,
    assert_runs_small_network,
    assert_type_checks,
    in_chromium,
    in_node,
    served,
    tool,
)

import harness
from tnncc.targets.probe import usable_cpus

THREADS = min(2, usable_cpus())
USE = """import { load } from "MODULE";
export async function use(inputs) {
  const model = await load({ threads: 2 });
  const [[name, , data, shape]] = inputs;
  let y0;
  for (let call = 0; call < 20; call++) ({ y0 } = await model.run({ [name]: { data: Float32Array.from(data), shape } }));
  return [model.isa, model.threads, { y0: { data: [...y0.data], shape: y0.shape } }];
}
globalThis.use = use;
"""  # noqa: E501
PAGE = '<!doctype html><script type="module" src="./use.js"></script>'
VISIT = """async function visit(url, work = (inputs) => use(inputs)) {
  const page = await browser.newPage();
  await page.goto(url);
  await page.waitForFunction("globalThis.use");
  return page.evaluate(work, given.inputs);
}
"""
TYPED = """import { load, type Model } from "tiny";
const model: Model = await load({ threads: 2, onProgress: ({ loaded, total }) => loaded / total });
const { y0 } = await model.run({ x0: { data: new Float32Array(4608), shape: [1, 32, 12, 12] } });
export const results: [Float32Array, number[]] = [y0.data, y0.shape];
const placed = await model.runImage({ data: new Uint8ClampedArray(4), width: 1, height: 1 }, { rotation: 90 });
placed.toFrame(placed.y0.data);
// @ts-expect-error
await model.run({ x0: { data: new Uint8Array(1), shape: [1] } });
// @ts-expect-error
await model.run({ other: { data: new Float32Array(1), shape: [1] } });
"""


@pytest.fixture
def app(package, tmp_path):
    """A project into which the package's tarball has been installed."""
    harness.needs("npm")
    npm = ["npm", "--offline", "--no-audit", "--no-fund", "--no-update-notifier", "--cache", tmp_path / "cache"]
    folder = tmp_path / "an app"
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    tarball = harness.run(*npm, "pack", package, cwd=tmp_path).stdout.split()[-1]
    harness.run(*npm, "install", tmp_path / tarball, cwd=folder)
    (folder / "use.js").write_text(USE.replace("MODULE", "tiny"))
    (folder / "index.html").write_text(PAGE)
    return folder


def test_the_tarball_installs_runs_and_has_its_types(app):
    _, threads, outputs = in_node('return (await import("./use.js")).use(given.inputs);', app, inputs=SMALL_INPUTS)
    assert threads == THREADS
    assert_runs_small_network(outputs)
    assert "dependencies" not in json.loads((app / "node_modules/tiny/package.json").read_text())
    assert_type_checks(app, TYPED)


def test_through_vite_in_development_and_built(app):
    body = """const vite = await import(given.vite);
    const headers = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
    const settings = { root: given.root, logLevel: "error", server: { headers, host: "127.0.0.1", port: 0 }, preview: { port: 0 } };
    await vite.build(settings);
    const results = [];
    for (const server of [await (await vite.createServer(settings)).listen(), await vite.preview(settings)]) {
      results.push(await visit(server.resolvedUrls.local[0]).finally(() => server.close()));
    }
    return results;"""  # noqa: E501
    vite = (tool("vite") / "dist/node/index.js").as_uri()
    for _, threads, outputs in in_chromium(VISIT + body, vite=vite, root=str(app), inputs=SMALL_INPUTS):
        assert threads == THREADS
        assert_runs_small_network(outputs)


def test_in_a_page_and_in_a_worker_with_and_without_threads(package, tmp_path):
    shutil.copytree(package, tmp_path / "net")
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "use.js").write_text(USE.replace("MODULE", "./net/index.js"))
    (tmp_path / "worker.js").write_text(
        'import "./use.js"; onmessage = async ({ data }) => postMessage(await use(data));'
    )
    body = """const inWorker = (inputs) => new Promise((resolve) => {
      const worker = new Worker("worker.js", { type: "module" });
      worker.onmessage = ({ data }) => resolve(data);
      worker.postMessage(inputs);
    });
    const { isolated, open, strict } = given;
    return [await visit(isolated), await visit(isolated, inWorker), await visit(open), await visit(strict)];"""
    no_workers = ISOLATION | {"Content-Security-Policy": "worker-src 'none'"}
    with served(tmp_path) as isolated, served(tmp_path, {}) as plain, served(tmp_path, no_workers) as strict:
        results = in_chromium(VISIT + body, isolated=isolated, open=plain, strict=strict, inputs=SMALL_INPUTS)
    isas, threads, outputs = zip(*results)
    assert (set(isas), threads) == ({"relaxed"}, (THREADS, THREADS, 1, 1))
    assert all(each == outputs[0] for each in outputs)
    assert_runs_small_network(outputs[0])
