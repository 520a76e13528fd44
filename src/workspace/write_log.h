/* The known writers of each path during one call (wire/write_log.h). */
#pragma once

#include "fs/changes.h"
#include "workspace/owner_gids.h"

typedef enum {
    WRITER_THIS_CALL = 1 << 0,
    WRITER_OTHER_CALL = 1 << 1,
    WRITER_UNKNOWN_CALL = 1 << 2, /* a process in this sandbox that has no call id */
} WriterFlags;

typedef struct {
    GTree *writers; /* path to WriterFlags */
    size_t memory_bytes;
    bool was_parsed;
    bool has_concurrent_calls;
} WriteLog;

void write_log_init(WriteLog *log);
void write_log_clear(WriteLog *log);

void write_log_add(WriteLog *log, const char *path, WriterFlags writer);

/* Adds the agent's `records`, which must be followed by a NUL. `call_id` identifies this call. */
void fiber_fn write_log_parse(WriteLog *log, const char *records, size_t length, uint32_t call_id);

typedef enum { ATTRIBUTION_THIS_CALL, ATTRIBUTION_UNCERTAIN, ATTRIBUTION_OTHER_CALL } Attribution;

/* `run` is zeroed unless FILES_DIR is bind-mounted. */
Attribution write_log_attribute_change(const WriteLog *log, const BindMountRun *run,
                                       const TarEntry *entry, ChangeKind kind, const char *path);
