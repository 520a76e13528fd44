/* Compares the incremental SSE parser with the HTML standard's algorithm on the complete input. */
#include "../lib/target.h"

#include "base/utf8.h"
#include "http/sse.h"

typedef struct {
    GString *events, *data, *id, *last_id;
    bool is_message;
    int64_t retry_ms;
} Model;

static void collect_event(void *events, const char *data, size_t size)
{
    g_string_append_printf(events, "%zu:", size);
    g_string_append_len(events, data, (gssize)size);
}

static bool input_equals(Input text, const char *word)
{
    return text.length == strlen(word) && memcmp(text.bytes, word, text.length) == 0;
}

static void apply_line_to_model(Model *model, Input value)
{
    if (value.length == 0) {
        g_string_assign(model->last_id, model->id->str);
        if (model->is_message && model->data->len > 1)
            collect_event(model->events, model->data->str, model->data->len - 1);
        g_string_truncate(model->data, 0);
        model->is_message = true;
        return;
    }
    const char *colon = memchr(value.bytes, ':', value.length);
    Input name = input_read_bytes(&value, colon ? (size_t)(colon - value.bytes) : value.length);
    input_read_bytes(&value, value.length > 1 && value.bytes[1] == ' ' ? 2 : 1);
    g_autofree char *text = g_strndup(value.bytes, value.length);
    bool is_text = strlen(text) == value.length;
    guint64 number;

    if (input_equals(name, "data"))
        g_string_append_c(g_string_append_len(model->data, value.bytes, (gssize)value.length),
                          '\n');
    else if (input_equals(name, "event"))
        model->is_message = input_equals(value, "") || input_equals(value, "message");
    else if (input_equals(name, "id") && is_text)
        g_string_assign(model->id, text);
    else if (input_equals(name, "retry") && is_text &&
             g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT, &number, nullptr))
        model->retry_ms = (int64_t)number;
}

static void apply_stream_to_model(Model *model, Input input)
{
    const char *line = utf8_skip_bom(input.bytes, &input.length), *end = line + input.length;
    for (const char *cursor = line; cursor < end; cursor++) {
        if (*cursor != '\r' && *cursor != '\n')
            continue;
        apply_line_to_model(model, (Input){.bytes = line, .length = (size_t)(cursor - line)});
        cursor += *cursor == '\r' && cursor + 1 < end && cursor[1] == '\n';
        line = cursor + 1;
    }
}

static bool fiber_fn feed_parser(SseParser *parser, Input input, uint8_t split_seed, size_t limit,
                                 GString *events)
{
    while (input.length) {
        Input chunk = input_read_chunk(&input, &split_seed, SIZE_MAX);
        if (!sse_parser_feed(parser, chunk.bytes, chunk.length, limit, collect_event, events))
            return false;
    }
    return true;
}

static void fiber_fn check_input(Input input)
{
    uint8_t split_seed = input_read_byte(&input);
    size_t limit = input_read_byte(&input) * (size_t)32;
    g_autoptr(GString) expected = g_string_new(nullptr), data = g_string_new(nullptr),
                       id = g_string_new(nullptr), last_id = g_string_new(nullptr),
                       events = g_string_new(nullptr);
    Model model = {
        .events = expected, .data = data, .id = id, .last_id = last_id, .is_message = true};
    apply_stream_to_model(&model, input);

    g_auto(SseParser) parser;
    sse_parser_init(&parser);
    if (!feed_parser(&parser, input, split_seed, limit, events)) {
        g_assert_cmpuint(input.length, >, limit);
        g_string_truncate(expected, events->len);
    } else {
        g_assert_cmpuint(parser.line->len + parser.data->len, <=, limit + 1);
        g_assert_cmpstr(parser.last_id, ==, last_id->len ? last_id->str : nullptr);
        g_assert_cmpint(parser.retry_ms, ==, model.retry_ms);
    }
    g_assert_true(g_string_equal(events, expected));
}

static const Input seeds[] = {
    INPUT("\0\xff: comment\n\nid: 1\nretry: 500\ndata: a\r\ndata:b\r\n\r\n"),
    INPUT("\3\1event: other\ndata: c\n\nevent: message\rid\rdata:  d\r\rdata: unfinished\n"),
    INPUT("\5\xff\xef\xbb\xbf"
          "data: after a BOM\n\n"),
    INPUT("\0\xff"
          "data\0x: no field\nid: a\0b\nretry: 1\0\n\nevent: message\0\ndata: no message\n\n"),
    {},
};

const Target target_sse = {
    .name = "sse",
    .sources = "http/sse",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "data: event: id: retry: message \r\n \n\n \xef\xbb\xbf",
};
