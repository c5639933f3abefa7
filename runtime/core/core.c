/* The runtime's core. The Python extension and the C library each include this file.
 *
 * It knows no model: it is given a `Description`. All of its functions are static, so that several models link into
 * one program. It words no message, since Python and C each have their own way to report an error.
 */

#include <string.h>

#include "kernels.h"
#include "system.h"

#include "cpu.c"
#if defined(_WIN32)
#include "windows.c"
#elif defined(__wasm__)
#include "wasm.c"
#elif defined(__linux__) && !defined(TNNCC_PLAIN_POSIX) /* the tests define that, to run what macOS does */
#include "linux.c"
#else
#include "posix.c"
#endif

#include "arenas.c"
#include "team.c"
#include "weights.c"

#include "calls.c"
