/*
 * Tar archives, streamed through callbacks. A Tar is either a reader or a writer. Names are byte
 * strings and are never converted. The first error is kept for tar_get_error().
 *
 * The functions marked fiber_fn yield only if the sink or source does. With a TarBuffer they may
 * also be called outside a fiber.
 */
#pragma once

#include "fs/fiber_fn.h"
#include "fs/safe_path.h"

#include <stdint.h>
#include <sys/stat.h>

typedef struct Tar Tar;

typedef struct {
    const char *name;
    mode_t mode; /* file type and permissions */
    uint64_t size;
    struct timespec modified;
    uid_t owner;
    gid_t group;
    const char *symlink_target;
    const char *hardlink_target; /* the name of an earlier entry, or null */
} TarEntry;

/* Returns the first error's message, or null. `error_number`, unless null, receives its errno. */
const char *tar_get_error(const Tar *tar, int *error_number);

/* Records the error "cannot VERB PATH: " and the text of errno. Returns false. */
bool tar_fail(Tar *tar, const char *verb, const char *path);

/* Records `message` with EPERM, and takes ownership of it. Returns false. */
bool tar_fail_with_message(Tar *tar, char *message);

/* Returns the size of the entries so far. A reader adds a fixed overhead for each entry. */
uint64_t tar_get_content_bytes(const Tar *tar);

void tar_free(Tar *tar);

typedef bool fiber_fn TarSink(void *context, const void *bytes, size_t length);

/* Points `*bytes` at the next chunk and returns its length: 0 at the end, -1 on error. */
typedef ssize_t fiber_fn TarSource(void *context, const void **bytes);

/* An archive in memory: the context of the following TarSink and TarSource. free() `bytes`. */
typedef struct {
    char *bytes;
    size_t length;
} TarBuffer;

bool tar_buffer_append(void *context, const void *bytes, size_t length);
ssize_t tar_buffer_read(void *context, const void **bytes);

/* Writing. */

Tar *tar_writer_new(TarSink *sink, void *context);

/* `content` is null or has `entry->size` bytes. */
bool fiber_fn tar_add(Tar *tar, const TarEntry *entry, const void *content);

/*
 * Adds the entry at `path` as `name`, not recursively. An unreadable file is an error if
 * `is_strict`. Otherwise it is added as a FIFO without content, as special files are.
 */
bool fiber_fn tar_add_path(Tar *tar, int directory_fd, const char *path, const char *name,
                           bool is_strict);

/* Returns true to omit the entry that would be called `name`, and its descendants. */
typedef bool TarSkipFunc(void *context, const char *name);

/* Adds `path` recursively as `name`; if `name` is "", only its descendants. `skip` may be null. */
bool fiber_fn tar_add_tree(Tar *tar, int directory_fd, const char *path, const char *name,
                           TarSkipFunc *skip, void *context);

/* Writes the end-of-archive marker, unless an error has been recorded. */
bool fiber_fn tar_finish(Tar *tar);

/* Reading. */

/* More than `max_bytes` of content fails with EFBIG, and a name over PATH_MAX with ENAMETOOLONG. */
Tar *fiber_fn tar_reader_new(TarSource *source, void *context, uint64_t max_bytes);

/* Like tar_reader_new(), but also accepts a gzip-compressed archive. */
Tar *fiber_fn tar_reader_new_gzip(TarSource *source, void *context, uint64_t max_bytes);

/* Returns false on error and at the end. The strings in `entry` are valid until the next call. */
[[nodiscard]] bool fiber_fn tar_read_header(Tar *tar, TarEntry *entry);

/* Whether tar_read_header() has reached the end of the archive. */
bool tar_is_at_end(const Tar *tar);

/* Reads the current entry's content. Returns 0 at its end, and -1 on error. */
ssize_t fiber_fn tar_read(Tar *tar, void *buffer, size_t size);

enum {
    /* Create symbolic links. Otherwise they are skipped, as special files are. */
    EXTRACT_LINKS = 1 << 0,
    /* Clear the group and other write bits. A replaced file keeps its mode and owner. */
    EXTRACT_SAFE_MODES = 1 << 1,
    /* Keep an existing file that has the entry's modification time and content. */
    EXTRACT_SKIP_IDENTICAL = 1 << 2,
    /* Write new files, like replaced ones, to a temporary name first. */
    EXTRACT_ATOMIC = 1 << 3,
};

/* The name prefix of those temporary files. */
#define TAR_TEMP_PREFIX ".sandpit-draft-"

/* Creates the current entry at `path`. An existing file is replaced atomically. */
bool fiber_fn tar_extract(Tar *tar, const TarEntry *entry, PathResolver *resolver, const char *path,
                          int flags);

typedef struct {
    struct stat info;    /* of the file at `path` when it got that name, or zeroed */
    char *replaced_name; /* the temporary name of the file that was there, or null; free() it */
} ExtractOutcome;

/* Like tar_extract(), but keeps a replaced regular file in its directory for the caller. */
bool fiber_fn tar_extract_and_keep(Tar *tar, const TarEntry *entry, PathResolver *resolver,
                                   const char *path, int flags, ExtractOutcome *outcome);

/* Lets tar_read_header() continue after an extraction error. The error stays recorded. */
void tar_continue_after_error(Tar *tar);

/* Extracts every entry under its own name. */
bool fiber_fn tar_extract_all(Tar *tar, int directory_fd, int flags);
