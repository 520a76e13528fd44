/* An HTTP client on libcurl. The response body is read as a stream. */
#pragma once

#include "http/headers.h"
#include "http/libcurl.h"
#include "io/stream.h"

typedef struct {
    const char *method; /* nullptr for GET */
    const char *url;
    const HttpHeaders *extra_headers; /* added to, or replacing, those of libcurl; or nullptr */
    const void *body;                 /* borrowed until the response is freed */
    size_t body_length;
    const char *unix_socket;
    const char
        *address;      /* a numeric IP address to connect to, instead of resolving the URL's host */
    const char *proxy; /* tunnel through it unless NO_PROXY lists the URL's host; "" for none */
    const char *ca_pem;      /* further CA certificates that only this request trusts; or nullptr */
    long connect_timeout_ms; /* 0 for the default */
    bool *connected;         /* optional; set to whether the server may have received the request */
    bool disable_retry;      /* libcurl otherwise resends if a reused connection closes silently */
    bool decompress;         /* request a compressed body, and decompress it */
    bool follow_redirects;   /* libcurl drops credentials when the host changes */

    /* Sets further options with curl.easy_setopt(). libcurl callbacks must not yield. */
    void (*configure)(CURL *easy, void *data);
    void *configure_data;
} HttpRequest;

typedef struct {
    Stream body; /* read-only; the transfer pauses while it is not read */
    int status;
    char *reason;
    HttpHeaders headers; /* with lowercase names */
} HttpResponse;

/*
 * Returns when the response headers have arrived, whatever the status. A connection failure is
 * ERROR_LOST. Honours NODE_EXTRA_CA_CERTS, and the proxy environment variables if `request->proxy`
 * is nullptr.
 */
HttpResponse *fiber_fn http_send(const HttpRequest *request, Scope *scope, GError **error);

/* Aborts the transfer if it is still in progress. */
void http_response_free(HttpResponse *response);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpResponse, http_response_free)

/* Opens the connection that `request` would use, including its proxy and TLS. Sends no request. */
Stream *fiber_fn http_connect(const HttpRequest *request, Scope *scope, GError **error);
