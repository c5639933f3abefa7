"""What can be read off the files that are built for Windows and macOS."""

import hashlib
import struct
import zipfile

import lief
import pytest
from system_builds import PICTURES, classifier, zig_cc

import harness
import tnncc
from harness import declared_functions, needs, run
from tnncc.runtime.package import read_manifest

TAGS = {
    "windows-x86_64": "win_amd64",
    "windows-arm64": "win_arm64",
    "macos-arm64": "macosx_12_0_arm64",
    "macos-x86_64": "macosx_12_0_x86_64",
}
CALLER = harness.ROOT / "tests/systems/self_test_caller.c"


# zig takes a minute to build its C runtime for each of Windows' machines.
TARGETS = [pytest.param(name, marks=pytest.mark.slow) if name == "windows-arm64" else name for name in TAGS]


@pytest.fixture(scope="module", params=TARGETS)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("binaries") / "ein Ordner für Modelle" / "net"
    wheel = tnncc.compile(classifier(), folder, target=request.param, wheel=True, library=True, **PICTURES)
    return request.param, folder, wheel


def windows_exports(path, machine):
    binary = lief.PE.parse(path)
    assert binary.header.machine.name == {"x86_64": "AMD64", "arm64": "ARM64"}[machine]
    assert binary.header.has_characteristic(lief.PE.Header.CHARACTERISTICS.DLL)
    assert binary.optional_header.major_subsystem_version <= 10
    others = {each.name for each in binary.imports if not each.name.startswith("api-ms-win-crt-")}
    assert others == {"KERNEL32.dll", *(["python3.dll"] if path.suffix == ".pyd" else [])}
    return {entry.name for entry in binary.get_export().entries}


def check_signature(path, signature):
    """An ad hoc signature has the hash of each page before it. An Arm Mac loads no code without one."""
    data, blob = path.read_bytes(), bytes(signature.content)
    start = blob.index(b"\xfa\xde\x0c\x02")  # the code directory
    hashes, _, _, pages, signed_bytes, size, _, _, page_bits = struct.unpack_from(">5I4B", blob, start + 16)
    assert signed_bytes == signature.data_offset
    found = [hashlib.sha256(data[:signed_bytes][i << page_bits : i + 1 << page_bits]).digest() for i in range(pages)]
    assert b"".join(found) == blob[start + hashes :][: pages * size]


def macos_exports(path, machine):
    binary = lief.parse(path)
    assert binary.header.cpu_type.name == machine.upper()
    assert (binary.build_version.platform.name, list(binary.build_version.minos)) == ("MACOS", [12, 0, 0])
    loaded = {each.name for each in binary.libraries if each.command.name != "ID_DYLIB"}
    assert loaded == {"/usr/lib/libSystem.B.dylib"}
    looked_up = {each.name for each in binary.imported_symbols if each.library_ordinal != 1}
    assert all(name.lstrip("_").startswith("Py") for name in looked_up) and bool(looked_up) == (path.suffix == ".so")
    if path.suffix == ".dylib":
        assert binary.get(lief.MachO.LoadCommand.TYPE.ID_DYLIB).name == "@rpath/libnet.dylib"
    if machine == "arm64":
        check_signature(path, binary.code_signature)
    return {each.name[1:] for each in binary.exported_symbols} - {"__dso_handle", "_mh_dylib_header"}


def test_formats_versions_exports_and_imports(built):
    target, folder, _ = built
    system, machine = target.split("-")
    exports, extension, library = {
        "windows": (windows_exports, "*.pyd", "net.dll"),
        "macos": (macos_exports, "*.abi3.so", "libnet.dylib"),
    }[system]
    assert exports(next(folder.glob(extension)), machine) == {"PyInit_tnncc_core"}
    assert exports(folder / library, machine) == declared_functions(folder / "net.h")


def test_the_checksum_covers_the_kernels_and_not_what_signing_changes(built):
    target, folder, _ = built
    entry = read_manifest(folder)["variants"][0]
    (path,), (start, stop) = folder.glob(f"{entry['module']}.*"), entry["module_checked"]
    binary = lief.parse(path)
    if target.startswith("macos"):
        headers, text, signed = (
            32 + binary.header.sizeof_cmds + 16,
            binary.get_section("__text"),
            binary.get_segment("__LINKEDIT").file_offset,
        )
    else:
        headers, text, signed = binary.sizeof_headers, binary.get_section(".text"), path.stat().st_size
    assert headers <= start <= text.offset + 4096 and text.offset + text.size <= stop == signed


def test_the_wheel_has_the_tag_and_only_the_python_package(built):
    target, _, wheel = built
    assert wheel.name.endswith(f"-cp310-abi3-{TAGS[target]}.whl")
    members = zipfile.ZipFile(wheel).namelist()
    assert "net/__main__.py" in members
    assert not [name for name in members if name.endswith((".dll", ".lib", ".dylib", ".a", ".h", ".cmake"))]


def test_a_program_links_with_each_library_that_cmake_finds(built, tmp_path):
    needs("cmake")
    target, folder, _ = built
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(p NONE)\nfind_package(net REQUIRED)\n"
        "get_target_property(shared net::shared IMPORTED_IMPLIB)\n"
        "get_target_property(static net::static IMPORTED_LOCATION)\n"
        'file(WRITE found "${shared}\\n${static}")\n'
    )
    run("cmake", ".", f"-Dnet_DIR={folder}", cwd=tmp_path)
    system, machine = target.replace("arm64", "aarch64").split("-")
    shared, static = (tmp_path / "found").read_text().splitlines()
    for library in (shared, static):
        zig_cc(f"{machine}-{system}", CALLER, "-I", folder, library, "-o", "caller.exe", cwd=tmp_path)


def test_here_it_says_what_to_rebuild(built):
    target, folder, _ = built
    system = {"windows": "Windows", "macos": "macOS"}[target.partition("-")[0]]
    with pytest.raises(ImportError, match=f"compiled for {system} .*, but this is Linux .*: rebuild it with --target"):
        tnncc.load_package(folder)
    assert f"compiled for {system}" in harness.cli("bench", folder, check=False).stderr
