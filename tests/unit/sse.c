#include "http/sse.h"

#include <string.h>

static void collect_event(void *out, const char *data, size_t size)
{
    g_string_append_printf(out, "<%.*s>", (int)size, data);
}

static void fiber_fn test_any_split_gives_the_same_events()
{
    static const char stream[] = ": comment\n\nid: 1\nretry: 500\ndata: \n\n"
                                 "data: a\r\ndata:b\r\n\r\n"
                                 "event: other\ndata: c\n\n"
                                 "event: message\rid: 2\rdata:  d\r\r"
                                 "id: 3\ndata: unfinished\n";

    for (size_t split_offset = 0; split_offset <= strlen(stream); split_offset++) {
        g_autoptr(GString) events = g_string_new(nullptr);
        g_auto(SseParser) parser;
        sse_parser_init(&parser);
        g_assert_true(sse_parser_feed(&parser, stream, split_offset, 99, collect_event, events));
        g_assert_true(sse_parser_feed(&parser, stream + split_offset, strlen(stream) - split_offset,
                                      99, collect_event, events));
        g_assert_cmpstr(events->str, ==, "<a\nb>< d>");
        g_assert_cmpstr(parser.last_id, ==, "2");
        g_assert_cmpint(parser.retry_ms, ==, 500);
    }
}

static void fiber_fn test_event_size_is_bounded()
{
    static const char line[] = "data: 0123456789\n";
    g_auto(SseParser) parser;
    sse_parser_init(&parser);
    g_assert_true(sse_parser_feed(&parser, line, strlen(line), 20, collect_event, nullptr));
    g_assert_false(sse_parser_feed(&parser, line, strlen(line), 20, collect_event, nullptr));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/sse/any-split", test_any_split_gives_the_same_events);
    g_test_add_func("/sse/bounded", test_event_size_is_bounded);
    return g_test_run();
}
