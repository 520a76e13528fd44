#include "server/log.h"

#include "base/units.h"
#include "base/utf8.h"
#include "io/thread_pool.h"

#include <string.h>
#include <unistd.h>

constexpr size_t MAX_BUFFERED_BYTES = 4 * MiB;
constexpr int64_t BATCH_DELAY_MS = 20;
constexpr int64_t CLOSE_TIMEOUT_MS = 2000;
constexpr unsigned MAX_RATE_LIMITED_PER_SECOND = 10;
constexpr size_t MAX_FIELD_BYTES = 200;
constexpr size_t MAX_FIELD_ITEMS = 50;

struct ServerLog {
    GString *buffer;
    json_int_t dropped_count; /* since the last buffered line */
    int64_t window_second;    /* the current window of the rate limit */
    unsigned window_count;
    WaitQueue line_added;
    FiberGroup writer;
    bool is_closing;
};

static void write_to_stderr(void *data)
{
    const char *text = data;
    size_t length = strlen(text);
    for (size_t offset = 0; offset < length;) {
        ssize_t count = write(STDERR_FILENO, text + offset, length - offset);
        if (count < 0)
            return;
        offset += (size_t)count;
    }
}

/* Writes lines in delayed batches, so that logging adds no latency to a call. */
static void fiber_fn write_batches(void *data)
{
    ServerLog *log = data;
    Scope *scope = &log->writer.scope;
    while (log->buffer->len || !log->is_closing) {
        if (!log->buffer->len) {
            waitq_wait(&log->line_added, scope, nullptr);
            scope_sleep(scope, log->is_closing ? 0 : BATCH_DELAY_MS, nullptr);
            continue;
        }
        char *text = g_string_free(log->buffer, false);
        log->buffer = g_string_new(nullptr);
        if (!thread_pool_run_cancellable(scope, write_to_stderr, text, g_free, nullptr))
            return;
        g_free(text);
    }
}

static void on_warning(void *log, const char *message)
{
    server_log_write(log, "warning", json_pack("{s:o}", "message", json_new_from_text(message)));
}

ServerLog *server_log_new(void)
{
    ServerLog *log = g_new0(ServerLog, 1);
    log->buffer = g_string_new(nullptr);
    fiber_group_init(&log->writer, nullptr);
    fiber_group_spawn(&log->writer, write_batches, log);
    set_warning_handler(on_warning, log);
    return log;
}

void fiber_fn server_log_free(ServerLog *log)
{
    log->is_closing = true;
    scope_set_timeout(&log->writer.scope, CLOSE_TIMEOUT_MS);
    fiber_group_wait(&log->writer);
    set_warning_handler(nullptr, nullptr);
    fiber_group_clear(&log->writer);
    g_string_free(log->buffer, true);
    g_free(log);
}

static void drop_line(ServerLog *log, json_t *fields)
{
    log->dropped_count++;
    json_decref(fields);
}

void server_log_write(ServerLog *log, const char *event, json_t *fields)
{
    if (log->buffer->len >= MAX_BUFFERED_BYTES) {
        drop_line(log, fields);
        return;
    }
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format_iso8601(now);
    g_autoptr(json_t) line =
        json_pack("{s:s, s:s, s:o*}", "time", time, "event", event, "leftOut",
                  log->dropped_count ? json_integer(log->dropped_count) : nullptr);
    json_object_update_new(line, fields);
    log->dropped_count = 0;
    json_append(log->buffer, line);
    g_string_append_c(log->buffer, '\n');
    waitq_wake(&log->line_added);
}

void server_log_write_rate_limited(ServerLog *log, const char *event, json_t *fields)
{
    int64_t second = get_time_ms() / 1000;
    log->window_count = second == log->window_second ? log->window_count + 1 : 1;
    log->window_second = second;
    if (log->window_count <= MAX_RATE_LIMITED_PER_SECOND)
        server_log_write(log, event, fields);
    else
        drop_line(log, fields);
}

/* Returns at most MAX_FIELD_BYTES of the string `object[key]`, or nullptr. */
static json_t *truncate_member(const json_t *object, const char *key)
{
    const char *text = json_get_string(object, key);
    if (!text)
        return nullptr;
    return json_new_from_bytes(text,
                               utf8_get_truncated_length(text, strlen(text), MAX_FIELD_BYTES));
}

/* Returns the distinct values of `key` in the array `objects`, or nullptr if there are none. */
static json_t *list_distinct_members(const json_t *objects, const char *key)
{
    g_autoptr(json_t) seen = json_object();
    g_autoptr(json_t) values = json_array();
    for (size_t i = 0; i < json_array_size(objects) && json_array_size(values) < MAX_FIELD_ITEMS;
         i++) {
        g_autoptr(json_t) value = truncate_member(json_array_get(objects, i), key);
        if (value && !json_object_get(seen, json_string_value(value))) {
            json_object_set(seen, json_string_value(value), value);
            json_array_append(values, value);
        }
    }
    return json_array_size(values) ? g_steal_pointer(&values) : nullptr;
}

typedef struct {
    const json_t *code;
    char *digest;
} DigestJob;

static void compute_digest(void *data)
{
    DigestJob *job = data;
    job->digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, json_string_value(job->code),
                                                (gssize)json_string_length(job->code));
}

/* Returns {bytes, sha256}, or nullptr if `code` is not a string. */
static json_t *fiber_fn describe_code(const json_t *code)
{
    if (!json_is_string(code))
        return nullptr;
    DigestJob job = {.code = code};
    thread_pool_run_if_large(json_string_length(code), compute_digest, &job);
    g_autofree char *digest = job.digest;
    return json_pack("{s:I, s:s}", "bytes", (json_int_t)json_string_length(code), "sha256", digest);
}

json_t *fiber_fn server_log_describe_call(const json_t *params, const json_t *result)
{
    const json_t *arguments = json_object_get(params, "arguments");
    const json_t *approve = json_object_get(arguments, "approve");
    const json_t *calls = json_object_get(json_object_get(result, "structuredContent"), "calls");
    const char *sandbox_key = json_object_get(arguments, "name") ? "name" : "container_id";
    const char *code_key = json_object_get(arguments, "code") ? "code" : "script";
    return json_pack("{s:o*, s:o*, s:o*, s:o*, s:o*, s:O*, s:o*}", "tool",
                     truncate_member(params, "name"), "sandbox",
                     truncate_member(arguments, sandbox_key), "image",
                     truncate_member(arguments, "image"), "packages",
                     list_distinct_members(json_object_get(arguments, "dependencies"), "name"),
                     "code", describe_code(json_object_get(arguments, code_key)), "approve",
                     json_is_boolean(approve) ? approve : nullptr, "called",
                     list_distinct_members(calls, "path"));
}
