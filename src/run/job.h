/*
 * The run flow. Every front end describes what to run in a JobSpec, supplies input and output
 * through a JobIo, and formats the JobResult for its own caller.
 */
#pragma once

#include "deps/store.h"
#include "run/sandbox_session.h"

typedef struct {
    char *path; /* relative to the workspace, with no `.` or `..` component */
    GBytes *content;
} InputFile;

typedef enum {
    JOB_NONE,  /* only install and upload */
    JOB_NODE,  /* run `entry` in the prestarted Node process, with the arguments `args` */
    JOB_EXEC,  /* run `args` as an argv */
    JOB_SHELL, /* run `args` as commands in the prestarted shell (run/shell.h) */
} JobKind;

typedef struct {
    JobKind kind;
    DepsStore *store;
    DepsSpec dependencies;
    const InputFile *files; /* of two with the same path, the later one wins */
    size_t file_count;

    const char *const *args;
    const char *const *env;       /* NAME=value, or nullptr; not for JOB_SHELL */
    const TerminalSize *terminal; /* JOB_EXEC: the size of a pty to run on, or nullptr for pipes */
    const ServiceSpec *service;   /* leaves the process running once it listens; or nullptr */
    int64_t timeout_ms;

    /* JOB_NODE only. */
    const char *entry; /* relative to the workspace */
    EntryKind entry_kind;
    bool is_entry_temporary; /* delete `entry` afterwards */
    bool prestarts_node;     /* start a Node process for the next job afterwards */
} JobSpec;

/* Only `output` is required. Each callback receives `data`. */
typedef struct {
    ProcessOutput *output;
    Progress *progress;
    void *data;

    /* Adds entries to the uploaded archive, after JobSpec.files. */
    TarCallback *write_inputs;

    /* Called between the upload and the start of the process. */
    bool fiber_fn (*on_uploaded)(void *data, GError **error);

    /*
     * attach() connects the process's stdin and signals; without it, stdin is closed. If attach()
     * succeeds, detach() is called before `process` is freed.
     */
    bool fiber_fn (*attach)(void *data, Process *process, GError **error);
    void fiber_fn (*detach)(void *data);

    /* Receives each file that the process changed. May be nullptr. */
    ChangeHandler *on_change;
} JobIo;

typedef enum {
    JOB_STEP_INSTALL,
    JOB_STEP_PREPARE,
    JOB_STEP_START,
    JOB_STEP_WAIT,
    JOB_STEP_COLLECT,
} JobStep;

typedef struct {
    JobStep step; /* the last step that began */
    DepsReport deps;
    bool has_outcome; /* the process exited, timed out or started listening */
    ProcessOutcome outcome;
    bool is_success;       /* it exited with 0 or, if it was to listen on a port, it listens */
    char *service_address; /* of that port (sandbox/ports.h), or nullptr */

    char *files_warning;          /* of workspace_take_warning(), or nullptr */
    char *deletion_notice;        /* names what was deleted in FILES_DIR, or nullptr */
    bool has_unhandled_deletions; /* JobIo.on_change has not received all that it names */
} JobResult;

void job_result_clear(JobResult *result);

/*
 * Fills in `result`, which must be zeroed, also on error. A process that fails or times out is a
 * result (run/diagnose.h), not an error. Once the process has been started, ./files is saved on
 * every path, including cancellation.
 */
bool fiber_fn job_run(SandboxSession *session, const JobSpec *spec, const JobIo *io,
                      JobResult *result, Scope *scope, GError **error);

/* The port that the job's service must listen on, or 0. */
static inline uint16_t job_get_port(const JobSpec *spec)
{
    return spec->service ? spec->service->port : 0;
}
