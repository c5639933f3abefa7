/* What the library asks of the operating system and the CPU, besides POSIX threads. */

#include <stdbool.h>
#include <stddef.h>

bool cpu_has(const char *feature); /* by Linux's name for it */
int usable_cpus(void);

/* These return null and set errno if they fail. */
void *map_zeros(size_t bytes); /* aligned to a page */
void *map_file(const char *path, size_t *bytes);
void unmap(void *memory, size_t bytes);
