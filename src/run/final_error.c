#include "run/final_error.h"

#include "base/utf8.h"

#include <string.h>

constexpr size_t MAX_ERROR_LINE_BYTES = 600;
constexpr int NODE_UNCAUGHT_ERROR = 1;
constexpr int NODE_ERROR_HANDLER_FAILED = 7;

/* Playwright's errors start with the call that failed, as in "page.goto: ". */
#define PLAYWRIGHT_CALL "(browser\\w*|page|frame|locator)\\.\\w+: "

static bool is_error_line(const char *line)
{
    static GRegex *pattern;
    if (!pattern)
        pattern = g_regex_new("^((Uncaught )?[\\w.$]*(Error|Exception)\\b|" PLAYWRIGHT_CALL ")",
                              G_REGEX_RAW, 0, nullptr);
    return g_regex_match(pattern, line, 0, nullptr);
}

/* A stack frame, a property or cause of an error, or an empty line. */
static bool is_continuation_line(const char *line)
{
    return *line == '\0' || strchr(" \t}]", *line);
}

static bool is_stack_frame(const char *line)
{
    return g_str_has_prefix(line, "    at ");
}

/* npm, apt and git start each line of a message with the same word. */
static bool has_same_first_word(const char *line, const char *other_line)
{
    return strncmp(line, other_line, strcspn(line, " ") + 1) == 0;
}

/* Returns the index of the line that ends Node's report of an uncaught error, or -1. */
static int find_crash_trailer(char **lines, int line_count)
{
    for (int i = line_count - 1; i >= 0; i--) {
        if (g_str_has_prefix(lines[i], "Node.js v"))
            return i;
        /* npm and Yarn add their own lines after a script has failed. */
        bool is_from_runner = g_str_has_prefix(lines[i], "npm ") ||
                              g_str_has_prefix(lines[i], "error Command failed");
        if (*lines[i] && !is_from_runner)
            break;
    }
    return -1;
}

/* Returns the index of the first line of the last message. `line_count` must be positive. */
static int find_message_start(char **lines, int line_count, bool is_thrown)
{
    int start = line_count - 1;
    while (start > 0 && *lines[start] == '\0')
        start--;
    /* The TypeScript transformer ends a syntax error with the source line and a caret. */
    if (start >= 2 && g_str_equal(lines[start] + strspn(lines[start], " \t"), "^"))
        start -= 2;
    for (; start > 0 && is_continuation_line(lines[start]); start--)
        is_thrown = is_thrown || is_stack_frame(lines[start]);

    /* The message of a thrown error can have several lines, which are not indented. */
    for (int i = start; is_thrown && i >= 0 && !is_stack_frame(lines[i]); i--) {
        if (is_error_line(lines[i]))
            return i;
    }
    if (is_error_line(lines[start]))
        return start;
    while (start > 0 && has_same_first_word(lines[start], lines[start - 1]))
        start--;
    return start;
}

char *final_error_extract(const char *output, int exit_code)
{
    g_auto(GStrv) lines = g_strsplit(output, "\n", 0);
    int line_count = (int)g_strv_length(lines);
    int trailer_index = find_crash_trailer(lines, line_count);
    if (trailer_index >= 0) {
        /* With another exit code, the process that crashed was not the one that ended the call. */
        if (exit_code != NODE_UNCAUGHT_ERROR && exit_code != NODE_ERROR_HANDLER_FAILED)
            return g_strdup("");
        line_count = trailer_index;
    }
    if (line_count == 0)
        return g_strdup("");

    GString *message = g_string_new(nullptr);
    for (int i = find_message_start(lines, line_count, trailer_index >= 0); i < line_count; i++)
        g_string_append_printf(message, "%s\n", lines[i]);
    return g_string_free(message, false);
}

char *final_error_get_error_line(const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    for (guint i = g_strv_length(lines); i > 0; i--) {
        const char *line = lines[i - 1];
        if (is_error_line(line))
            return g_strndup(line,
                             utf8_get_truncated_length(line, strlen(line), MAX_ERROR_LINE_BYTES));
    }
    return nullptr;
}
