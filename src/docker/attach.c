#include "docker/attach.h"

#include "base/hash.h"
#include "docker/request.h"
#include "docker/transport.h"
#include "http/http1.h"

#include <string.h>

constexpr size_t HEADER_BYTES = 8;
constexpr size_t HEADER_LENGTH_OFFSET = 4;
constexpr uint8_t STDOUT_STREAM_TYPE = 1;
constexpr size_t MAX_STDERR_BYTES = 1024;

typedef struct {
    Stream stream;
    Http1 *http;
    GBytes *padding;
    uint8_t header[HEADER_BYTES]; /* stream type, three zero bytes, big-endian payload length */
    size_t header_bytes;
    size_t frame_remaining_bytes;
    GString *stderr_text;
} AttachStream;

/* Moves the stdout payloads in `bytes` to the start of `bytes`, and returns their total length. */
static size_t extract_stdout(AttachStream *self, char *bytes, size_t length)
{
    size_t stdout_length = 0;
    for (size_t offset = 0; offset < length;) {
        if (self->frame_remaining_bytes == 0) {
            self->header[self->header_bytes++] = (uint8_t)bytes[offset++];
            self->header_bytes %= HEADER_BYTES;
            for (size_t i = HEADER_LENGTH_OFFSET; self->header_bytes == 0 && i < HEADER_BYTES; i++)
                self->frame_remaining_bytes = self->frame_remaining_bytes << 8 | self->header[i];
            continue;
        }
        size_t count = MIN(self->frame_remaining_bytes, length - offset);
        if (self->header[0] == STDOUT_STREAM_TYPE) {
            memmove(bytes + stdout_length, bytes + offset, count);
            stdout_length += count;
        } else {
            size_t capacity = MAX_STDERR_BYTES - self->stderr_text->len;
            g_string_append_len(self->stderr_text, bytes + offset, (gssize)MIN(count, capacity));
        }
        offset += count;
        self->frame_remaining_bytes -= count;
    }
    return stdout_length;
}

static ssize_t fiber_fn attach_stream_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                           GError **error)
{
    AttachStream *self = (AttachStream *)stream;
    ssize_t count;
    while ((count = stream_read(&self->http->raw, buffer, size, scope, error)) > 0) {
        size_t stdout_length = extract_stdout(self, buffer, (size_t)count);
        if (stdout_length)
            return (ssize_t)stdout_length;
    }
    if (count < 0 || self->stderr_text->len == 0)
        return count;
    error_set(error, ERROR_LOST, "%s", g_strchomp(self->stderr_text->str));
    return -1;
}

static bool fiber_fn attach_stream_write(Stream *stream, const void *data, size_t length,
                                         Scope *scope, GError **error)
{
    AttachStream *self = (AttachStream *)stream;
    if (length == 0 || !g_ascii_isxdigit(((const char *)data)[length - 1]))
        return stream_write(&self->http->raw, data, length, scope, error);

    /* Copying costs less than a second write, which would wake the engine twice. */
    size_t padding_length;
    const void *padding = g_bytes_get_data(self->padding, &padding_length);
    g_autofree char *padded = g_malloc(length + padding_length);
    memcpy(mempcpy(padded, data, length), padding, padding_length);
    return stream_write(&self->http->raw, padded, length + padding_length, scope, error);
}

static void attach_stream_shutdown(Stream *stream)
{
    stream_shutdown(&((AttachStream *)stream)->http->raw);
}

static void attach_stream_free(Stream *stream)
{
    AttachStream *self = (AttachStream *)stream;
    http1_free(self->http);
    g_bytes_unref(self->padding);
    g_string_free(self->stderr_text, true);
    g_free(self);
}

Stream *attach_stream_new(Stream *raw, GBytes *padding)
{
    static const StreamClass class = {
        .read = attach_stream_read,
        .write = attach_stream_write,
        .shutdown = attach_stream_shutdown,
        .free = attach_stream_free,
    };
    AttachStream *self = g_new(AttachStream, 1);
    *self = (AttachStream){
        .stream.class = &class,
        .http = http1_new(raw),
        .padding = g_bytes_ref(padding),
        .stderr_text = g_string_new(nullptr),
    };
    return &self->stream;
}

static Stream *fiber_fn request_upgrade(Engine *engine, const char *path, const char *body,
                                        GBytes *padding, HttpHead *response, Scope *scope,
                                        GError **error)
{
    g_autofree char *target = g_strconcat("/v", engine->version, path, nullptr);
    Stream *raw = transport_connect(engine->endpoint, scope, error);
    if (!raw)
        return nullptr;
    g_autoptr(Stream) stream = attach_stream_new(raw, padding);
    Http1 *http = ((AttachStream *)stream)->http;

    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Host", "docker");
    http_headers_add(&headers, "Connection", "Upgrade");
    http_headers_add(&headers, "Upgrade", "tcp");
    http_headers_add(&headers, "Content-Type", "application/json");
    http1_begin_request(http, "POST", target, &headers, (int64_t)strlen(body));
    if (!stream_write(&http->body, body, strlen(body), scope, error))
        return nullptr;
    if (!http1_end_message(http, scope, error))
        return nullptr;
    if (!http1_read_response(http, "POST", response, scope, error))
        return nullptr;
    return g_steal_pointer(&stream);
}

static Stream *fiber_fn open_stream(Engine *engine, const char *path, const char *body,
                                    GBytes *padding, Scope *scope, GError **error)
{
    if (!engine_connect(engine, scope, error))
        return nullptr;
    g_auto(Scope) request_scope = {};
    scope_init(&request_scope, scope, ENGINE_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_auto(HttpHead) response = {};
    g_autoptr(Stream) stream =
        request_upgrade(engine, path, body, padding, &response, &request_scope, &cause);
    if (!stream) {
        engine_propagate_error(&cause, "POST", path, scope, error);
        g_prefix_error(error, "cannot attach to the container: ");
        return nullptr;
    }
    if (response.status == 101 || response.status == 200)
        return g_steal_pointer(&stream);
    engine_read_error(response.status, &((AttachStream *)stream)->http->body, &request_scope,
                      error);
    return nullptr;
}

static char *generate_detach_keys(void)
{
    g_autofree char *digits = hash_generate_random_id(32);
    GString *keys = g_string_new(nullptr);
    for (const char *digit = digits; *digit; digit++)
        g_string_append_printf(keys, "%s%c", digit == digits ? "" : ",", *digit);
    return g_string_free(keys, false);
}

Stream *fiber_fn container_attach(Engine *engine, const char *name, GBytes *padding, Scope *scope,
                                  GError **error)
{
    g_autofree char *keys = generate_detach_keys();
    g_autofree char *path = engine_format_path(
        "/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=%s", name, keys);
    return open_stream(engine, path, "", padding, scope, error);
}

Stream *fiber_fn container_exec(Engine *engine, const char *name, const char *const *argv,
                                GBytes *padding, Scope *scope, GError **error)
{
    g_autofree char *keys = generate_detach_keys();
    g_autoptr(json_t) config =
        json_pack("{s:o, s:s, s:b, s:b, s:b}", "Cmd", json_new_from_strv(argv), "DetachKeys", keys,
                  "AttachStdin", true, "AttachStdout", true, "AttachStderr", true);
    g_autofree char *create_path = engine_format_path("/containers/%s/exec", name);
    g_autoptr(json_t) exec = engine_call(engine, "POST", create_path, config, scope, error);
    if (!exec)
        return nullptr;
    g_autofree char *path = engine_format_path("/exec/%s/start", json_get_string(exec, "Id") ?: "");
    return open_stream(engine, path, "{}", padding, scope, error);
}
