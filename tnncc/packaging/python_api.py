"""What a build needs of Python for any target: its headers, and on Windows the names that it imports."""

import functools
import re
import sysconfig
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from tnncc.errors import BuildError

FLAGS = ("-Ipython", "-DPy_LIMITED_API=0x030A0000", "-DCYTHON_LIMITED_API")


def header_folder() -> Path:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise BuildError("a free-threaded Python lacks the stable ABI that packages use: run tnncc in the usual build")
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").is_file():
        raise BuildError(f"Python's headers are not in {folder}: install them (Debian and Ubuntu: python3-dev)")
    return folder


def config_header() -> bytes:
    return (resources.files("tnncc.packaging.c") / "pyconfig.h").read_bytes()


@functools.cache
def headers(folder: Path) -> dict[str, bytes]:
    """Copies for a workspace, with our own pyconfig.h. In place, Python.h would find the host's beside it."""
    paths = [*folder.glob("*.h"), *folder.glob("cpython/*.h")]
    copies = {f"python/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}
    return copies | {"python/pyconfig.h": config_header()}


def imported_names(objects: Iterable[bytes]) -> list[str]:
    """What some object files for Windows import from python3.dll."""
    return sorted({name.decode() for data in objects for name in re.findall(rb"__imp_(_?Py\w+)\0", data)})
