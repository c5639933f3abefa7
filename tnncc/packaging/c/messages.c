/* Each thread's message about its last failed call. */

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[512];

static void start_message(void) { message[0] = 0; }

/* Adds to the message. */
__attribute__((format(printf, 1, 2))) static void explain(const char *format, ...) {
    const size_t length = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
}

#define FAIL(status, ...) (start_message(), explain(__VA_ARGS__), status)
#define IS_NULL(name) FAIL(TNNCC_BAD_ARGUMENT, "%s is null", name)

const char *NAME_error(void) { return message; }
