#pragma once

#include "fs/tar.h"

#include <archive.h>
#include <archive_entry.h>

constexpr size_t TAR_CHUNK_BYTES = 128 * 1024;

struct Tar {
    struct archive *archive;
    struct archive_entry *entry; /* a writer's reusable header */
    TarSink *sink;
    TarSource *source;
    void *context;
    uint64_t content_bytes, max_bytes;
    bool is_in_header, is_in_entry, is_at_end;
    uint64_t unread_bytes; /* of the current entry */
    size_t header_bytes;   /* read from `source` since the current header began */
    char *error;
    int error_number;
    bool has_stream_error; /* fatal, unlike an error that affects one entry */
    bool continues_after_error;
    char *chunk; /* TAR_CHUNK_BYTES of scratch space */
};

/* Returns whether the libarchive result `status` is acceptable, and records an error if not. */
bool tar_check_status(Tar *tar, long status);
