/* The small text files of /proc and /sys. */
#ifndef QCC_FILES_H
#define QCC_FILES_H

#include <stdarg.h>
#include <stdio.h>

enum { PATH_BYTES = 4096 };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_BYTES];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_BYTES ? fopen(path, "re") : NULL;
}

/* Like `fscanf`. What the file does not give stays as it was. */
__attribute__((format(scanf, 3, 4))) static int scan_file(const char *folder, const char *name, const char *format, ...) {
    FILE *file = open_in(folder, name);
    if (!file) return 0;
    va_list places;
    va_start(places, format);
    int count = vfscanf(file, format, places);
    va_end(places);
    fclose(file);
    return count;
}

#endif
