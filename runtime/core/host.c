/* The core's view of this computer, for the compiler, which loads this file as a shared library. */

#include "core.c"

int host_has(const char *feature) { return cpu_has(feature); }
int host_cpus(void) { return usable_cpus(); }
