"""The operating systems that models are built for. Each is an entry here, and one file in `runtime/core`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tnncc.runtime.machine import TITLES
from tnncc.targets.isa import Machine

# What a build is: a Python package, an archive of kernels that an app's own build links, or an npm package.
Form = Literal["python", "archive", "npm"]


@dataclass(frozen=True, kw_only=True)
class Linking:
    """How an extension and a shared library are made. In each text, `{name}` stands for the library's name."""

    wheel_platforms: Mapping[Machine, str]
    shared_library: str
    shared_flags: tuple[str, ...]  # for both
    extension_flags: tuple[str, ...] = ()
    library_flags: tuple[str, ...] = ()
    thread_flags: tuple[str, ...] = ()  # for whatever links the C library's code
    import_library: str | None = None  # Windows links against one of these, in place of the shared library itself


@dataclass(frozen=True, kw_only=True)
class System:
    name: str  # in a manifest, and at the start of a target's name
    machines: tuple[Machine, ...]
    triplet_pattern: str  # is found in what a compiler for it says to -dumpmachine
    zig_system: str  # the end of zig's name for the target, with the oldest version that is supported
    zig_headers: str | None = None  # a folder of zig's libc headers, for a target that it finds none for
    flags: tuple[str, ...] = ()
    gcc_flags: tuple[str, ...] = ()
    ar_flags: str = "rcs"
    unusable_features: tuple[str, ...] = ()  # of a CPU, which the runtime does not ask this system for
    form: Form = "python"
    linking: Linking | None = None  # of a Python package
    source_condition: str = ""  # holds in the preprocessor of an app's build, if that is for the right target
    has_self_test: bool = True

    @property
    def title(self) -> str:
        return TITLES[self.name]


LINUX = System(
    name="linux",
    machines=("x86_64", "aarch64", "armv7l"),
    triplet_pattern="linux(?!-android)",
    zig_system="linux-gnu{abi}.2.28",
    ar_flags="rcsD",  # otherwise some builds of GNU ar store the time, and no two archives are the same
    linking=Linking(
        wheel_platforms={machine: f"manylinux_2_{{glibc}}_{machine}" for machine in ("x86_64", "aarch64", "armv7l")},
        shared_library="lib{name}.so",
        shared_flags=("-shared", "-Wl,-z,max-page-size=65536"),  # some arm64 kernels have 64 KiB pages
        extension_flags=("-Wl,--as-needed",),
        library_flags=("-Wl,-soname,lib{name}.so",),
        thread_flags=("-pthread",),
    ),
    has_self_test=False,  # `tnncc check` runs these builds, natively or under qemu
)
WINDOWS = System(
    name="windows",
    machines=("x86_64", "aarch64"),
    triplet_pattern="mingw|windows.*-gnu",
    zig_system="windows-gnu",
    gcc_flags=("-Wa,-muse-unaligned-vector-move",),  # gcc does not align the stack for the vectors that it spills
    unusable_features=("amx_tile",),
    linking=Linking(
        wheel_platforms={"x86_64": "win_amd64", "aarch64": "win_arm64"},
        shared_library="{name}.dll",
        shared_flags=("-shared", "-s"),
        import_library="{name}.lib",
    ),
)
MACOS = System(
    name="macos",
    machines=("aarch64", "x86_64"),
    triplet_pattern="darwin|macos",
    zig_system="macos.12.0",
    flags=("-mmacosx-version-min=12.0",),
    unusable_features=("amx_tile", "avx512f"),  # macOS hides AVX-512 from a thread until its first use
    linking=Linking(
        wheel_platforms={"aarch64": "macosx_12_0_arm64", "x86_64": "macosx_12_0_x86_64"},
        shared_library="lib{name}.dylib",
        shared_flags=("-shared", "-Wl,-headerpad_max_install_names"),  # leaves room to sign it, or to rename it
        extension_flags=("-undefined", "dynamic_lookup"),
        library_flags=("-Wl,-install_name,@rpath/lib{name}.dylib",),
    ),
)
ANDROID = System(
    name="android",
    machines=("aarch64",),
    triplet_pattern="android",
    zig_system="linux-musl",  # the kernels are freestanding, so any libc's headers will do
    flags=("-ffixed-x18",),  # Android keeps a shadow call stack there
    form="archive",
    source_condition="defined(__aarch64__) && defined(__linux__)",
)
IOS = System(
    name="ios",
    machines=("aarch64",),
    triplet_pattern="ios",
    zig_system="ios.15.0",
    zig_headers="any-darwin-any",
    form="archive",
    source_condition="defined(__aarch64__) && defined(__APPLE__) && !defined(__APPLE_EMBEDDED_SIMULATOR__)",
)
WEB = System(
    name="web",
    machines=("wasm32",),
    triplet_pattern="wasi",
    zig_system="wasi",  # only for its headers: nothing of its libc is linked
    flags=("-fno-PIC",),
    form="npm",
    has_self_test=False,  # `tnncc check` runs these builds in Node
)

SYSTEMS = {system.name: system for system in (LINUX, WINDOWS, MACOS, ANDROID, IOS, WEB)}
