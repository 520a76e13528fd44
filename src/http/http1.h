/*
 * HTTP/1.1 framing over a stream, for the server, the reverse proxy and protocol upgrades. Ordinary
 * client requests use libcurl (http_client.h).
 *
 * The parser is strict: it rejects any message that two parsers could frame differently, and
 * repairs nothing. One fiber may read while another writes.
 */
#pragma once

#include "http/headers.h"
#include "io/stream.h"

constexpr int HTTP_MAX_HEAD_BYTES = 32 * 1024;
constexpr int HTTP_MAX_HEADERS = 100;
constexpr int HTTP_MAX_STATUS = 999;

/* A body length is a byte count or one of these values. */
constexpr int64_t HTTP_CHUNKED = -1;
constexpr int64_t HTTP_UNTIL_CLOSE = -2;

/* Zero-initialize it before reading. Its strings contain no control character except tab. */
typedef struct {
    const char *method, *target; /* requests only */
    int status;                  /* responses only */
    const char *reason;          /* responses only */
    char *start_line;            /* storage for the strings above */
    HttpHeaders headers;
    int64_t body_length;
    bool is_1_0;
} HttpHead;

void http_head_clear(HttpHead *head);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpHead, http_head_clear)

typedef struct {
    /* Reads the body of the current inbound message, and writes that of the outbound message. */
    Stream body;
    /* Transfers unframed bytes after the last head, for upgrades and tunnels. */
    Stream raw;
} Http1;

/* Takes ownership of `transport`. Never call stream_free() on `body` or `raw`. */
Http1 *http1_new(Stream *transport);
void http1_free(Http1 *http);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Http1, http1_free)

/* Waits until input is available. Fails with ERROR_LOST if the peer closes first. */
bool fiber_fn http1_wait_readable(Http1 *http, Scope *scope, GError **error);

/*
 * Waits for the peer to close, and buffers any input that arrives meanwhile. HTTP_MAX_HEAD_BYTES of
 * such input counts as a close. Fails if `scope` ends first.
 */
bool fiber_fn http1_wait_for_close(Http1 *http, Scope *scope, GError **error);

/* Here and in reads of `body`, malformed input is ERROR_INVALID and oversized input ERROR_LIMIT. */
bool fiber_fn http1_read_request(Http1 *http, HttpHead *head, Scope *scope, GError **error);
bool fiber_fn http1_read_response(Http1 *http, const char *method, HttpHead *head, Scope *scope,
                                  GError **error);

/* Whether the body of the current inbound message has been read completely. */
bool http1_body_is_read(const Http1 *http);

/*
 * These buffer a message head, and add the framing header for `body_length`. `headers` may be
 * nullptr. The head is sent by the first write to `body`, even an empty one, or by
 * http1_end_message(). A nullptr `reason` selects the standard reason phrase.
 */
void http1_begin_request(Http1 *http, const char *method, const char *target,
                         const HttpHeaders *headers, int64_t body_length);
void http1_begin_response(Http1 *http, int status, const char *reason, const HttpHeaders *headers,
                          int64_t body_length);

/* Sends the rest of the outbound message, including the last chunk of a chunked body. */
bool fiber_fn http1_end_message(Http1 *http, Scope *scope, GError **error);
