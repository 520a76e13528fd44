/* Sandpit's own output on stderr: notices and, on a terminal, a progress bar. */
#pragma once

#include "base/progress.h"

/* Draws nothing unless stderr is a terminal. */
extern Progress display_progress;

/* Erases the progress bar. Call it before printing anything else. */
void display_clear_progress(void);

/* Sanitizes `text` first, because a notice can quote untrusted output. */
void display_print_notice(const char *text);

/* Returns `text` as valid UTF-8, with each control character except newline replaced by `?`. */
char *display_sanitize_text(const char *text);

/* Whether `fd` is a terminal, and NO_COLOR is not set. */
bool display_has_color(int fd);
