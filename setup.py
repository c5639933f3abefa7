"""Installs `passes/` and `runtime/` inside the `tnncc` package. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["tnncc", "tnncc.*"]),
        "tnncc.passes",
        "tnncc.runtime",
        "tnncc.runtime.core",
        "tnncc.runtime.web",
    ],
    package_dir={"tnncc": "tnncc", "tnncc.passes": "passes", "tnncc.runtime": "runtime"},
    package_data={
        "": [
            "*.pxi",
            "*/*.pxi",
            "*.pxd",
            "*.pyx",
            "*.c",
            "*.h",
            "*.pc",
            "*.cmake",
            "*.js",
            "*.mjs",
            "*.ts",
            "py.typed",
        ]
    },
)
