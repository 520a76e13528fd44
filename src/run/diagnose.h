/*
 * Classifies the failure of a job's process. A cause needs evidence: the agent's report of a limit,
 * or the process's final error (run/final_error.h). Each front end words its own advice.
 */
#pragma once

#include "base/truncated_buffer.h"
#include "run/job.h"

typedef enum {
    FAILURE_UNKNOWN,
    FAILURE_RESOURCE_LIMIT, /* disk, memory or processes; the summary names the setting to raise */
    FAILURE_TIMEOUT,
    FAILURE_LISTEN_TIMEOUT,
    FAILURE_SERVICE_EXITED, /* with code 0, before it listened */
    FAILURE_UNSETTLED_AWAIT,
    FAILURE_SYNTAX_ERROR,
    FAILURE_PACKAGE_NOT_FOUND,
    FAILURE_PROGRAM_NOT_FOUND,
    FAILURE_FILE_NOT_FOUND,
    FAILURE_BROWSER_NOT_FOUND,
    FAILURE_EXPORT_NOT_FOUND,
    FAILURE_NOT_EXECUTABLE,
    FAILURE_PERMISSION_DENIED,
    FAILURE_READ_ONLY,
    FAILURE_LOCALHOST_REFUSED,
    FAILURE_PORT_IN_USE,
    FAILURE_BASH_SOURCE,           /* `source`, which sh lacks */
    FAILURE_COMMONJS_NAMED_IMPORT, /* of a name that Node cannot detect in a CommonJS package */

    /* A CommonJS global was used in an ES module. */
    FAILURE_ESM_REQUIRE,
    FAILURE_ESM_MODULE,
    FAILURE_ESM_EXPORTS,
    FAILURE_ESM_DIRNAME,
    FAILURE_ESM_FILENAME,

    FAILURE_CAUSE_COUNT,
} FailureCause;

typedef struct {
    FailureCause cause;
    char *summary;         /* the limit that was reached, or the last error line and exit code */
    char *missing_package; /* for FAILURE_PACKAGE_NOT_FOUND */
    uint16_t refused_port; /* for FAILURE_LOCALHOST_REFUSED */
    char *sandbox_causes;  /* a denied connection or skipped install script that explains it */
} Diagnosis;

/* `result` must have an outcome that is not a success. */
Diagnosis diagnose_job(const Sandbox *sandbox, const JobSpec *spec, const JobResult *result,
                       const TruncatedBuffer *stdout_buffer, const TruncatedBuffer *stderr_buffer);

/* Describes the most severe limit in `limits` (HIT_ flags), or returns nullptr for none. */
char *diagnose_limits(const Sandbox *sandbox, uint32_t limits);

void diagnosis_clear(Diagnosis *diagnosis);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Diagnosis, diagnosis_clear)
