/*
 * Runs a self-contained script that may call fetch, for run_javascript, run_typescript and `sandpit
 * eval`.
 */
#pragma once

#include "isolate/isolate.h"

typedef struct {
    const Principal *principal;
    IsolateLanguage language;
    const char *code;
    size_t code_length;
    ProcessOutput *output;         /* receives each console line as it is printed */
    Progress *progress;            /* or nullptr */
    int64_t timeout_ms;            /* as in IsolateJob */
    const char *container_command; /* how the caller runs a script in a container, for hints */
} Snippet;

/*
 * Like isolate_run(). `outcome->text` is the result, which is empty for undefined, or the error
 * followed by any hint.
 */
bool fiber_fn snippet_run(WorkerPool *workers, const Snippet *snippet, IsolateOutcome *outcome,
                          Scope *scope, GError **error);
