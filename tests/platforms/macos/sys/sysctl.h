/* Stands in for the calls of macOS, on Linux. The environment holds what `sysctlbyname` knows. */
#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

/* Sizes have 64 bits, other numbers 32, and the rest is text. */
static int sysctlbyname(const char *name, void *value, size_t *bytes, void *new_value, size_t new_bytes) {
    char *text = getenv(name), *end;
    if (!text) return errno = ENOENT, -1;
    long long number = strtoll(text, &end, 10);
    size_t needed = *end ? strlen(text) + 1 : strstr(name, "size") ? 8 : 4;
    if (needed > *bytes) return errno = ENOMEM, -1;
    memcpy(value, *end ? (void *)text : &number, *bytes = needed);
    return 0;
}

#define sem_init(...) (errno = ENOSYS, -1)
