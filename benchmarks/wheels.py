"""Wheels unpacked in a folder of their own, without their dependencies."""

import importlib.metadata
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def unpack(distribution: str, folder: Path, pip_options: Sequence[str] = ()) -> str:
    """Puts the newest release in `folder`, unless one is there. Returns its version."""
    if not folder.exists():
        print(f"Installing {distribution} in {folder}", file=sys.stderr)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
        command = [*install, "--no-deps", "--only-binary=:all:", "--target", folder, *pip_options, distribution]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"pip cannot install {distribution}: {done.stderr.strip()}")
    [found] = importlib.metadata.distributions(path=[str(folder)])
    return found.version
