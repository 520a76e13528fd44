#include "codemode/upstream/upstream.h"

#include "base/units.h"
#include "codemode/upstream/mcp_client.h"
#include "codemode/upstream/param_headers.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr int REFRESH_TIMEOUT_MS = 60'000; /* npx may have to download the server first */
constexpr int DEFAULT_LIST_TTL_MS = 30'000;
constexpr int MIN_BACKOFF_MS = 1000;
constexpr int MAX_BACKOFF_MS = 60'000;
constexpr size_t MAX_LIST_BYTES = 64 * MiB;
constexpr int MAX_TOOLS = 20'000;
constexpr int MAX_NAME_BYTES = 512;
constexpr int MAX_INPUT_ROUNDS = 8;
constexpr int MAX_PAGE_WARNINGS = 10;

Upstream *upstream_new(const UpstreamSpec *spec)
{
    Upstream *upstream = g_new0(Upstream, 1);
    upstream->spec = spec;
    upstream->tools = json_array();
    fiber_group_init(&upstream->fibers, nullptr);
    return upstream;
}

static void fiber_fn close_client(void *client)
{
    mcp_client_close(client);
}

static void close_client_in_background(Upstream *upstream)
{
    if (upstream->client)
        fiber_group_spawn(&upstream->fibers, close_client, g_steal_pointer(&upstream->client));
}

void upstream_stop(Upstream *upstream)
{
    scope_cancel(&upstream->fibers.scope);
    if (!upstream->refresh)
        close_client_in_background(upstream);
}

void fiber_fn upstream_close(Upstream *upstream)
{
    fiber_group_wait(&upstream->fibers);
    close_client_in_background(upstream);
    fiber_group_clear(&upstream->fibers);
    json_decref(upstream->tools);
    g_free(upstream->last_error);
    g_free(upstream);
}

const char *upstream_get_warning(const Upstream *upstream)
{
    if (upstream->last_error || upstream->has_listed)
        return upstream->last_error;
    /* Without these variables, npx retries silently for longer than REFRESH_TIMEOUT_MS. */
    return upstream->spec->url ? "the server is still starting"
                               : "the server is still starting. If it downloads through a proxy, "
                                 "or needs NODE_EXTRA_CA_CERTS, set those variables in its \"env\"";
}

static void set_last_error(Upstream *upstream, const char *last_error)
{
    if (last_error && g_strcmp0(last_error, upstream->last_error) != 0)
        log_warning("server \"%s\": %s", upstream->spec->name, last_error);
    g_free(upstream->last_error);
    upstream->last_error = last_error ? g_utf8_make_valid(last_error, -1) : nullptr;
}

static bool check_tool(const McpClient *client, json_t *tool, GError **error)
{
    const char *name = json_get_string(tool, "name");
    if (!name || strlen(name) > MAX_NAME_BYTES)
        return fail(error, ERROR_INVALID, "\"name\" must be a string of at most %d bytes",
                    MAX_NAME_BYTES);
    if (client->is_modern && client->spec->url)
        return param_headers_check_schema(json_object_get(tool, "inputSchema"), error);
    return true;
}

/* Adds the valid tools of `page` to the object `by_name`, which preserves insertion order. */
static void add_tools(const McpClient *client, json_t *page, json_t *by_name)
{
    size_t i, invalid_count = 0;
    json_t *tool;
    json_array_foreach (page, i, tool) {
        g_autoptr(GError) cause = nullptr;
        const char *name = json_get_string(tool, "name");
        if (name && !upstream_spec_allows_tool(client->spec, name))
            continue;
        if (!check_tool(client, tool, &cause)) {
            if (++invalid_count <= MAX_PAGE_WARNINGS)
                log_warning("server \"%s\": the tool \"%.64s\" is omitted: %s", client->spec->name,
                            name ?: "", cause->message);
        } else if (!json_object_get(by_name, name) && json_object_size(by_name) < MAX_TOOLS) {
            json_object_set(by_name, name, tool);
        }
    }
    if (invalid_count > MAX_PAGE_WARNINGS)
        log_warning("server \"%s\": %zu more tools are omitted", client->spec->name,
                    invalid_count - MAX_PAGE_WARNINGS);
}

/*
 * Reads every page of tools/list into `by_name`, and lowers `*ttl_ms` to the smallest "ttlMs".
 * ERROR_INVALID means that the list was truncated; `by_name` is still usable then.
 */
static bool fiber_fn read_pages(McpClient *client, json_t *by_name, int64_t *ttl_ms, Scope *scope,
                                GError **error)
{
    g_autoptr(json_t) cursors = json_object();
    size_t bytes = 0;

    for (json_t *params = json_object();;) {
        g_autoptr(json_t) page =
            mcp_client_send_request(client, "tools/list", params, nullptr, scope, error);
        if (!page)
            return false;
        g_autoptr(GString) text = g_string_new(nullptr);
        thread_pool_append_json(text, page);
        bytes += text->len;
        if (bytes > MAX_LIST_BYTES)
            return fail(error, ERROR_INVALID, "the tool list was truncated at %zu MiB",
                        MAX_LIST_BYTES / MiB);
        add_tools(client, json_object_get(page, "tools"), by_name);
        const json_t *ttl = json_object_get(page, "ttlMs");
        if (json_is_integer(ttl))
            *ttl_ms = CLAMP(json_integer_value(ttl), 0, *ttl_ms);

        const char *cursor = json_get_string(page, "nextCursor");
        if (json_object_size(by_name) >= MAX_TOOLS || json_object_size(cursors) >= MAX_TOOLS)
            return fail(error, ERROR_INVALID, "the tool list was truncated at %d tools or pages",
                        MAX_TOOLS);
        if (!cursor)
            return true;
        if (json_object_get(cursors, cursor))
            return fail(error, ERROR_INVALID,
                        "tools/list repeated a cursor, so some tools may be missing");
        json_object_set(cursors, cursor, json_true());
        params = json_pack("{s:s}", "cursor", cursor);
    }
}

/* Like json_equal(), but yields between elements. */
static bool fiber_fn is_same_list(const json_t *a, const json_t *b)
{
    bool is_same = json_array_size(a) == json_array_size(b);
    for (size_t i = 0; is_same && i < json_array_size(a); i++, fiber_maybe_yield())
        is_same = json_equal(json_array_get(a, i), json_array_get(b, i));
    return is_same;
}

static bool fiber_fn read_tool_list(Upstream *upstream, Scope *scope, GError **error)
{
    g_autoptr(json_t) by_name = json_object();
    g_autoptr(GError) cause = nullptr;

    int64_t ttl_ms = DEFAULT_LIST_TTL_MS;
    upstream->client->tools_changed = false;
    if (upstream->client->has_tools)
        read_pages(upstream->client, by_name, &ttl_ms, scope, &cause);
    if (cause && !error_is(cause, ERROR_INVALID))
        return fail_with(error, &cause);
    set_last_error(upstream, cause ? cause->message : nullptr);
    upstream->next_refresh_ms = get_time_ms() + ttl_ms;

    json_t *tools = json_array();
    const char *name;
    json_t *tool;
    json_object_foreach (by_name, name, tool)
        json_array_append(tools, tool);
    json_object_clear(by_name);
    /* Keep the old array if nothing changed: its address is the key of the cached catalogs. */
    json_t *discarded = tools;
    if (!is_same_list(tools, upstream->tools)) {
        discarded = upstream->tools;
        upstream->tools = tools;
    }
    thread_pool_decref_json(discarded);
    return true;
}

static bool is_connected(const Upstream *upstream)
{
    return upstream->client && !upstream->client->is_disconnected;
}

static void fiber_fn run_refresh(void *data)
{
    Upstream *upstream = data;
    g_autoptr(GError) cause = nullptr;
    Scope *scope = &upstream->refresh->scope;
    scope_set_timeout(scope, REFRESH_TIMEOUT_MS);

    if (!is_connected(upstream)) {
        close_client_in_background(upstream);
        upstream->client = mcp_client_connect(upstream->spec, scope, &cause);
    }
    if (upstream->client && read_tool_list(upstream, scope, &cause)) {
        upstream->has_listed = true;
        upstream->backoff_ms = 0;
    } else if (!error_is(cause, ERROR_CANCELLED)) {
        g_prefix_error(&cause, "cannot list its tools: ");
        set_last_error(upstream, cause->message);
        upstream->backoff_ms = CLAMP(2 * upstream->backoff_ms, MIN_BACKOFF_MS, MAX_BACKOFF_MS);
        upstream->next_refresh_ms = get_time_ms() + upstream->backoff_ms;
    }
    g_clear_pointer(&upstream->refresh, single_flight_end);
}

static bool needs_refresh(const Upstream *upstream, bool force)
{
    if (upstream->backoff_ms)
        return force || get_time_ms() >= upstream->next_refresh_ms;
    return !is_connected(upstream) || upstream->client->tools_changed ||
           (!upstream->client->is_subscribed && get_time_ms() >= upstream->next_refresh_ms);
}

void upstream_start_refresh(Upstream *upstream, bool force)
{
    if (upstream->refresh || !needs_refresh(upstream, force))
        return;
    if (force || !upstream->backoff_ms)
        upstream->refresh_started_ms = get_time_ms();
    upstream->refresh =
        single_flight_begin(&upstream->refreshes, upstream->spec->name, &upstream->fibers.scope);
    fiber_group_spawn(&upstream->fibers, run_refresh, upstream);
}

bool fiber_fn upstream_wait_for_refresh(Upstream *upstream, Scope *scope, GError **error)
{
    return single_flight_wait_until_idle(&upstream->refreshes, upstream->spec->name, scope, error);
}

/* Returns the current input schema of the tool `name`, or `fallback` if it has none. */
static json_t *find_current_schema(const Upstream *upstream, const json_t *name, json_t *fallback)
{
    size_t i;
    json_t *tool;
    json_array_foreach (upstream->tools, i, tool) {
        if (json_equal(json_object_get(tool, "name"), name))
            return json_object_get(tool, "inputSchema") ?: fallback;
    }
    return fallback;
}

/*
 * Sends tools/call, and takes ownership of `params`. A request that the server did not execute is
 * retried once, after a refresh.
 */
static json_t *fiber_fn send_call_request(Upstream *upstream, json_t *params, json_t *schema,
                                          Scope *scope, GError **error)
{
    g_autoptr(json_t) original = params;
    for (bool retried = false;; retried = true) {
        if (retried || !is_connected(upstream)) {
            upstream_start_refresh(upstream, true);
            if (!upstream_wait_for_refresh(upstream, scope, error))
                return nullptr;
        }
        if (!is_connected(upstream))
            return fail_null(error, ERROR_FAILED, "%s",
                             upstream->last_error ?: "the server exited");

        g_autoptr(GError) cause = nullptr;
        g_autoptr(json_t) current = json_incref(
            retried ? find_current_schema(upstream, json_object_get(original, "name"), schema)
                    : schema);
        json_t *result = mcp_client_send_request(upstream->client, "tools/call",
                                                 json_copy(original), current, scope, &cause);
        if (result)
            return result;
        if (retried || !error_is(cause, ERROR_CONFLICT))
            return fail_with_null(error, &cause);
    }
}

/* Adds to `params` a "decline" response to each input request in `result`. Scripts cannot answer
 * them. */
static void decline_input(json_t *params, json_t *result)
{
    json_t *state = json_object_get(result, "requestState");
    json_t *input_requests = json_object_get(result, "inputRequests");
    g_autoptr(json_t) input_responses = json_object();
    const char *key;
    json_t *input_request;

    json_object_foreach (input_requests, key, input_request)
        json_object_set_new(input_responses, key, json_pack("{s:s}", "action", "decline"));
    if (json_object_size(input_responses))
        json_object_set(params, "inputResponses", input_responses);
    if (state)
        json_object_set(params, "requestState", state);
}

static json_t *fiber_fn call_until_complete(Upstream *upstream, json_t *definition,
                                            json_t *arguments, Scope *scope, GError **error)
{
    json_t *schema = json_object_get(definition, "inputSchema");
    g_autoptr(json_t) result = nullptr;

    for (int round = 0; round < MAX_INPUT_ROUNDS; round++) {
        json_t *params = json_pack("{s:O, s:O}", "name", json_object_get(definition, "name"),
                                   "arguments", arguments);
        decline_input(params, result);
        json_decref(result);
        result = send_call_request(upstream, params, schema ?: json_true(), scope, error);
        if (!result)
            return nullptr;

        const char *type = json_get_string(result, "resultType");
        if (!type || g_str_equal(type, "complete"))
            return g_steal_pointer(&result);
        if (!g_str_equal(type, "input_required"))
            return fail_null(error, ERROR_FAILED, "unknown resultType \"%.40s\"", type);
    }
    return fail_null(
        error, ERROR_FAILED,
        "tools/call returned input_required %d times; scripts cannot answer input requests",
        MAX_INPUT_ROUNDS);
}

json_t *fiber_fn upstream_call_tool(Upstream *upstream, json_t *definition, json_t *arguments,
                                    Scope *scope, GError **error)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, upstream->spec->timeout_ms);

    g_autoptr(GError) cause = nullptr;
    json_t *result = call_until_complete(upstream, definition, arguments, &timeout_scope, &cause);
    if (result)
        return result;
    if (!scope_check(scope, error))
        return nullptr;

    if (error_is(cause, ERROR_TIMEOUT))
        return fail_null(error, ERROR_TIMEOUT,
                         "server \"%s\" did not respond within %" G_GINT64_FORMAT
                         " ms, which its \"timeoutMs\" sets; the call may have taken effect",
                         upstream->spec->name, upstream->spec->timeout_ms);
    return fail_null(error, cause->code, "server \"%s\": %s%s", upstream->spec->name,
                     cause->message,
                     error_is(cause, ERROR_LOST) ? "; the call was not repeated" : "");
}
