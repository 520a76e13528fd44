#include "codemode/upstream/mcp_client.h"

#include "rpc/jsonrpc.h"
#include "rpc/mcp_protocol.h"

constexpr int STDIO_PROBE_TIMEOUT_MS = 2000;  /* some legacy servers ignore unknown methods */
constexpr int HTTP_PROBE_TIMEOUT_MS = 15'000; /* longer, because every POST gets a response */
constexpr int SEND_TIMEOUT_MS = 2000;
constexpr int MIN_RESUBSCRIBE_DELAY_MS = 1000;
constexpr int MAX_RESUBSCRIBE_DELAY_MS = 60'000;
constexpr unsigned MAX_BACKGROUND_FIBERS = 256;

void mcp_client_init(McpClient *client, const McpTransport *transport, const UpstreamSpec *spec)
{
    client->transport = transport;
    client->spec = spec;
    fiber_group_init(&client->fibers, nullptr);
}

static void finish_request(McpClient *client)
{
    client->request_count--;
    waitq_wake(&client->idle);
}

void fiber_fn mcp_client_close(McpClient *client)
{
    client->is_disconnected = true;
    while (client->request_count)
        waitq_wait(&client->idle, nullptr, nullptr);
    client->transport->close(client);
}

typedef struct {
    McpClient *client;
    json_t *message;
} OutgoingMessage;

static void fiber_fn send_outgoing_message(void *data)
{
    g_autofree OutgoingMessage *outgoing = data;
    g_autoptr(json_t) message = outgoing->message;
    g_auto(Scope) scope = {};
    scope_init(&scope, &outgoing->client->fibers.scope, SEND_TIMEOUT_MS);
    outgoing->client->transport->send(outgoing->client, message, &scope, nullptr);
    finish_request(outgoing->client);
}

/* Sends `message` without waiting, and ignores errors. Takes ownership of `message`. */
static void send_message_in_background(McpClient *client, json_t *message)
{
    if (client->is_disconnected || client->fibers.running_count >= MAX_BACKGROUND_FIBERS) {
        json_decref(message);
        return;
    }
    client->request_count++;
    const OutgoingMessage outgoing = {.client = client, .message = message};
    fiber_group_spawn(&client->fibers, send_outgoing_message,
                      g_memdup2(&outgoing, sizeof outgoing));
}

static bool acknowledges_tool_changes(const json_t *acknowledgement)
{
    const json_t *filter =
        json_object_get(json_object_get(acknowledgement, "params"), "notifications");
    return json_is_true(json_object_get(filter, "toolsListChanged"));
}

bool mcp_client_handle_message(McpClient *client, json_t *message)
{
    const char *method = json_get_string(message, "method");
    json_t *id = json_object_get(message, "id");
    if (!method)
        return false;

    if (g_str_equal(method, "notifications/tools/list_changed"))
        client->tools_changed = true;
    else if (g_str_equal(method, "notifications/subscriptions/acknowledged"))
        client->is_subscribed = acknowledges_tool_changes(message);
    else if (id && g_str_equal(method, "ping"))
        send_message_in_background(client, jsonrpc_make_result(id, json_object()));
    else if (id)
        send_message_in_background(
            client, jsonrpc_make_error(id, RPC_METHOD_NOT_FOUND, "Method not found", nullptr));
    return true;
}

/* Returns the JSON-RPC response, which may be an error response. Takes ownership of `params`. */
static json_t *fiber_fn send_request(McpClient *client, const char *method, json_t *params,
                                     json_t *schema, Scope *scope, GError **error)
{
    if (client->is_modern)
        json_object_set_new(params, "_meta",
                            json_pack("{s:s, s:{}, s:o}", MCP_META_PREFIX "protocolVersion",
                                      client->version, MCP_META_PREFIX "clientCapabilities",
                                      MCP_META_PREFIX "clientInfo",
                                      mcp_make_implementation_info()));
    g_autoptr(json_t) id = json_integer(++client->last_id);
    g_autoptr(json_t) request = jsonrpc_make_request(id, method, params);
    return client->transport->exchange(client, request, schema, scope, error);
}

/* Returns the result in `response`. An error response becomes a GError with `error_code`. */
static json_t *extract_result(json_t *response, ErrorCode error_code, GError **error)
{
    json_t *rpc_error = json_object_get(response, "error");
    json_t *result = json_object_get(response, "result");
    const char *message = json_string_value(json_object_get(rpc_error, "message"));

    if (json_is_object(result))
        return json_incref(result);
    if (!message)
        return fail_null(error, ERROR_FAILED, "the response has neither a result nor an error");
    return fail_null(error, error_code, "%.2000s (error %" JSON_INTEGER_FORMAT ")", message,
                     jsonrpc_get_error_code(response));
}

json_t *fiber_fn mcp_client_send_request(McpClient *client, const char *method, json_t *params,
                                         json_t *schema, Scope *scope, GError **error)
{
    json_int_t id = client->last_id + 1;
    client->request_count++;
    g_autoptr(json_t) response = send_request(client, method, params, schema, scope, error);
    if (!response && !scope_check(scope, nullptr) &&
        !(client->is_modern && client->transport->disconnect_cancels))
        send_message_in_background(client,
                                   jsonrpc_make_notification("notifications/cancelled",
                                                             json_pack("{s:I}", "requestId", id)));
    /* The headers are derived from `schema`, so a mismatch means that the tool has changed. */
    bool is_outdated =
        schema && client->is_modern && jsonrpc_get_error_code(response) == RPC_HEADER_MISMATCH;
    client->tools_changed |= is_outdated;
    finish_request(client);
    if (!response)
        return nullptr;
    return extract_result(response, is_outdated ? ERROR_CONFLICT : ERROR_FAILED, error);
}

static void fiber_fn watch_tools(void *data)
{
    McpClient *client = data;
    Scope *scope = &client->fibers.scope;

    for (int64_t delay_ms = MIN_RESUBSCRIBE_DELAY_MS; !client->is_disconnected;) {
        int64_t started_ms = get_time_ms(), retry_ms = 0;
        if (client->is_modern) {
            json_t *filter = json_pack("{s:{s:b}}", "notifications", "toolsListChanged", true);
            json_decref(
                send_request(client, "subscriptions/listen", filter, nullptr, scope, nullptr));
        } else {
            retry_ms = client->transport->listen(client, scope);
        }

        client->is_subscribed = false;
        if (get_time_ms() - started_ms > MAX_RESUBSCRIBE_DELAY_MS)
            delay_ms = MIN_RESUBSCRIBE_DELAY_MS;
        if (!scope_sleep(scope, MAX(delay_ms, retry_ms), nullptr))
            return;
        delay_ms = MIN(2 * delay_ms, MAX_RESUBSCRIBE_DELAY_MS);
        client->is_subscribed = client->tools_changed = true;
    }
}

static void apply_capabilities(McpClient *client, json_t *result)
{
    json_t *tools = json_object_get(json_object_get(result, "capabilities"), "tools");
    client->has_tools = tools != nullptr;
    client->is_subscribed = json_is_true(json_object_get(tools, "listChanged"));
    if (client->is_subscribed && (client->is_modern || client->transport->listen))
        fiber_group_spawn(&client->fibers, watch_tools, client);
}

static bool lists_modern_version(json_t *versions)
{
    for (size_t i = 0; i < json_array_size(versions); i++) {
        if (g_strcmp0(json_get_cstring(json_array_get(versions, i)), MCP_MODERN_VERSION) == 0)
            return true;
    }
    return false;
}

/* Sets `error` if `versions` is non-empty and contains no legacy version that Sandpit supports. */
static void check_for_legacy_version(const json_t *versions, GError **error)
{
    for (size_t i = 0; i < json_array_size(versions); i++) {
        if (mcp_find_legacy_version(json_get_cstring(json_array_get(versions, i))))
            return;
    }
    if (json_array_size(versions) == 0)
        return;
    g_autofree char *list = json_print(versions);
    error_set(error, ERROR_FAILED, "unsupported protocol versions %.200s; upgrade Sandpit", list);
}

/*
 * Returns whether the server supports MCP_MODERN_VERSION. Sets `error` only if the server is known
 * to support no legacy version either.
 */
static bool fiber_fn negotiate_modern_protocol(McpClient *client, Scope *scope, GError **error)
{
    client->is_modern = true;
    client->version = MCP_MODERN_VERSION;
    for (int attempt = 0; attempt < 2; attempt++) {
        g_autoptr(json_t) response =
            send_request(client, "server/discover", json_object(), nullptr, scope, nullptr);
        json_t *result = json_object_get(response, "result");
        json_t *data = json_object_get(json_object_get(response, "error"), "data");
        json_t *versions = jsonrpc_get_error_code(response) == RPC_UNSUPPORTED_VERSION
                               ? json_object_get(data, "supported")
                               : json_object_get(result, "supportedVersions");
        if (!lists_modern_version(versions)) {
            check_for_legacy_version(versions, error);
            break;
        }
        if (result) {
            apply_capabilities(client, result);
            return true;
        }
    }
    client->is_modern = false;
    client->version = nullptr;
    return false;
}

static bool fiber_fn negotiate_legacy_protocol(McpClient *client, Scope *scope, GError **error)
{
    json_t *params = json_pack("{s:s, s:{}, s:o}", "protocolVersion", mcp_legacy_versions[0],
                               "capabilities", "clientInfo", mcp_make_implementation_info());
    g_autoptr(json_t) response = send_request(client, "initialize", params, nullptr, scope, error);
    if (!response)
        return false;
    g_autoptr(json_t) result = extract_result(response, ERROR_FAILED, error);
    if (!result)
        return false;

    const char *version = json_get_string(result, "protocolVersion");
    client->version = mcp_find_legacy_version(version);
    if (!client->version)
        return fail(error, ERROR_FAILED, "unsupported protocol version: %.40s", version ?: "none");

    g_autoptr(json_t) notification =
        jsonrpc_make_notification("notifications/initialized", nullptr);
    if (!client->transport->send(client, notification, scope, error))
        return false;
    apply_capabilities(client, result);
    return true;
}

static McpClient *create_client(const UpstreamSpec *spec, GError **error)
{
    return spec->url ? mcp_client_new_http(spec) : mcp_client_new_stdio(spec, error);
}

McpClient *fiber_fn mcp_client_connect(const UpstreamSpec *spec, Scope *scope, GError **error)
{
    McpClient *client = create_client(spec, error);
    if (!client)
        return nullptr;

    g_auto(Scope) probe = {};
    scope_init(&probe, scope, spec->url ? HTTP_PROBE_TIMEOUT_MS : STDIO_PROBE_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    if (negotiate_modern_protocol(client, &probe, &cause))
        return client;
    bool probe_timed_out = !scope_check(&probe, nullptr);

    if (!cause && !client->is_disconnected && negotiate_legacy_protocol(client, scope, &cause))
        return client;
    /* The probe may have timed out only because a modern server was slow to start. */
    if (probe_timed_out && !client->is_disconnected &&
        negotiate_modern_protocol(client, scope, nullptr))
        return client;

    /*
     * Some legacy servers exit when they read the probe, possibly after the probe's timeout.
     * Restart such a server and skip the probe.
     */
    bool exited_on_probe =
        client->is_disconnected && (!cause || (probe_timed_out && scope_check(scope, nullptr)));
    mcp_client_close(client);
    if (!exited_on_probe)
        return fail_with_null(error, &cause);

    client = create_client(spec, error);
    if (!client)
        return nullptr;
    if (negotiate_legacy_protocol(client, scope, error))
        return client;
    mcp_client_close(client);
    return nullptr;
}
