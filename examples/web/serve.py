"""Compile a pretrained ResNet-18 to WebAssembly in int8, and serve a page that classifies photos with it.

The site is only static files, so any server will do. For threads, it must send the two headers in ISOLATION.
"""

import argparse
import contextlib
import functools
import json
import shutil
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import tnncc

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import classify  # noqa: E402  (it fetches the network, and has the photos)

ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
PAGE_FILES = ("index.html", "style.css", "app.js")


def build_model(folder, site):
    print("Fetching resnet18", file=sys.stderr)
    source, labels = classify.fetch("resnet18", folder)
    classify.write_photos(folder)
    shutil.copy(folder / "cat.png", site)
    (site / "labels.json").write_text(json.dumps(labels))
    print(f"Compiling {source}", file=sys.stderr)
    pictures = {"mean": classify.MEAN, "scale": classify.SCALE, "resize": "crop"}
    try:
        tnncc.compile(source, site / "classifier", target="wasm", int8=folder / "photos", **pictures)
    except tnncc.Error as error:
        sys.exit(str(error))


class Handler(SimpleHTTPRequestHandler):
    extensions_map = {".js": "text/javascript"}  # noqa: RUF012  (Windows' registry may call it plain text)

    def __init__(self, *arguments, extra_headers, **options):
        self.extra_headers = extra_headers
        super().__init__(*arguments, **options)

    def end_headers(self):
        for name, value in self.extra_headers.items():
            self.send_header(name, value)
        super().end_headers()

    def log_request(self, *_):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="localhost", help="0.0.0.0 lets other devices in (default: localhost)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free (default: 8000)")
    parser.add_argument("--no-isolation", action="store_true", help="leave out the headers that allow threads")
    parser.add_argument("--folder", type=Path, default=classify.ROOT / "build" / "demo", help="default: build/demo")
    arguments = parser.parse_args()
    site = arguments.folder / "site"
    site.mkdir(parents=True, exist_ok=True)
    if (site / "classifier").exists():
        print(f"Using {site / 'classifier'}; delete it to compile it again", file=sys.stderr)
    else:
        build_model(arguments.folder, site)
    for name in PAGE_FILES:
        shutil.copy(HERE / name, site)

    headers = {"Cache-Control": "no-cache"} | ({} if arguments.no_isolation else ISOLATION)
    handler = functools.partial(Handler, extra_headers=headers, directory=site)
    try:
        server = ThreadingHTTPServer((arguments.host, arguments.port), handler)
    except (OSError, OverflowError) as error:
        sys.exit(f"cannot listen on {arguments.host}:{arguments.port} ({error}): choose another --port")
    print(f"Open http://{arguments.host}:{server.server_port}/", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
