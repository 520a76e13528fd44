#include "http/sse.h"

#include "base/utf8.h"

#include <string.h>

void sse_parser_init(SseParser *parser)
{
    *parser = (SseParser){
        .line = g_string_new(nullptr), .data = g_string_new(nullptr), .is_message = true};
}

void sse_parser_clear(SseParser *parser)
{
    g_string_free(parser->line, true);
    g_string_free(parser->data, true);
    g_free(parser->id);
    g_free(parser->last_id);
}

static void start_event(SseParser *parser)
{
    g_string_truncate(parser->data, 0);
    g_clear_pointer(&parser->id, g_free);
    parser->is_message = true;
}

void sse_parser_reset(SseParser *parser)
{
    start_event(parser);
    g_string_truncate(parser->line, 0);
    parser->has_read_first_line = false;
}

static void fiber_fn end_event(SseParser *parser, SseHandler *handler, void *user_data)
{
    if (parser->id) {
        g_free(parser->last_id);
        parser->last_id = *parser->id ? g_steal_pointer(&parser->id) : nullptr;
    }
    /* The newline after the last data line is not part of the data. */
    if (parser->is_message && parser->data->len > 1)
        handler(user_data, parser->data->str, parser->data->len - 1);
    start_event(parser);
}

static void parse_field(SseParser *parser, char *name, size_t length)
{
    char *end = name + length;
    char *value = strchrnul(name, ':');
    guint64 number;

    if (*value) {
        *value++ = '\0';
        value += *value == ' ';
    } else if (value != end) {
        return; /* the name contains a NUL, so the field is unknown */
    }

    bool is_text = value + strlen(value) == end;
    if (g_str_equal(name, "data")) {
        g_string_append_len(parser->data, value, end - value);
        g_string_append_c(parser->data, '\n');
    } else if (g_str_equal(name, "event")) {
        parser->is_message = is_text && (!*value || g_str_equal(value, "message"));
    } else if (is_text && g_str_equal(name, "id")) {
        g_free(parser->id);
        parser->id = g_strdup(value);
    } else if (is_text && g_str_equal(name, "retry") &&
               g_ascii_string_to_unsigned(value, 10, 0, G_MAXINT, &number, nullptr)) {
        parser->retry_ms = (int64_t)number;
    }
}

static void fiber_fn parse_line(SseParser *parser, SseHandler *handler, void *user_data)
{
    size_t length = parser->line->len;
    if (!parser->has_read_first_line)
        utf8_skip_bom(parser->line->str, &length);
    parser->has_read_first_line = true;

    if (length == 0)
        end_event(parser, handler, user_data);
    else
        parse_field(parser, parser->line->str + parser->line->len - length, length);
    g_string_truncate(parser->line, 0);
}

bool fiber_fn sse_parser_feed(SseParser *parser, const char *bytes, size_t size,
                              size_t max_event_bytes, SseHandler *handler, void *user_data)
{
    for (const char *cursor = bytes, *end = bytes + size; cursor < end;) {
        bool is_lf_of_crlf = parser->is_after_cr && *cursor == '\n';
        parser->is_after_cr = false;
        if (is_lf_of_crlf) {
            cursor++;
            continue;
        }

        const char *line_end = cursor;
        while (line_end < end && *line_end != '\n' && *line_end != '\r')
            line_end++;
        g_string_append_len(parser->line, cursor, line_end - cursor);
        if (parser->line->len + parser->data->len > max_event_bytes)
            return false;
        if (line_end == end)
            break;

        parse_line(parser, handler, user_data);
        parser->is_after_cr = *line_end == '\r';
        cursor = line_end + 1;
    }
    return true;
}
