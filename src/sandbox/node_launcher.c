#include "sandbox/node_launcher.h"

#include "base/json.h"

#include <string.h>

constexpr int MIN_NODE_VERSION = 18;
constexpr int64_t START_TIMEOUT_MS = 60'000;
constexpr size_t MAX_STDERR_BYTES = 1000;

#define NODE_IMAGE_ADVICE "use an image with Node 18 or later, such as node:lts-slim"

/* The launcher is ready once it has sent Node's version. */
static bool fiber_fn wait_until_ready(Process *node, const char *image, Scope *scope,
                                      GError **error)
{
    g_autoptr(GString) output = g_string_new(nullptr);
    g_autoptr(GError) cause = nullptr;
    for (const Frame *record; (record = records_receive(node, scope, error));) {
        g_autofree char *text = g_strndup(record->payload, MIN(record->length, MAX_STDERR_BYTES));
        switch (record->type) {
        case RECORD_CONTROL:
            if (g_ascii_strtoll(text, nullptr, 10) >= MIN_NODE_VERSION)
                return true;
            return fail(error, ERROR_INVALID, "the image %s has Node %s; " NODE_IMAGE_ADVICE, image,
                        g_strchomp(text));
        case RECORD_ERROR:
            record_set_error(record, &cause);
            if (!error_is(cause, ERROR_NOT_FOUND))
                return fail_with(error, &cause);
            return fail(error, ERROR_INVALID,
                        "the image %s has no `node` on its PATH; " NODE_IMAGE_ADVICE, image);
        case RECORD_EXIT:
            if (output->len == 0)
                return fail(error, ERROR_LIMIT,
                            "Node was killed during startup, most likely because the sandbox is "
                            "out of memory; raise SANDBOX_MEMORY_LIMIT");
            return fail(error, ERROR_FAILED,
                        "Node does not start in the image %s (" NODE_IMAGE_ADVICE "): %s", image,
                        g_strchomp(output->str));
        default:
            if (output->len < MAX_STDERR_BYTES)
                g_string_append(output, text);
        }
    }
    return false;
}

static Process *fiber_fn start_node(const NodeLauncher *launcher, const char *const *env,
                                    bool is_awaited, Scope *scope, GError **error)
{
    g_autofree char *path =
        g_build_filename(launcher->assets_dir, "runtime", "launcher.cjs", nullptr);
    const char *script_argv[] = {"node", path, is_awaited ? "now" : nullptr, nullptr};
    const char *npm_argv[] = {"node", "--min-semi-space-size=32", path, "npm", nullptr};
    /* npm would spend time writing a compile cache that a single-use container never reads. */
    const char *npm_env[] = {"NODE_DISABLE_COMPILE_CACHE=1", nullptr};
    const ProcessSpec spec = {
        .argv = launcher->runs_npm ? npm_argv : script_argv,
        .env = launcher->runs_npm ? npm_env : env,
        .flags = START_CONTROL | START_IDLE,
    };

    g_auto(Scope) start_scope = {};
    scope_init(&start_scope, scope, START_TIMEOUT_MS);
    g_autoptr(Process) node = process_start(launcher->channel, &spec, &start_scope, error);
    if (node && wait_until_ready(node, launcher->image, &start_scope, error))
        return g_steal_pointer(&node);
    if (!scope_check(&start_scope, nullptr) && scope_check(scope, nullptr))
        g_prefix_error(error, "Node did not start within 60 s; check the load of the machine: ");
    return nullptr;
}

static Process *fiber_fn start_idle_node(void *launcher, bool is_awaited, Scope *scope,
                                         GError **error)
{
    return start_node(launcher, nullptr, is_awaited, scope, error);
}

void node_launcher_init(NodeLauncher *launcher)
{
    launcher->idle = (IdleProcess){.start = start_idle_node, .data = launcher};
}

/* Whether `env` sets a variable that Node reads only at startup. */
static bool has_startup_variable(const char *const *env)
{
    for (; env && *env; env++) {
        if ((g_str_has_prefix(*env, "NODE_") && !g_str_has_prefix(*env, "NODE_ENV=")) ||
            g_str_has_prefix(*env, "UV_") || g_str_has_prefix(*env, "LANG") ||
            g_str_has_prefix(*env, "LC_"))
            return true;
    }
    return false;
}

static Process *fiber_fn take_node(NodeLauncher *launcher, const char *const *env, Scope *scope,
                                   GError **error)
{
    if (!has_startup_variable(env))
        return idle_process_take(&launcher->idle, scope, error);
    idle_process_clear(&launcher->idle); /* frees its memory for the script */
    return start_node(launcher, env, true, scope, error);
}

/* Sends `message`, and returns the first record that is not output of the launcher itself. */
static const Frame *fiber_fn exchange_message(Process *node, const json_t *message, Scope *scope,
                                              GError **error)
{
    g_autoptr(GString) line = g_string_new(nullptr);
    json_append(line, message);
    g_string_append_c(line, '\n');
    g_auto(Scope) reply_scope = {};
    scope_init(&reply_scope, scope, START_TIMEOUT_MS);
    if (!records_send_bytes(node, RECORD_CONTROL, line->str, line->len, &reply_scope, error))
        return nullptr;
    const Frame *reply;
    do {
        reply = records_receive(node, &reply_scope, error);
    } while (reply && (reply->type == RECORD_STDOUT || reply->type == RECORD_STDERR));
    return reply;
}

static json_t *build_launch_request(const NodeScript *script)
{
    static const char *const empty[] = {nullptr};
    static const char *const kinds[] = {[ENTRY_AS_NAMED] = "named",
                                        [ENTRY_JAVASCRIPT] = "javascript",
                                        [ENTRY_UNKNOWN] = "unknown",
                                        [ENTRY_SNIPPET] = "snippet"};
    return json_pack("{s:s, s:o, s:o, s:o}", "kind", kinds[script->kind], "entry",
                     json_new_from_text(script->entry), "args",
                     json_new_from_strv(script->args ?: empty), "env",
                     json_new_from_strv(script->env ?: empty));
}

static bool is_typescript_request(const Frame *record)
{
    constexpr char line[] = "typescript\n";
    return record->type == RECORD_CONTROL && record->length == strlen(line) &&
           memcmp(record->payload, line, record->length) == 0;
}

/* Returns the launcher's next reply. An install is limited by `scope`, not by START_TIMEOUT_MS. */
static const Frame *fiber_fn handle_typescript_request(Process *node, const NodeScript *script,
                                                       Scope *scope, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    if (script->provide_typescript)
        script->provide_typescript(script->data, scope, &cause);
    else
        error_set(&cause, ERROR_FAILED, "this container cannot install it");
    if (!scope_check(scope, error))
        return nullptr;
    g_autoptr(json_t) result =
        json_pack("{s:o*}", "error", cause ? json_new_from_text(cause->message) : nullptr);
    return exchange_message(node, result, scope, error);
}

static bool fiber_fn launch_script(Process *node, const NodeScript *script, Scope *scope,
                                   GError **error)
{
    if (script->service && !process_register_service(node, script->service, scope, error))
        return false;
    g_autoptr(json_t) request = build_launch_request(script);
    const Frame *reply = exchange_message(node, request, scope, error);
    if (reply && is_typescript_request(reply))
        reply = handle_typescript_request(node, script, scope, error);
    if (!reply)
        return false;

    /* The launcher sends "started" before it runs the script, so this exit is not the script's. */
    if (reply->type == RECORD_EXIT)
        return fail(error, ERROR_LIMIT, "Node was killed before the script started; try again");
    if (reply->type != RECORD_CONTROL)
        records_push_back(node);
    /* An empty record ends a service's idle state. process_wait() reports any failure. */
    if (script->service)
        records_send(node, RECORD_CONTROL, 0, nullptr, 0, scope, nullptr);
    return true;
}

Process *fiber_fn node_launcher_run(NodeLauncher *launcher, const NodeScript *script, Scope *scope,
                                    GError **error)
{
    for (int attempts_left = 2;;) {
        g_autoptr(Process) node = take_node(launcher, script->env, scope, error);
        if (!node)
            return nullptr;
        g_autoptr(GError) cause = nullptr;
        if (launch_script(node, script, scope, &cause))
            return g_steal_pointer(&node);
        if (--attempts_left == 0 || !error_is(cause, ERROR_LIMIT))
            return fail_with_null(error, &cause);
    }
}
