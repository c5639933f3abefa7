"""Zips a compiled package as a wheel. The same package always gives the same bytes."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from tnncc._version import __version__
from tnncc.errors import BuildError
from tnncc.targets.catalog import Platform

_GLIBC_MINOR = 28


def check_wheel_name(name: str) -> None:
    if not re.fullmatch(r"_*[A-Za-z0-9]\w*", name, re.ASCII) or not name.isidentifier():
        raise BuildError(f"a wheel's name must be an ASCII identifier, and '{name}' is not: choose another with -o")


def wheel_name(package: Path, name: str, platform: Platform) -> str:
    assert platform.system.linking
    # The content is part of the version, or pip would take a recompiled model for the one that it has.
    version = f"1.0+h{hashlib.sha256((package / 'manifest.json').read_bytes()).hexdigest()[:8]}"
    # Our own code needs nothing new, but flags in `CC` could, and the tag must stay true.
    needed = [int(n) for path in package.glob("*.abi3.so") for n in re.findall(rb"GLIBC_2\.(\d+)", path.read_bytes())]
    project = re.sub("_+", "_", name.strip("_").lower())
    tag = platform.system.linking.wheel_platforms[platform.machine].format(glibc=max([_GLIBC_MINOR, *needed]))
    return f"{project}-{version}-cp310-abi3-{tag}.whl"


def write_wheel(package: Path, name: str, platform: Platform, folder: Path, left_out: Collection[str]) -> Path:
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("*") if path.is_file()}
    paths = {f"{name}/{member}": files[member] for member in sorted(files) if member not in left_out}
    target, record = folder / wheel_name(package, name, platform), ""
    project, version, tag = target.stem.split("-", 2)
    info = f"{project}-{version}.dist-info"
    texts = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
        "Summary: A neural network compiled by tnncc\nRequires-Python: >=3.10\nRequires-Dist: numpy>=1.21\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tnncc {__version__}\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    with zipfile.ZipFile(target, "w") as archive:
        for member in (*paths, *texts):
            data = paths[member].read_bytes() if member in paths else texts[member].encode()
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record += f"{member},sha256={digest},{len(data)}\n"
            _add(archive, member, data)
        _add(archive, f"{info}/RECORD", f"{record}{info}/RECORD,,\n".encode())
    return target


def _add(archive: zipfile.ZipFile, member: str, data: bytes) -> None:
    entry = zipfile.ZipInfo(member)  # dated 1980
    entry.create_system = 3  # Unix, on whichever system it is written
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, data, zipfile.ZIP_STORED if member.endswith(".bin") else zipfile.ZIP_DEFLATED)
