/* http_connect(): a libcurl connection, with its proxy tunnel and TLS session, as a Stream. */
#include "http/curl_transfer.h"
#include "io/fd.h"

#include <fcntl.h>

typedef struct {
    Stream stream;
    CurlTransfer transfer;
    CURLSH *connection_cache; /* private: in the shared cache it would evict reusable connections */
    Stream *socket;           /* a duplicate of libcurl's descriptor, for polling */
} CurlStream;

static bool fiber_fn wait_for_retry(CurlStream *self, CURLcode result, int event, Scope *scope,
                                    GError **error)
{
    if (result != CURLE_AGAIN)
        return fail(error, ERROR_LOST, "%s", curl.easy_strerror(result));
    return fd_stream_wait(self->socket, event, scope, error);
}

static ssize_t fiber_fn curl_stream_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                         GError **error)
{
    CurlStream *self = (CurlStream *)stream;
    fiber_maybe_yield();
    if (!scope_check(scope, error))
        return -1;
    size_t count;
    CURLcode result;
    while ((result = curl.easy_recv(self->transfer.easy, buffer, size, &count)) != CURLE_OK) {
        if (!wait_for_retry(self, result, UV_READABLE, scope, error))
            return -1;
    }
    return (ssize_t)count;
}

static bool fiber_fn curl_stream_write(Stream *stream, const void *data, size_t length,
                                       Scope *scope, GError **error)
{
    CurlStream *self = (CurlStream *)stream;
    for (size_t offset = 0, count; offset < length; offset += count) {
        CURLcode result = curl.easy_send(self->transfer.easy, (const char *)data + offset,
                                         length - offset, &count);
        if (result != CURLE_OK && !wait_for_retry(self, result, UV_WRITABLE, scope, error))
            return false;
    }
    return true;
}

static void curl_stream_shutdown(Stream *stream)
{
    stream_shutdown(((CurlStream *)stream)->socket);
}

static void curl_stream_free(Stream *stream)
{
    CurlStream *self = (CurlStream *)stream;
    g_clear_pointer(&self->socket, stream_free);
    curl_transfer_clear(&self->transfer);
    curl.share_cleanup(self->connection_cache);
    g_free(self);
}

Stream *fiber_fn http_connect(const HttpRequest *request, Scope *scope, GError **error)
{
    static const StreamClass class = {
        .read = curl_stream_read,
        .write = curl_stream_write,
        .shutdown = curl_stream_shutdown,
        .free = curl_stream_free,
    };
    if (!curl_transfer_init_library(error))
        return nullptr;
    if (!scope_check(scope, error))
        return nullptr;
    CurlStream *self = g_new(CurlStream, 1);
    *self = (CurlStream){.stream.class = &class, .connection_cache = curl.share_init()};
    g_autoptr(Stream) stream = &self->stream;
    CurlTransfer *transfer = &self->transfer;
    curl_transfer_init(transfer, request);
    curl.share_setopt(self->connection_cache, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT);
    curl.easy_setopt(transfer->easy, CURLOPT_SHARE, self->connection_cache);
    curl.easy_setopt(transfer->easy, CURLOPT_CONNECT_ONLY, 1L);

    curl_transfer_start(transfer, request);
    while (!transfer->is_done) {
        if (!waitq_wait(&transfer->changed, scope, error))
            return nullptr;
    }
    if (!curl_transfer_check_result(transfer, error))
        return nullptr;

    curl_socket_t curl_fd = CURL_SOCKET_BAD;
    curl.easy_getinfo(transfer->easy, CURLINFO_ACTIVESOCKET, &curl_fd);
    int fd = fcntl(curl_fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return fail_errno_null(error, "cannot duplicate the connection's socket");
    self->socket = fd_stream_new(fd);
    return g_steal_pointer(&stream);
}
