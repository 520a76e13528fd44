/*
 * Errors are GErrors in one domain. The code tells the caller how to react. The message names the
 * operation, the object and, where known, the remedy.
 */
#pragma once

#include <glib.h>

#define SANDPIT_ERROR (sandpit_error_quark())
GQuark sandpit_error_quark(void);

/* Cluster nodes of different releases exchange these values, so add new codes at the end. */
typedef enum {
    ERROR_FAILED,
    ERROR_INVALID, /* the request is malformed */
    ERROR_NOT_FOUND,
    ERROR_CONFLICT, /* a name or port is in use */
    ERROR_DENIED,   /* forbidden by policy */
    ERROR_LIMIT,    /* a size or count limit was exceeded */
    ERROR_TIMEOUT,
    ERROR_CANCELLED,
    ERROR_LOST, /* the peer is unreachable or has disconnected */
} ErrorCode;

void error_set(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Like error_set(), but derives the code from errno and appends ": " and strerror(errno). */
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* These set the error and evaluate to a function's failure value: false or nullptr. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_null(...) (error_set(__VA_ARGS__), nullptr)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), false)
#define fail_errno_null(...) (error_set_errno(__VA_ARGS__), nullptr)

/* These move `*cause` into `error`, and evaluate to false or nullptr. */
bool fail_with(GError **error, GError **cause);
#define fail_with_null(...) (fail_with(__VA_ARGS__), nullptr)

static inline bool error_is(const GError *error, ErrorCode code)
{
    return g_error_matches(error, SANDPIT_ERROR, (int)code);
}

/* Logs one line to stderr. Use it for errors that cannot be returned to a caller. */
void log_warning(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Declares that stderr is a log file, which log_warning() truncates when it reaches `max_bytes`. */
void set_warning_log_limit(size_t max_bytes);

/* Redirects warnings to `handler`, or back to stderr if `handler` is nullptr. */
void set_warning_handler(void (*handler)(void *data, const char *message), void *data);
