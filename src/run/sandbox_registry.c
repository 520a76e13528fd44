#include "run/sandbox_registry_private.h"

#include "base/text.h"
#include "sandbox/named.h"
#include "sandbox/sandbox_record.h"

#include <string.h>

constexpr size_t MAX_NAME_BYTES = 63;
constexpr guint MAX_TERMINATION_REASONS = 1000;

SandboxRegistry *sandbox_registry_new(Pool *pool, ResultStore *results)
{
    RuntimeContext *runtime = pool_get_runtime(pool);
    const Quota one_per_principal = {.capacity = UINT_MAX,
                                     .max_per_principal = 1,
                                     .timeout_ms = runtime->settings->queue_timeout_ms,
                                     .unit_name = "engine request"};
    SandboxRegistry *registry = g_new(SandboxRegistry, 1);
    *registry = (SandboxRegistry){
        .pool = pool,
        .results = results,
        .runtime = runtime,
        .sessions = g_hash_table_new(g_str_hash, g_str_equal),
        .termination_reasons =
            lru_table_new(MAX_TERMINATION_REASONS, g_str_hash, g_str_equal, g_free, g_free),
        .rejected_stop_times = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .open_quota = one_per_principal,
        .create_quota = one_per_principal,
        .list_quota = one_per_principal,
    };
    fiber_group_init(&registry->monitors, nullptr);
    return registry;
}

static void cancel_session_fibers(void *, void *session, void *)
{
    scope_cancel(&((SandboxSession *)session)->sandbox->fibers.scope);
}

void fiber_fn sandbox_registry_free(SandboxRegistry *registry)
{
    g_hash_table_foreach(registry->sessions, cancel_session_fibers, nullptr);
    fiber_group_clear(&registry->monitors);
    g_hash_table_unref(registry->sessions);
    lru_table_free(registry->termination_reasons);
    g_hash_table_unref(registry->rejected_stop_times);
    g_free(registry);
}

/* Takes ownership of `sandbox`, and returns an acquired session. */
static SandboxSession *add_session(SandboxRegistry *registry, Sandbox *sandbox, bool is_ephemeral)
{
    SandboxSession *session = sandbox_session_acquire(sandbox_session_new(sandbox));
    session->results = registry->results;
    session->is_ephemeral = is_ephemeral;
    if (!is_ephemeral) {
        workspace_share(sandbox->workspace);
        g_hash_table_replace(registry->sessions, sandbox->id, session);
    }
    sandbox_monitor_start(registry, session);
    return session;
}

void sandbox_registry_close_session(SandboxRegistry *registry, SandboxSession *session,
                                    const char *reason)
{
    Sandbox *sandbox = session->sandbox;
    if (g_hash_table_lookup(registry->sessions, sandbox->id) != session)
        return;
    g_hash_table_remove(registry->sessions, sandbox->id);
    g_autofree char *message = g_strdup_printf("the sandbox %s %s", sandbox->id, reason);
    sandbox_close(sandbox, message);
    if (sandbox_is_named(sandbox))
        return;
    registry->unnamed_count--;
    g_hash_table_remove(registry->rejected_stop_times, sandbox->id);
    lru_table_insert(registry->termination_reasons,
                     g_strconcat(sandbox->spec->owner, sandbox->id, nullptr),
                     g_steal_pointer(&message));
}

SandboxSession *sandbox_registry_find_session(SandboxRegistry *registry, const Principal *principal,
                                              const char *id)
{
    SandboxSession *session = g_hash_table_lookup(registry->sessions, id);
    if (session && !sandbox_is_open(session->sandbox)) {
        sandbox_registry_close_session(registry, session, REASON_LOST);
        return nullptr;
    }
    return session && g_str_equal(session->sandbox->spec->owner, principal->id) ? session : nullptr;
}

bool fiber_fn sandbox_registry_contains(SandboxRegistry *registry, const Principal *principal,
                                        const char *id, Scope *scope, GError **error)
{
    if (sandbox_registry_find_session(registry, principal, id))
        return true;
    return named_check(registry->runtime, principal, id, nullptr, scope, error);
}

static bool is_valid_name(const char *text)
{
    return g_ascii_isalnum(*text) && text_has_only_chars(text, ALNUM "._-") &&
           strlen(text) <= MAX_NAME_BYTES;
}

char *sandbox_resolve_id(const Principal *principal, const char *id_or_name)
{
    bool is_id = g_str_has_prefix(id_or_name, CONTAINER_PREFIX) && is_valid_name(id_or_name);
    return is_id ? g_strdup(id_or_name) : named_get_id(principal, id_or_name);
}

void sandbox_registry_set_lookup_error(const SandboxRegistry *registry, const Principal *principal,
                                       const char *id_or_name, GError **cause, GError **error)
{
    g_autofree char *key = g_strconcat(principal->id, id_or_name, nullptr);
    const char *reason = lru_table_lookup(registry->termination_reasons, key);
    if (reason)
        error_set(error, ERROR_NOT_FOUND, "%s", reason);
    else if (error_is(*cause, ERROR_NOT_FOUND))
        error_set(error, ERROR_NOT_FOUND,
                  "unknown sandbox \"%.100s\": none of yours has that id or name (an unnamed "
                  "sandbox ends with the manager that started it)",
                  id_or_name);
    else
        fail_with(error, cause);
}

SandboxSession *fiber_fn sandbox_registry_acquire(SandboxRegistry *registry,
                                                  const Principal *principal,
                                                  const char *id_or_name, Scope *scope,
                                                  GError **error)
{
    g_autofree char *id = sandbox_resolve_id(principal, id_or_name);
    SandboxSession *session = sandbox_registry_find_session(registry, principal, id);
    if (session)
        return sandbox_session_acquire(session);

    g_autoptr(QuotaPermit) permit = quota_acquire(&registry->open_quota, principal, scope, error);
    if (!permit)
        return nullptr;
    /* Another call may have opened the sandbox while this one waited for the permit. */
    session = sandbox_registry_find_session(registry, principal, id);
    if (session)
        return sandbox_session_acquire(session);

    g_autoptr(GError) cause = nullptr;
    Sandbox *sandbox = named_open(registry->runtime, principal, id, scope, &cause);
    if (!sandbox) {
        sandbox_registry_set_lookup_error(registry, principal, id_or_name, &cause, error);
        return nullptr;
    }
    session = add_session(registry, sandbox, false);
    ports_restore(&session->ports);
    return session;
}

static gboolean has_port_key(void *, void *session, void *key)
{
    const Ports *ports = &((SandboxSession *)session)->ports;
    return ports->uses_keys && ports_find_port(ports, key);
}

SandboxSession *sandbox_registry_acquire_by_key(SandboxRegistry *registry, const char *key)
{
    SandboxSession *session = g_hash_table_find(registry->sessions, has_port_key, (char *)key);
    return session ? sandbox_session_acquire(session) : nullptr;
}

static SandboxSession *fiber_fn create_named_session(SandboxRegistry *registry,
                                                     ContainerRequest request, const char *name,
                                                     Progress *progress, Scope *scope,
                                                     GError **error)
{
    if (!is_valid_name(name) || g_str_has_prefix(name, CONTAINER_PREFIX))
        return fail_null(error, ERROR_INVALID,
                         "\"%.100s\" cannot be a sandbox's name; use up to %zu letters, digits, "
                         "`.`, `_` and `-`, starting with a letter or digit but not "
                         "with " CONTAINER_PREFIX,
                         name, MAX_NAME_BYTES);

    /* Before creating anything persistent, test the image and whether FILES_DIR can be mounted. */
    if (!pool_probe(registry->pool, &request, progress, scope, error))
        return nullptr;
    request.kind = CONTAINER_NAMED;
    g_autoptr(ContainerSpec) spec =
        container_spec_new(registry->runtime, &request, progress, scope, error);
    if (!spec)
        return nullptr;

    g_autofree char *id = named_get_id(request.principal, name);
    g_autoptr(GError) cause = nullptr;
    if (!named_create(registry->runtime, spec, id, name, &cause)) {
        if (!error_is(cause, ERROR_CONFLICT))
            return fail_with_null(error, &cause);
        return fail_null(error, ERROR_CONFLICT,
                         "the name %s is in use by one of your sandboxes. Use that sandbox by its "
                         "name, stop it first, or choose another name",
                         name);
    }

    SandboxSession *session =
        sandbox_registry_acquire(registry, request.principal, name, scope, error);
    /* A cancelled caller does not know that the sandbox exists, and would find the name taken. */
    if (!session && scope->cancelled &&
        !sandbox_registry_find_session(registry, request.principal, id))
        named_remove(registry->runtime, id, nullptr);
    return session;
}

static SandboxSession *fiber_fn create_unnamed_session(SandboxRegistry *registry,
                                                       ContainerRequest request, Progress *progress,
                                                       Scope *scope, GError **error)
{
    /* Some containers are reserved for ephemeral runs, which would otherwise wait for ever. */
    int64_t max_containers = registry->runtime->settings->max_containers;
    int64_t reserved_count = request.principal->name ? MAX(max_containers / 4, 1) : 1;
    if (registry->unnamed_count >= MAX(max_containers - reserved_count, 1))
        return fail_null(
            error, ERROR_LIMIT,
            "there are %u sandboxes already; stop some, or raise SANDPIT_MAX_CONTAINERS",
            registry->unnamed_count);

    registry->unnamed_count++;
    Sandbox *sandbox = pool_acquire(registry->pool, &request, progress, scope, error);
    if (!sandbox) {
        registry->unnamed_count--;
        return nullptr;
    }
    pool_detach_lease(registry->pool, sandbox);
    return add_session(registry, sandbox, false);
}

static bool fiber_fn check_sandbox_limit(SandboxRegistry *registry, const Principal *principal,
                                         Scope *scope, GError **error)
{
    g_autoptr(json_t) sandboxes = sandbox_registry_list(registry, principal, scope, error);
    if (!sandboxes)
        return false;
    if ((int64_t)json_array_size(sandboxes) >= registry->runtime->settings->max_sandboxes)
        return fail(error, ERROR_LIMIT,
                    "you have %zu sandboxes already; stop one, or raise SANDPIT_MAX_SANDBOXES",
                    json_array_size(sandboxes));
    return true;
}

SandboxSession *fiber_fn sandbox_registry_create(SandboxRegistry *registry,
                                                 const Principal *principal, const char *image,
                                                 const char *name, Progress *progress, Scope *scope,
                                                 GError **error)
{
    /* Only tokens have a sandbox limit. The permit makes the check and the creation atomic. */
    g_autoptr(QuotaPermit) permit = nullptr;
    if (principal->name) {
        permit = quota_acquire(&registry->create_quota, principal, scope, error);
        if (!permit)
            return nullptr;
        if (!check_sandbox_limit(registry, principal, scope, error))
            return nullptr;
    }
    const ContainerRequest request = {
        .principal = principal, .kind = CONTAINER_RUN, .image = image};
    if (name)
        return create_named_session(registry, request, name, progress, scope, error);
    return create_unnamed_session(registry, request, progress, scope, error);
}

SandboxSession *fiber_fn sandbox_registry_create_ephemeral(SandboxRegistry *registry,
                                                           const Principal *principal,
                                                           const char *image, Progress *progress,
                                                           Scope *scope, GError **error)
{
    const ContainerRequest request = {
        .principal = principal, .kind = CONTAINER_RUN, .image = image};
    Sandbox *sandbox = pool_acquire(registry->pool, &request, progress, scope, error);
    return sandbox ? add_session(registry, sandbox, true) : nullptr;
}

json_t *fiber_fn sandbox_registry_list(SandboxRegistry *registry, const Principal *principal,
                                       Scope *scope, GError **error)
{
    g_autoptr(QuotaPermit) permit = quota_acquire(&registry->list_quota, principal, scope, error);
    if (!permit)
        return nullptr;
    json_t *sandboxes = named_list(registry->runtime, principal, scope, error);
    if (!sandboxes)
        return nullptr;
    g_autoptr(GList) sessions = g_hash_table_get_values(registry->sessions);
    for (const GList *link = sessions; link; link = link->next) {
        const Sandbox *sandbox = ((SandboxSession *)link->data)->sandbox;
        if (!sandbox_is_named(sandbox) && g_str_equal(sandbox->spec->owner, principal->id))
            json_array_append_new(sandboxes,
                                  json_pack("{s:s, s:s, s:b}", "id", sandbox->id, "image",
                                            sandbox->spec->image, "running", true));
    }
    return sandboxes;
}

bool fiber_fn sandbox_registry_restore_ports(SandboxRegistry *registry, const Principal *principal,
                                             Scope *scope, GError **error)
{
    if (!sandbox_record_any_has_ports())
        return true;
    g_autoptr(json_t) sandboxes = named_list(registry->runtime, principal, scope, error);
    bool is_complete = sandboxes != nullptr;
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *sandbox = json_array_get(sandboxes, i);
        const char *id = json_get_string(sandbox, "id");
        if (!json_is_true(json_object_get(sandbox, "running")) || !sandbox_record_has_ports(id))
            continue;
        /* Continues after a failure, and reports the first one. */
        g_autoptr(SandboxSession) session =
            sandbox_registry_acquire(registry, principal, id, scope, is_complete ? error : nullptr);
        is_complete = is_complete && session;
    }
    return is_complete;
}

unsigned sandbox_registry_get_port_loss_count(const SandboxRegistry *registry)
{
    return registry->port_loss_count;
}

static gboolean needs_manager(void *, void *data, void *)
{
    const SandboxSession *session = data;
    return !sandbox_is_named(session->sandbox) || session->ports.exposed || session->has_service;
}

bool sandbox_registry_is_needed(const SandboxRegistry *registry)
{
    return g_hash_table_find(registry->sessions, needs_manager, nullptr) != nullptr;
}

unsigned sandbox_registry_get_session_count(const SandboxRegistry *registry)
{
    return g_hash_table_size(registry->sessions);
}
