#include "fs/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void free_pointer(void *address)
{
    free(*(void **)address);
}

static void *check_allocation(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

void *xalloc(size_t size)
{
    return check_allocation(calloc(1, size));
}

void *xrealloc(void *memory, size_t size)
{
    return check_allocation(realloc(memory, size));
}

char *xformat(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return check_allocation(length < 0 ? nullptr : text);
}

char *path_join(const char *directory, const char *name)
{
    return xformat("%s%s%s", directory, *directory ? "/" : "", name);
}

char *make_unique_name(const char *prefix)
{
    unsigned long long suffix;
    if (getentropy(&suffix, sizeof suffix) != 0)
        abort();
    return xformat("%s%016llx", prefix, suffix);
}
