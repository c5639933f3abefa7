"""Builds one extension in the current folder: `python setup_extension.py SPEC_JSON`.

It runs in a process of its own, so that variants build side by side and setuptools' globals stay out of ours.
"""

import json
import sys
from typing import Any

from Cython.Build import cythonize
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext


def main(spec: dict[str, Any]) -> None:
    class Build(build_ext):
        """Uses only our flags: the host Python's own may be for another machine, or loosen floating point."""

        def build_extensions(self) -> None:
            self.compiler.set_executables(compiler_so=spec["compile"], linker_so=spec["link"], linker_exe=spec["link"])
            self.compiler.set_include_dirs(spec["include"])
            self.compiler.set_library_dirs([])
            super().build_extensions()

        def get_ext_filename(self, fullname: str) -> str:
            return f"{fullname}.abi3.so"

    extension = Extension(spec["name"], [f"{spec['name']}.pyx"], py_limited_api=True)
    command = Build(Distribution({"ext_modules": cythonize([extension], quiet=True)}))
    command.build_lib, command.build_temp = ".", "objects"
    command.ensure_finalized()
    command.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
