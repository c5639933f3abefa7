"""The runtime of an npm package: a binding of the core for WebAssembly, and the JavaScript that calls it."""

from importlib import resources


def sources(*suffixes: str) -> dict[str, bytes]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {file.name: file.read_bytes() for file in files if file.name.endswith(suffixes)}
