"""Measures this CPU for the cost model, and prints its entry for tnncc/targets.

python benchmarks/fit_core.py [--isa NAME]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from tnncc.targets.target import resolve_target
from tnncc.tools.peak import multiply_rates

# Prints the best of several rounds, in nanoseconds: for a cycle, for a vector load from the nearest cache, and for a
# byte from memory. A chain of dependent additions takes one cycle each on every core.
PROBE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
#define EIGHT(x) x x x x x x x x
#define ADD(sum, x) sum += x; __asm__ volatile("" : "+r"(sum));
#define BEST(count, body) ({ double best = 1e9; \
    for (int round = 0; round < 20; round++) { \
        struct timespec a, b; \
        clock_gettime(CLOCK_MONOTONIC, &a); body; clock_gettime(CLOCK_MONOTONIC, &b); \
        double each = ((b.tv_sec - a.tv_sec) * 1e9 + (b.tv_nsec - a.tv_nsec)) / (count); \
        best = each < best ? each : best; \
    } best; })

int main(void) {
    enum { TURNS = 1 << 16, BYTES = 128 << 20 };
    volatile vector *memory = memset(aligned_alloc(64, BYTES), 1, BYTES);
    long sum = 1;
    printf("%g\n", BEST(64.0 * TURNS, for (int i = 0; i < TURNS; i++) { EIGHT(EIGHT(ADD(sum, i))) }));
    printf("%g\n", BEST(64.0 * TURNS, for (int i = 0; i < TURNS; i++) { int k = 0; EIGHT(EIGHT(memory[k++];)) }));
    printf("%g\n", BEST(BYTES, for (size_t i = 0; i < BYTES / sizeof *memory; i++) memory[i]));
}
"""


def private_cache_bytes() -> int | None:
    """The second level, as the kernel lists it."""
    caches = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")
    sizes = [cache / "size" for cache in caches if (cache / "level").read_text().strip() == "2"]
    return next((int(size.read_text().strip().removesuffix("K")) << 10 for size in sizes if size.exists()), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--isa", default=(), help="default: the best that this CPU runs")
    core = resolve_target("native", parser.parse_args().isa).core
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", *core.isa.flags, f"-DVECTOR_BYTES={4 * core.isa.lanes}"]
        subprocess.run(["gcc", *flags, "-xc", "-", "-o", f"{folder}/probe"], input=PROBE, text=True, check=True)
        cycle, load, byte = map(float, subprocess.check_output([f"{folder}/probe"]).split())
    per_cycle = {each.name: round(rate * cycle, 2) for each, rate in multiply_rates(core, threads=1).items()}
    cache = private_cache_bytes() or core.cache_bytes
    print(f"# At {1 / cycle:.2f} GHz")
    speeds = f"{per_cycle}, {cycle / load:.2g}, {cache >> 10} << 10, {cycle / byte:.2g}"
    print(f'Core("NAME", {core.isa.name.upper()}, {speeds})')


if __name__ == "__main__":
    main()
