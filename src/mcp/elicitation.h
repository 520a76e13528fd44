/*
 * Approval prompts as MCP elicitation forms. A legacy client receives a request while its call is
 * still open. A modern call ends with `input_required`, and the client repeats it with the
 * response.
 */
#pragma once

#include "codemode/approval_prompter.h"
#include "mcp/session.h"

typedef struct {
    ApprovalPrompter prompter;
    McpSession *session;
} Elicitor;

bool elicitation_is_supported(const json_t *client_capabilities);

/* Returns `&elicitor->prompter`, or nullptr if the client cannot show a form. */
ApprovalPrompter *elicitor_init(Elicitor *elicitor, const McpRequest *request);

/* Completes the pending elicitation with the id of `response`, if there is one. */
void elicitation_handle_response(McpSession *session, const json_t *response);
