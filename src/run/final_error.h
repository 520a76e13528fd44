/* Finds the error that ended a process. Earlier output may report errors that it survived. */
#pragma once

/*
 * Returns the last message in `output` with its stack trace and causes, or "" if that message is
 * known not to explain `exit_code`. The caller frees the result.
 */
char *final_error_extract(const char *output, int exit_code);

/* Returns the last line in `text` of the form "TypeError: message", truncated; or nullptr. */
char *final_error_get_error_line(const char *text);
