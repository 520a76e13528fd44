/* The CLI front end of job_run(): the client's stdio, notices and exit code. */
#pragma once

#include "cli/daemon/project.h"
#include "run/report.h"

typedef struct {
    ClientConnection *client;
    Project project;
    GArray *ports; /* of uint16_t, from --port */
    JobSpec spec;  /* the command completes it */
    Report report; /* the result, a service's output and the saved files */

    bool collects_changes;
    PathResolver output_directory; /* for those changes; `root_fd` is -1 without --out */

    /* Set by client_job_run(). */
    SandboxSession *session;
    ProcessOutput output;
    TruncatedBuffer stdout_tail, stderr_tail;
    FiberGroup stdin_pump;
} ClientJob;

/* Reads the project, --dep, --env and --port. `job` must be cleared even if this fails. */
bool fiber_fn client_job_init(ClientJob *job, ClientConnection *client, GError **error);
void client_job_clear(ClientJob *job);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ClientJob, client_job_clear)

/*
 * Returns the exit code. A process that is not a service is attached to the client's stdio and
 * signals. A service's output is shown only if it fails to start.
 */
int fiber_fn client_job_run(ClientJob *job, SandboxSession *session, GError **error);
