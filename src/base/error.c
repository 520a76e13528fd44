#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

GQuark sandpit_error_quark(void)
{
    return g_quark_from_static_string("sandpit");
}

void error_set(GError **error, ErrorCode code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(SANDPIT_ERROR, (int)code, format, args));
    va_end(args);
}

void error_set_errno(GError **error, const char *format, ...)
{
    int saved_errno = errno;
    va_list args;
    va_start(args, format);
    g_autofree char *operation = g_strdup_vprintf(format, args);
    va_end(args);

    ErrorCode code = ERROR_FAILED;
    if (saved_errno == ENOENT)
        code = ERROR_NOT_FOUND;
    else if (saved_errno == EADDRINUSE)
        code = ERROR_CONFLICT;
    else if (saved_errno == EPIPE || saved_errno == ECONNRESET || saved_errno == ECONNREFUSED)
        code = ERROR_LOST;
    error_set(error, code, "%s: %s", operation, g_strerror(saved_errno));
}

bool fail_with(GError **error, GError **cause)
{
    g_propagate_error(error, g_steal_pointer(cause));
    return false;
}

static size_t max_log_bytes; /* 0 unless stderr is our own log file */
static void (*warning_handler)(void *data, const char *message);
static void *warning_handler_data;

void set_warning_log_limit(size_t max_bytes)
{
    max_log_bytes = max_bytes;
}

void set_warning_handler(void (*handler)(void *data, const char *message), void *data)
{
    warning_handler = handler;
    warning_handler_data = data;
}

void log_warning(const char *format, ...)
{
    if (max_log_bytes && lseek(STDERR_FILENO, 0, SEEK_END) >= (off_t)max_log_bytes &&
        ftruncate(STDERR_FILENO, 0) == 0)
        (void)fputs("sandpit: the log reached its size limit and was truncated\n", stderr);

    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    if (warning_handler)
        warning_handler(warning_handler_data, message);
    else
        (void)fprintf(stderr, "sandpit: %s\n", message);
}
