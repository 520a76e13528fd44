/*
 * HTTP/1.1 requests and responses. The result does not depend on how the input is split, and a
 * message that is parsed and written again parses to the same message.
 */
#include "../lib/target.h"

#include "http/http1.h"

static bool is_printable(const char *text)
{
    while (*text && (*text == '\t' || !g_ascii_iscntrl(*text)))
        text++;
    return !*text;
}

static void check_head(const HttpHead *head)
{
    g_assert_true(head->method ? http_is_token(head->method) && is_printable(head->target)
                               : head->status >= 100 && is_printable(head->reason));
    const HttpHeaders *headers = &head->headers;
    unsigned framing_count = 0;
    for (size_t i = 0; i < headers->count; i++) {
        const char *name = headers->items[i].name, *value = headers->items[i].value;
        g_assert_true(http_is_token(name) && is_printable(value) &&
                      http_headers_get(headers, name));
        framing_count += g_ascii_strcasecmp(name, "content-length") == 0 ||
                         g_ascii_strcasecmp(name, "transfer-encoding") == 0;
    }
    g_assert_cmpuint(framing_count, <=, 1);
    g_assert_true(http_headers_has_item(headers, "Transfer-Encoding", "chunked") ==
                  (head->body_length == HTTP_CHUNKED));
}

static bool fiber_fn relay_message(Http1 *http, bool is_request, GError **error)
{
    g_auto(HttpHead) head = {};
    g_autoptr(GString) body = g_string_new(nullptr);
    if (!(is_request ? http1_read_request(http, &head, nullptr, error)
                     : http1_read_response(http, "GET", &head, nullptr, error)))
        return false;
    bool has_body = !http1_body_is_read(http);
    if (has_body && !stream_read_all(&http->body, body, SIZE_MAX, nullptr, error))
        return false;
    g_assert_true(!has_body || head.body_length < 0 || (size_t)head.body_length == body->len);
    g_assert_true(http1_body_is_read(http) ||
                  (!is_request && head.body_length == HTTP_UNTIL_CLOSE));

    check_head(&head);
    http_headers_remove(&head.headers, "Content-Length");
    http_headers_remove(&head.headers, "Transfer-Encoding");
    int64_t body_length = has_body ? head.body_length : 0;
    if (is_request)
        http1_begin_request(http, head.method, head.target, &head.headers, body_length);
    else
        http1_begin_response(http, head.status, head.reason, &head.headers, body_length);
    if (!stream_write(&http->body, body->str, body->len, nullptr, error))
        return false;
    return http1_end_message(http, nullptr, error);
}

/* Relays messages to `out` until one fails, and returns that error's code. */
static int fiber_fn relay_messages(Input input, bool is_request, uint8_t split_seed, GString *out)
{
    g_autoptr(Http1) http = http1_new(input_stream_new(input, split_seed, out));
    g_autoptr(GError) error = nullptr;
    while (relay_message(http, is_request, &error))
        continue;
    g_assert_true(error_is(error, ERROR_INVALID) || error_is(error, ERROR_LIMIT) ||
                  error_is(error, ERROR_LOST));
    return error->code;
}

static void fiber_fn check_input(Input input)
{
    uint8_t split_seed = input_read_byte(&input), padding = input_read_byte(&input);
    bool is_request = !(input.length >= 5 && memcmp(input.bytes, "HTTP/", 5) == 0);

    /* Fuzzer inputs are shorter than the parser's buffer, so the first `~` is repeated. */
    g_autoptr(GString) sent = g_string_new_len(input.bytes, (gssize)input.length);
    const char *tilde = strchr(sent->str, '~');
    g_autofree char *tildes = g_strnfill(tilde ? padding * (size_t)129 : 0, '~');
    g_string_insert(sent, tilde ? tilde - sent->str : 0, tildes);

    g_autoptr(GString) unsplit_output = g_string_new(nullptr), split_output = g_string_new(nullptr),
                       second_output = g_string_new(nullptr);
    input = (Input){.bytes = sent->str, .length = sent->len};
    g_assert_cmpint(relay_messages(input, is_request, 0, unsplit_output), ==,
                    relay_messages(input, is_request, split_seed, split_output));
    g_assert_true(g_string_equal(unsplit_output, split_output));

    /* Writing adds a framing header and spaces, which can take a head over the limits. */
    input = (Input){.bytes = unsplit_output->str, .length = unsplit_output->len};
    int error_code = relay_messages(input, is_request, 0, second_output);
    g_assert_true(error_code == ERROR_LIMIT ||
                  (error_code == ERROR_LOST && g_string_equal(unsplit_output, second_output)));
}

static const Input seeds[] = {
    INPUT("\1\1POST /mcp HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}\r\nGET / "
          "HTTP/1.0\r\n\r\n"),
    INPUT(
        "\2\1PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n0\r\nA: b\r\n\r\n"),
    INPUT("\3\xfeGET / HTTP/1.1\r\nA: ~\r\n\r\nGET / HTTP/1.1\r\nContent-Length: 1\r\n\r\na"),
    INPUT("\4\xffHTTP/1.1 204 No Content\r\nContent-Length: 9\r\n\r\nHTTP/1.0 200\r\n\r\n~ to the "
          "end"),
    {},
};

const Target target_http1 = {
    .name = "http1",
    .sources = "http/http1 http/headers",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "\r\n \r\n\r\n HTTP/1.1 Content-Length:1\r\n a:b\r\n 0\r\n ~ "
                  "Transfer-Encoding:chunked\r\n ffffffffffffffff 9223372036854775807",
};
