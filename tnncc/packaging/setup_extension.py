"""Builds one extension in the current folder: `python setup_extension.py SPEC_JSON`.

It runs in a process of its own, so that variants build side by side and setuptools' globals stay out of ours.
"""

import functools
import gc
import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from Cython.Build import cythonize
from Cython.Compiler.Errors import CompileError as CythonError
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError


def compile_unit(compiler: Any, name: str) -> str:
    """From `name.pyx` to an object file."""
    [unit] = cythonize([Extension(name, [f"{name}.pyx"])], quiet=True)
    return compiler.compile(unit.sources)[0]


def main(spec: dict[str, Any]) -> None:
    class Build(build_ext):
        """Uses only our flags: the host Python's own may be for another machine, or loosen floating point."""

        def build_extensions(self) -> None:
            self.compiler.set_executables(compiler_so=spec["compile"], linker_so=spec["link"], linker_exe=spec["link"])
            self.compiler.set_include_dirs(spec["include"])
            self.compiler.set_library_dirs([])
            with ProcessPoolExecutor(spec["jobs"], multiprocessing.get_context("fork")) as pool:
                extension.extra_objects = list(pool.map(functools.partial(compile_unit, self.compiler), spec["units"]))
            super().build_extensions()

        def get_ext_filename(self, fullname: str) -> str:
            return f"{fullname}.abi3.so"

    extension = Extension(spec["units"][0], [], py_limited_api=True)
    command = Build(Distribution({"ext_modules": [extension]}))
    command.build_lib = command.build_temp = "."
    command.ensure_finalized()
    command.run()


if __name__ == "__main__":
    gc.disable()  # Cython's trees live to the end, so collecting would only walk them again and again
    for stage in ("Main", "ParseTreeTransforms"):  # they take seconds to import: once here, not in each worker
        importlib.import_module(f"Cython.Compiler.{stage}")
    try:
        main(json.loads(sys.argv[1]))
    except (CythonError, CCompilerError, ExecError, BrokenProcessPool, OSError) as error:
        # The compilers have said why, and a traceback would bury it.
        sys.exit(f"{type(error).__name__}: {error}")
