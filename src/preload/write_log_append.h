#pragma once

/*
 * Records in the write log (wire/write_log.h) that this process changed `path`, relative to the
 * directory `fd`. If `path` is null, it changed the open file `fd`. Preserves errno.
 */
[[gnu::visibility("hidden")]] void log_write(int fd, const char *path);

/*
 * A new directory may need UNTRACKED_WRITES_FLAG, but gets no record: that would attribute all its
 * future content to this call. Preserves errno.
 */
[[gnu::visibility("hidden")]] void log_new_directory(int fd, const char *path);
