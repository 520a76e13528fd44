/* The server side of one HTTP connection: the request loop, and the functions that respond. */
#pragma once

#include "http/http1.h"

typedef struct HttpConnection HttpConnection;

typedef struct {
    HttpConnection *connection;
    Http1 *http;
    Scope *scope; /* cancelling it closes the connection */
    HttpHead head;
    HttpHeaders response_headers; /* a handler adds to these before it begins the response */
    bool is_last; /* close the connection after the response; a handler may set it */
    bool has_sent_continue;
} ServerRequest;

typedef void fiber_fn RequestHandler(void *data, ServerRequest *request);

/* Each may be NO_TIMEOUT. */
typedef struct {
    int64_t head_ms;   /* for a request head, and for the first byte on a new connection */
    int64_t idle_ms;   /* between requests */
    int64_t write_ms;  /* for each 256 KiB of a response */
    int64_t linger_ms; /* for discarding unread input before the connection is closed */
} HttpTimeouts;

struct HttpConnection {
    RequestHandler *handler;
    void *handler_data;
    HttpTimeouts timeouts;
    const char *client_address; /* or nullptr */
    bool is_secure;
    uint64_t
        *response_counts; /* indexed by status and incremented by response_begin(); or nullptr */
};

/* Takes ownership of `transport`, and serves requests in order until either side closes. */
void fiber_fn http_connection_serve(HttpConnection *connection, Stream *transport, Scope *scope);

/* Reads from the request body. First sends `100 Continue` if the client expects it. */
ssize_t fiber_fn request_read_body(ServerRequest *request, void *buffer, size_t size, Scope *scope,
                                   GError **error);

/* Buffers the response head (see http1_begin_response()). `content_type` may be nullptr. */
void response_begin(ServerRequest *request, int status, const char *content_type,
                    int64_t body_length);

/* Like response_begin(), for a proxied response: adds no content headers and is not counted. */
void response_begin_verbatim(ServerRequest *request, int status, const char *reason,
                             int64_t body_length);

/* These cancel `request->scope` if a write fails or times out. */
bool fiber_fn response_write(ServerRequest *request, const char *bytes, size_t length);
bool fiber_fn response_end(ServerRequest *request);

/* Sends a complete response. */
void fiber_fn response_send(ServerRequest *request, int status, const char *content_type,
                            const GString *body);

/* Sends a complete response whose body is one line of text. */
void fiber_fn response_send_text(ServerRequest *request, int status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Allows every method and header in a CORS preflight. The caller adds the allowed origin. */
void fiber_fn response_send_preflight(ServerRequest *request);
