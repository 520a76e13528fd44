/* The interface through which a front end asks its user, not a model, to approve a tool call. */
#pragma once

#include "base/json.h"
#include "io/scope.h"

typedef enum { APPROVAL_NONE, APPROVAL_GRANTED, APPROVAL_DENIED } ApprovalDecision;

typedef struct ApprovalPrompter ApprovalPrompter;
struct ApprovalPrompter {

    /*
     * Shows `prompt` and returns the user's decision, or APPROVAL_NONE if `scope` ends first.
     *
     * If its protocol cannot wait, it sets `deferred_result` and returns APPROVAL_NONE at once. The
     * script then stays paused until the client repeats the request with `execution_id`.
     */
    ApprovalDecision fiber_fn (*get_decision)(ApprovalPrompter *self, const char *prompt,
                                              const char *execution_id, Scope *scope);

    /* Set only in a repeated request: the untrusted execution id that the client sent back. */
    const char *request_state;
    ApprovalDecision decision; /* for `request_state` */

    json_t *deferred_result; /* owned by the front end, which sends it as the response */
};
