/* The input of a code mode run: the script and its caller. */
#pragma once

#include "base/json.h"
#include "base/principal.h"
#include "base/progress.h"
#include "codemode/approval_prompter.h"

typedef struct {
    const Principal *principal;
    Progress *progress; /* or nullptr */

    /* If nullptr, pauses are returned to the caller, which may be a model, for it to decide. */
    ApprovalPrompter *prompter;
} ScriptCaller;

typedef struct {
    const char *text; /* NUL-terminated */
    size_t length;
    json_t *data; /* an object, or nullptr */
} ScriptSource;
