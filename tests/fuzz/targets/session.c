/*
 * JSON-RPC through a real session, and a manager without a Docker engine. The input is one message
 * or an array of messages. Each request must get one response, unless it is cancelled or still
 * running. No other message may get a result, and all output must be JSON-RPC in UTF-8.
 */
#include "../lib/target.h"

#include "mcp/session.h"

/* Some requests never finish. If this timeout expires, the final assertions do not apply. */
constexpr int64_t TIMEOUT_MS = 3;

typedef struct {
    McpSession session;
    GPtrArray *pending_requests; /* requests without a response yet */
    bool may_have_cancelled, got_error_without_id;
} FuzzClient;

static bool is_same_id(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

static void check_response(FuzzClient *client, const json_t *response)
{
    const json_t *id = json_object_get(response, "id"), *error = json_object_get(response, "error");
    g_assert_cmpstr(json_get_string(response, "jsonrpc"), ==, "2.0");
    if (json_get_string(response, "method"))
        return;
    g_assert_true(json_is_object(json_object_get(response, "result")) != json_is_object(error));
    g_assert_true(!error || (json_is_integer(json_object_get(error, "code")) &&
                             json_string_length(json_object_get(error, "message"))));
    if (!id) {
        g_assert_nonnull(error);
        client->got_error_without_id = true;
        return;
    }
    g_assert_true(json_is_string(id) || json_is_integer(id));
    guint i = 0;
    while (i < client->pending_requests->len &&
           !is_same_id(id, json_object_get(client->pending_requests->pdata[i], "id")))
        i++;
    g_assert_cmpuint(i, <, client->pending_requests->len);
    g_ptr_array_remove_index(client->pending_requests, i);
}

static void fiber_fn check_sent_message(McpSession *session, const json_t *message)
{
    g_autofree char *text = json_print(message);
    g_autoptr(json_t) parsed = json_parse(text, strlen(text), nullptr);
    g_assert_true(parsed && !strchr(text, '\n'));
    if (!json_is_array(parsed))
        check_response((FuzzClient *)session, parsed);
    for (size_t i = 0; i < json_array_size(parsed); i++)
        check_response((FuzzClient *)session, json_array_get(parsed, i));
}

static void record_message(FuzzClient *client, json_t *message)
{
    const char *method = json_get_string(message, "method");
    client->may_have_cancelled |= g_strcmp0(method, "notifications/cancelled") == 0;
    bool is_response =
        !method && (json_object_get(message, "result") || json_object_get(message, "error"));
    if (json_object_get(message, "id") && !is_response)
        g_ptr_array_add(client->pending_requests, message);
}

static void send_message(FuzzClient *client, json_t *message)
{
    record_message(client, message);
    for (size_t i = 0; i < json_array_size(message); i++)
        record_message(client, json_array_get(message, i));
    GString *text = g_string_new(nullptr);
    json_append(text, message);
    mcp_session_receive_text(&client->session, text);
}

static Manager *fiber_fn get_shared_manager(void)
{
    static Manager *manager;
    if (!manager)
        manager = manager_new(settings_load(nullptr, nullptr), nullptr);
    return manager;
}

static void fiber_fn check_session(Input input)
{
    Manager *manager = get_shared_manager();
    g_autoptr(json_t) messages = json_parse(input.bytes, input.length, nullptr);
    g_autoptr(GPtrArray) pending_requests = g_ptr_array_new();
    FuzzClient client = {
        .session = {.send = check_sent_message, .manager = manager, .principal = manager->local},
        .pending_requests = pending_requests,
    };
    mcp_session_init(&client.session, nullptr);
    for (size_t i = 0; i < json_array_size(messages); i++)
        send_message(&client, json_array_get(messages, i));
    if (!json_is_array(messages)) {
        record_message(&client, messages);
        mcp_session_receive_text(&client.session,
                                 g_string_new_len(input.bytes, (gssize)input.length));
    }

    FiberGroup *fibers = &client.session.fibers;
    g_auto(Scope) timeout = {};
    fiber_yield();
    scope_init(&timeout, nullptr, TIMEOUT_MS);
    while (fibers->running_count && waitq_wait(&fibers->changed, &timeout, nullptr))
        continue;
    if (!fibers->running_count) {
        g_assert_true(messages || client.got_error_without_id);
        g_assert_true(!pending_requests->len || client.may_have_cancelled ||
                      client.got_error_without_id);
    }
    mcp_session_clear(&client.session);
}

/* clang-format off */
static const Input seeds[] = {
    JSON_INPUT([
        {"jsonrpc": "2.0", "id": 1, "method": "initialize",
         "params": {"protocolVersion": "2025-03-26", "capabilities": {"elicitation": {}}}},
        [{"jsonrpc": "2.0", "id": "a", "method": "ping"},
         {"jsonrpc": "2.0", "id": 2, "result": {}}],
        {"jsonrpc": "2.0", "method": "notifications/initialized"}]),
    JSON_INPUT([
        {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": {"_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {}}}},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}]),
    JSON_INPUT({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {
        "name": "run_js_ephemeral", "_meta": {"progressToken": 1}, "arguments": {
            "code": "1", "timeoutMs": 5, "dependencies": [{"name": "a", "version": "1"}]}}}),
    JSON_INPUT([
        {"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": "a:/b?part=1"}},
        {"jsonrpc": "2.0", "id": 2, "method": "prompts/get",
         "params": {"name": "run-node-js-script", "arguments": {"prompt": "\ud83d"}}}]),
    {},
};
/* clang-format on */

const Target target_session = {
    .name = "session",
    .sources = "mcp/session mcp/methods tools/arguments base/json",
    .check = check_session,
    .seeds = seeds,
    .dictionary =
        "jsonrpc id method params result error name arguments cursor uri _meta requestId "
        "requestState "
        "inputResponses ping initialize server/discover tools/list tools/call resources/list "
        "resources/read resources/templates/list prompts/list prompts/get notifications/cancelled "
        "run_js run_js_ephemeral run_javascript run_typescript sandbox_initialize sandbox_exec "
        "sandbox_stop sandbox_list container_id commands code image port listenOnPort files path "
        "content",
    .is_json = true,
};
