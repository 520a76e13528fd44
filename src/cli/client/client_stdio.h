/*
 * The client's own stdin, stdout and terminal. They are shared with other processes, so they are
 * never made non-blocking.
 */
#pragma once

#include "io/scope.h"
#include "wire/protocol.h"

/* Returns nullptr at EOF, on any error, and when `scope` ends. A blocking read runs on a thread. */
GBytes *fiber_fn stdin_read(Scope *scope);

/* Exits with SIGPIPE if `fd` has no reader. After a termination signal, drops what would block. */
bool stdio_write(int fd, const char *bytes, size_t length, GError **error);

TerminalSize terminal_get_size(void);
void terminal_make_raw(void);

/* Leaves raw mode. With `reset_screen`, also undoes screen modes that a killed program set. */
void terminal_restore(bool reset_screen);

/* Catches SIGWINCH, SIGTSTP and the termination signals, for signals_wait(). */
void signals_install_handlers(void);

/* Returns the next signal, or 0 if `scope` ends. SIGTSTP repeats until
 * suspend_client_if_requested(). */
int fiber_fn signals_wait(Scope *scope);

/* If a SIGTSTP is pending, stops this process until it is continued. */
void suspend_client_if_requested(void);

/* Terminates by the signal `number`, which tells a calling shell to abort its own loop. */
[[noreturn]] void exit_with_signal(int number);
