#include "mcp/elicitation.h"

constexpr char ELICIT_METHOD[] = "elicitation/create";
constexpr char INPUT_REQUEST_KEY[] = "approval";
constexpr char FORM_FIELD[] = "approve";

typedef struct {
    const char *id;
    ApprovalDecision decision;
    WaitQueue decided;
} PendingElicitation;

/* The field is required, so that a client cannot accept the form without asking the user. */
static json_t *make_form(const char *prompt)
{
    return json_pack("{s:s, s:{s:s, s:{s:{s:s, s:s}}, s:[s]}}", "message", prompt,
                     "requestedSchema", "type", "object", "properties", FORM_FIELD, "type",
                     "boolean", "title", "Approve", "required", FORM_FIELD);
}

/* Only an accepted form whose field is `true` grants approval. */
static ApprovalDecision parse_form_result(const json_t *result)
{
    bool is_granted = g_strcmp0(json_get_string(result, "action"), "accept") == 0 &&
                      json_is_true(json_object_get(json_object_get(result, "content"), FORM_FIELD));
    return is_granted ? APPROVAL_GRANTED : APPROVAL_DENIED;
}

static ApprovalDecision fiber_fn prompt_modern_client(ApprovalPrompter *prompter,
                                                      const char *prompt, const char *execution_id,
                                                      Scope *)
{
    prompter->deferred_result =
        json_pack("{s:s, s:s, s:{s:{s:s, s:o}}}", "resultType", "input_required", "requestState",
                  execution_id, "inputRequests", INPUT_REQUEST_KEY, "method", ELICIT_METHOD,
                  "params", make_form(prompt));
    return APPROVAL_NONE;
}

static ApprovalDecision fiber_fn prompt_legacy_client(ApprovalPrompter *prompter,
                                                      const char *prompt, const char *execution_id,
                                                      Scope *scope)
{
    McpSession *session = container_of(prompter, Elicitor, prompter)->session;
    g_autoptr(json_t) id = json_string(execution_id);
    g_autoptr(json_t) request = jsonrpc_make_request(id, ELICIT_METHOD, make_form(prompt));

    PendingElicitation pending = {.id = execution_id};
    g_queue_push_tail(&session->pending_elicitations, &pending);
    session->send(session, request);
    while (pending.decision == APPROVAL_NONE && waitq_wait(&pending.decided, scope, nullptr))
        continue;
    g_queue_remove(&session->pending_elicitations, &pending);

    if (pending.decision == APPROVAL_NONE) {
        g_autoptr(json_t) cancellation = jsonrpc_make_notification(
            "notifications/cancelled", json_pack("{s:O}", "requestId", id));
        session->send(session, cancellation);
    }
    return pending.decision;
}

void elicitation_handle_response(McpSession *session, const json_t *response)
{
    const char *id = json_get_string(response, "id");
    for (const GList *link = session->pending_elicitations.head; link; link = link->next) {
        PendingElicitation *pending = link->data;
        if (pending->decision == APPROVAL_NONE && g_strcmp0(id, pending->id) == 0) {
            pending->decision = parse_form_result(json_object_get(response, "result"));
            waitq_wake(&pending->decided);
        }
    }
}

/* An `elicitation` capability that lists no mode means form mode only. */
bool elicitation_is_supported(const json_t *client_capabilities)
{
    const json_t *modes = json_object_get(client_capabilities, "elicitation");
    return json_is_object(modes) &&
           (json_object_get(modes, "form") || !json_object_get(modes, "url"));
}

ApprovalPrompter *elicitor_init(Elicitor *elicitor, const McpRequest *request)
{
    *elicitor = (Elicitor){.session = request->session};
    ApprovalPrompter *prompter = &elicitor->prompter;
    if (!request->is_modern) {
        prompter->get_decision = prompt_legacy_client;
        return request->session->legacy_supports_forms ? prompter : nullptr;
    }

    const json_t *form_result =
        json_object_get(json_object_get(request->params, "inputResponses"), INPUT_REQUEST_KEY);
    prompter->get_decision = prompt_modern_client;
    prompter->request_state = json_get_string(request->params, "requestState");
    prompter->decision = form_result ? parse_form_result(form_result) : APPROVAL_NONE;

    /* Without a prompter, a repeated request would run its script a second time. */
    if (prompter->request_state)
        return prompter;
    const json_t *capabilities = json_object_get(json_object_get(request->params, "_meta"),
                                                 MCP_META_PREFIX "clientCapabilities");
    return elicitation_is_supported(capabilities) ? prompter : nullptr;
}
