/*
 * Linked into a copy of Sandpit with `ld --wrap`, so that the released binary has no test hooks.
 * It adds:
 *
 * - the argument `cancelAtWait` to every tool. The call is cancelled when it begins that wait,
 *   counting the waits of the fibers that it spawns. The result has the boolean `cancelled`.
 * - the tool `fibers`, which returns {"fibers": COUNT}.
 *
 * Commands use files in the client's working directory instead:
 *
 * - `run`, `up`, `exec`, `cp` and `eval` read the wait number from `cancel-at-wait`, if it exists,
 *   and are cancelled as if the client had disconnected. They write true or false to `cancelled`.
 * - `ls` writes the fiber count to `fibers`.
 */
#include "cli/daemon/client_connection.h"
#include "tools/tool.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
typeof(tools_call) __real_tools_call, __wrap_tools_call;
typeof(fiber_spawn) __real_fiber_spawn, __wrap_fiber_spawn;
typeof(fiber_suspend) __real_fiber_suspend, __wrap_fiber_suspend;

/* The call to cancel. There is at most one at a time. */
static struct {
    GHashTable *fibers; /* nullptr between calls */
    unsigned serial;
    json_int_t remaining_waits;
    Scope *scope;
} target;

static bool is_target_fiber(void)
{
    return target.fibers && g_hash_table_contains(target.fibers, fiber_get_current());
}

void fiber_fn __wrap_fiber_suspend(int64_t deadline_ms)
{
    if (is_target_fiber() && --target.remaining_waits == 0)
        scope_cancel(target.scope);
    __real_fiber_suspend(deadline_ms);
}

typedef struct {
    FiberFunc *func;
    void *data;
    unsigned serial;
} ChildFiber;

static void fiber_fn run_child_fiber(void *data)
{
    g_autofree ChildFiber *child = data;
    if (target.fibers && target.serial == child->serial)
        g_hash_table_add(target.fibers, fiber_get_current());
    child->func(child->data);
    if (target.fibers)
        g_hash_table_remove(target.fibers, fiber_get_current());
}

void __wrap_fiber_spawn(FiberFunc *func, void *data)
{
    if (is_target_fiber())
        __real_fiber_spawn(
            run_child_fiber,
            g_memdup2(&(ChildFiber){.func = func, .data = data, .serial = target.serial},
                      sizeof(ChildFiber)));
    else
        __real_fiber_spawn(func, data);
}

/* Arranges for `scope` to be cancelled at wait number `wait` of the current fiber and its children.
 */
static void arm_cancellation(Scope *scope, json_int_t wait)
{
    target.fibers = g_hash_table_new(nullptr, nullptr);
    g_hash_table_add(target.fibers, fiber_get_current());
    target.serial++;
    target.remaining_waits = wait;
    target.scope = scope;
}

/* Returns whether the call was cancelled. */
static bool disarm_cancellation(void)
{
    g_clear_pointer(&target.fibers, g_hash_table_unref);
    return target.remaining_waits <= 0;
}

json_t *fiber_fn __wrap_tools_call(const char *name, const ToolCall *call, GError **error)
{
    if (g_str_equal(name, "fibers"))
        return json_pack("{s:[], s:i}", "content", "fibers", fiber_get_count());
    json_int_t wait = json_integer_value(json_object_get(call->arguments, "cancelAtWait"));
    if (!wait)
        return __real_tools_call(name, call, error);

    json_object_del(call->arguments, "cancelAtWait");
    g_auto(Scope) scope = {};
    scope_init(&scope, call->scope, NO_TIMEOUT);
    ToolCall cancellable_call = *call;
    cancellable_call.scope = &scope;
    arm_cancellation(&scope, wait);
    json_t *result = __real_tools_call(name, &cancellable_call, error);
    json_object_set_new(result, "cancelled", json_boolean(disarm_cancellation()));
    return result;
}

static void write_client_file(const ClientConnection *client, const char *name, const char *text)
{
    g_autofree char *path = client_resolve_path(client, name);
    g_file_set_contents(path, text, -1, nullptr);
}

static int fiber_fn run_cancellable_command(DaemonCommand *command, ClientConnection *client,
                                            GError **error)
{
    g_autofree char *path = client_resolve_path(client, "cancel-at-wait"), *wait = nullptr;
    if (!g_file_get_contents(path, &wait, nullptr, nullptr))
        return command(client, error);
    arm_cancellation(&client->scope, g_ascii_strtoll(wait, nullptr, 10));
    int status = command(client, error);
    write_client_file(client, "cancelled", disarm_cancellation() ? "true" : "false");
    return status;
}

#define WRAP_COMMAND(command)                                               \
    DaemonCommand __real_##command, __wrap_##command;                       \
    int fiber_fn __wrap_##command(ClientConnection *client, GError **error) \
    {                                                                       \
        return run_cancellable_command(__real_##command, client, error);    \
    }

WRAP_COMMAND(handle_run_command)
WRAP_COMMAND(handle_up_command)
WRAP_COMMAND(handle_exec_command)
WRAP_COMMAND(handle_cp_command)
WRAP_COMMAND(handle_eval_command)

DaemonCommand __real_handle_ls_command, __wrap_handle_ls_command;
int fiber_fn __wrap_handle_ls_command(ClientConnection *client, GError **error)
{
    g_autofree char *count = g_strdup_printf("%u", fiber_get_count());
    write_client_file(client, "fibers", count);
    return __real_handle_ls_command(client, error);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
