#pragma once

/* Serves the channel on stdin and stdout until it closes. Returns the exit code. */
int multiplexer_run(void);
