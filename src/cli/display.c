#include "cli/display.h"

#include "base/env.h"
#include "base/error.h"
#include "base/units.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

constexpr unsigned BAR_CELLS = 24;
constexpr int DEFAULT_COLUMNS = 80;

static bool is_bar_visible;

static bool is_capable_terminal(int fd)
{
    return isatty(fd) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

bool display_has_color(int fd)
{
    return is_capable_terminal(fd) && !env_get("NO_COLOR");
}

char *display_sanitize_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *printable = g_string_new(nullptr);
    for (const char *next = valid; *next; next = g_utf8_next_char(next)) {
        gunichar character = g_utf8_get_char(next);
        g_string_append_unichar(
            printable, g_unichar_iscntrl(character) && character != '\n' ? '?' : character);
    }
    return g_string_free(printable, false);
}

/* If `total` is 0 (unknown), a segment of three cells moves along the bar. */
static void append_bar(GString *line, uint64_t done, uint64_t total)
{
    static unsigned tick_count;
    unsigned first = total ? 0 : tick_count++ * 3 % BAR_CELLS;
    uint64_t end = total ? MIN(done, total) * BAR_CELLS / total : first + 3;
    g_string_append_c(line, '[');
    for (unsigned cell = 0; cell < BAR_CELLS; cell++)
        g_string_append_c(line, cell >= first && cell < end ? '=' : ' ');
    g_string_append_c(line, ']');
}

static void draw_progress(Progress *, const char *label, uint64_t done, uint64_t total)
{
    if (!is_capable_terminal(STDERR_FILENO))
        return;
    is_bar_visible = true;

    g_autoptr(GString) line = g_string_new(nullptr);
    g_autofree char *printable_label = display_sanitize_text(label);
    g_autofree char *done_size = units_format_size(done), *total_size = units_format_size(total);
    append_bar(line, done, total);
    g_string_append_printf(line, " %s%s%s%s%s", printable_label, done ? ": " : "",
                           done ? done_size : "", total ? " of " : "", total ? total_size : "");

    struct winsize size = {};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    bool has_color = display_has_color(STDERR_FILENO);
    (void)fprintf(stderr, "\r%s%.*s%s\033[K", has_color ? "\033[36m" : "",
                  (size.ws_col ? size.ws_col : DEFAULT_COLUMNS) - 1, line->str,
                  has_color ? "\033[0m" : "");
}

Progress display_progress = {.report = draw_progress};

void display_clear_progress(void)
{
    if (is_bar_visible)
        (void)fputs("\r\033[K", stderr);
    is_bar_visible = false;
}

void display_print_notice(const char *text)
{
    g_autofree char *printable = display_sanitize_text(text);
    display_clear_progress();
    log_warning("%s", printable);
}
