/* Each thread's message about its last failed call. */

void start_message(void);
__attribute__((format(printf, 1, 2))) void explain(const char *format, ...); /* adds to it */
const char *last_message(void);

#define FAIL(status, ...) (start_message(), explain(__VA_ARGS__), status)
