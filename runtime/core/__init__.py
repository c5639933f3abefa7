"""The runtime's core, in C. A package's extension and its C library both contain it. `core.c` lists its parts."""

from importlib import resources

# For the core and for what includes it. A 32-bit process needs the second to open a file on a large file system.
FLAGS = ("-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-ftree-vectorize")


def sources() -> dict[str, bytes]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {file.name: file.read_bytes() for file in files if file.name.endswith((".c", ".h", ".pyx", ".pxi"))}
