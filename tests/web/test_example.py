"""Drives examples/web in Chromium, with the pretrained network that it fetches."""

import contextlib
import re
import subprocess
import sys

import pytest
from PIL import Image
from web_helpers import in_chromium, tool

import harness
from tnncc.targets.probe import usable_cpus

CATS = {"tabby", "tiger cat", "Egyptian cat"}
STEPS = """
const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
const best = () => page.textContent("#guesses .name");
const problem = async () => (await page.waitForSelector("#problem:visible")).textContent();
async function bestAfter(action) {
  await page.evaluate(() => document.getElementById("guesses").replaceChildren());
  await action();
  return best();
}
async function drop(path) {
  const dataTransfer = await page.evaluateHandle((bytes) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(bytes)], "photo.jpg"));
    return transfer;
  }, [...readFileSync(path)]);
  await page.dispatchEvent("#stage", "drop", { dataTransfer });
}

await page.goto(given.url);
await page.waitForSelector("#choose:enabled");
const seen = { first: await best(), threads: await page.textContent("#threads"), errors };
seen.chosen = await bestAfter(() => page.setInputFiles("#file", given.coffee));
seen.dropped = await bestAfter(() => drop(given.cat));
seen.time = await page.textContent("#time");
seen.filmed = await bestAfter(() => page.click("#camera"));
seen.overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
await drop(given.text);
seen.notPicture = await problem();
seen.cameraButton = await page.textContent("#camera");
await page.route("**/weights.bin", (route) => route.fulfill({ status: 503 }));
await page.reload();
seen.noWeights = await problem();
return seen;
"""


@contextlib.contextmanager
def example(folder, *flags):
    command = [sys.executable, harness.ROOT / "examples/web/serve.py", "--folder", folder, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (line := server.stdout.readline()):
                log = server.stderr.read()
                assert "cannot download" in log, log
                pytest.skip("the pretrained network cannot be downloaded")
            yield line.split()[-1]
        finally:
            server.kill()


def test_it_finds_the_cat_with_and_without_isolation(tmp_path):
    harness.needs("chromium")
    tool("playwright-core")
    files = {"cat": tmp_path / "cat.mjpeg", "coffee": tmp_path / "photos/02.jpg", "text": tmp_path / "labels.txt"}
    camera = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    camera.append(f"--use-file-for-fake-video-capture={files['cat']}")
    for flags, threads in (([], min(usable_cpus(), 4)), (["--no-isolation"], 1)):
        with example(tmp_path, *flags) as url:
            Image.open(tmp_path / "cat.png").crop((0, 0, 448, 300)).save(files["cat"], "JPEG")
            seen = in_chromium(STEPS, camera, url=url, **{name: str(path) for name, path in files.items()})
        assert {seen["first"], seen["dropped"], seen["filmed"]} <= CATS
        assert seen["chosen"] not in CATS
        assert min(int(seen["threads"]), usable_cpus()) == threads
        assert re.fullmatch(r"[\d.]+ ms", seen["time"])
        assert "photo.jpg is not a picture" in seen["notPicture"]
        assert "weights.bin: the server answered 503" in seen["noWeights"]
        assert (seen["cameraButton"], seen["overflow"], seen["errors"]) == ("Use the camera", 0, [])
