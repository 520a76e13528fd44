#include "http/curl_transfer.h"

#include "base/env.h"

#include <string.h>

constexpr long DEFAULT_CONNECT_TIMEOUT_MS = 15'000;
constexpr long MAX_CACHED_CONNECTIONS = 32;

typedef struct {
    uv_poll_t poll;
    curl_socket_t fd;
} CurlSocket;

static CURLM *multi;
static uv_timer_t timer;
static char *extra_ca_pem; /* the contents of NODE_EXTRA_CA_CERTS, or nullptr */

static void run_socket_action(curl_socket_t fd, int events)
{
    int count;
    curl.multi_socket_action(multi, fd, events, &count);
    for (const CURLMsg *message; (message = curl.multi_info_read(multi, &count));) {
        CurlTransfer *transfer = nullptr;
        curl.easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        transfer->is_done = true;
        transfer->result = message->data.result;
        waitq_wake(&transfer->changed);
    }
}

static void on_socket_ready(uv_poll_t *poll, int status, int events)
{
    int readable = status < 0 || events & UV_READABLE ? CURL_CSELECT_IN : 0;
    int writable = status < 0 || events & UV_WRITABLE ? CURL_CSELECT_OUT : 0;
    run_socket_action(container_of(poll, CurlSocket, poll)->fd, readable | writable);
}

static void free_socket(uv_handle_t *poll)
{
    g_free(container_of(poll, CurlSocket, poll));
}

static int watch_socket(CURL *, curl_socket_t fd, int action, void *, CurlSocket *socket)
{
    if (action == CURL_POLL_REMOVE) {
        if (socket)
            uv_close((uv_handle_t *)&socket->poll, free_socket);
        return 0;
    }
    if (!socket) {
        socket = g_new0(CurlSocket, 1);
        socket->fd = fd;
        uv_poll_init_socket(fiber_get_loop(), &socket->poll, fd);
        curl.multi_assign(multi, fd, socket);
    }
    int events =
        (action & CURL_POLL_IN ? UV_READABLE : 0) | (action & CURL_POLL_OUT ? UV_WRITABLE : 0);
    uv_poll_start(&socket->poll, events, on_socket_ready);
    return 0;
}

static void on_timeout(uv_timer_t *)
{
    run_socket_action(CURL_SOCKET_TIMEOUT, 0);
}

static int set_timeout(CURLM *, long timeout_ms, void *)
{
    if (timeout_ms < 0)
        uv_timer_stop(&timer);
    else
        uv_timer_start(&timer, on_timeout, (uint64_t)timeout_ms, 0);
    return 0;
}

bool curl_transfer_init_library(GError **error)
{
    if (multi)
        return true;
    if (!libcurl_load(error))
        return false;
    const char *ca_path = env_get("NODE_EXTRA_CA_CERTS");
    if (ca_path && !g_file_get_contents(ca_path, &extra_ca_pem, nullptr, nullptr))
        log_warning("cannot read the certificates in %s", ca_path);
    uv_timer_init(fiber_get_loop(), &timer);
    multi = curl.multi_init();
    curl.multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl.multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timeout);
    curl.multi_setopt(multi, CURLMOPT_MAXCONNECTS, MAX_CACHED_CONNECTIONS);
    return true;
}

void curl_transfer_init(CurlTransfer *transfer, const HttpRequest *request)
{
    CURL *easy = curl.easy_init();
    *transfer = (CurlTransfer){.easy = easy};
    curl.easy_setopt(easy, CURLOPT_PRIVATE, transfer);
    curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer->error_message);
    curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl.easy_setopt(easy, CURLOPT_URL, request->url);
    curl.easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl.easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, request->unix_socket);
    curl.easy_setopt(easy, CURLOPT_PROXY, request->proxy);
    curl.easy_setopt(easy, CURLOPT_HTTPPROXYTUNNEL, (long)(request->proxy != nullptr));
    curl.easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS,
                     request->connect_timeout_ms ?: DEFAULT_CONNECT_TIMEOUT_MS);
    if (request->address) {
        g_autofree char *mapping =
            g_strdup_printf(strchr(request->address, ':') ? "::[%s]:" : "::%s:", request->address);
        transfer->connect_to = curl.slist_append(nullptr, mapping);
        curl.easy_setopt(easy, CURLOPT_CONNECT_TO, transfer->connect_to);
    }
    if ((extra_ca_pem || request->ca_pem) && !request->unix_socket) {
        /* The blob replaces the system's CA bundle, but its certificate directory still applies. */
        g_autofree char *bundle =
            g_strconcat(extra_ca_pem ?: "", "\n", request->ca_pem ?: "", nullptr);
        struct curl_blob pem = {.data = bundle, .len = strlen(bundle), .flags = CURL_BLOB_COPY};
        curl.easy_setopt(easy, CURLOPT_CAINFO_BLOB, &pem);
        curl.easy_setopt(easy, CURLOPT_PROXY_CAINFO_BLOB, &pem);
    }
}

void curl_transfer_clear(CurlTransfer *transfer)
{
    curl.multi_remove_handle(multi, transfer->easy);
    curl.easy_cleanup(transfer->easy);
    curl.slist_free_all(transfer->connect_to);
}

void curl_transfer_start(CurlTransfer *transfer, const HttpRequest *request)
{
    if (request->configure)
        request->configure(transfer->easy, request->configure_data);
    curl.multi_add_handle(multi, transfer->easy);
}

bool curl_transfer_check_result(const CurlTransfer *transfer, GError **error)
{
    if (transfer->result == CURLE_OK)
        return true;
    if (transfer->result == CURLE_ABORTED_BY_CALLBACK) /* see HttpRequest.disable_retry */
        return fail(error, ERROR_LOST, "the server closed the connection without a response");
    const char *message = transfer->error_message;
    return fail(error, ERROR_LOST, "%s", *message ? message : curl.easy_strerror(transfer->result));
}
