#include "cli/token_purge.h"

#include "cli/foreground_manager.h"
#include "docker/container.h"
#include "docker/volume.h"
#include "fs/walk.h"
#include "sandbox/named.h"
#include "server/token_holder.h"

#include <fcntl.h>

/* A running server can start a container until it has noticed the revocation. */
constexpr int64_t REMOVAL_TIMEOUT_MS = 30'000;
constexpr int64_t RETRY_DELAY_MS = 200;

#define NO_RECORD_FORMAT                                                                     \
    "no server of this user has a record of the token %s. If another user runs the server, " \
    "repeat the command as that user, with its XDG_STATE_HOME and FILES_DIR"

typedef struct {
    Invocation invocation;
    const TokenEntry *revoked;
} PurgeRequest;

static bool fiber_fn remove_named_sandboxes(RuntimeContext *runtime, const Principal *principal,
                                            Scope *scope, GError **error)
{
    g_autoptr(json_t) sandboxes = named_list(runtime, principal, scope, error);
    if (!sandboxes)
        return false;
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        if (!named_remove(runtime, json_get_string(json_array_get(sandboxes, i), "id"), error))
            return false;
    }
    return true;
}

static bool fiber_fn remove_containers_and_volumes(Engine *engine, const Principal *principal,
                                                   Scope *scope, GError **error)
{
    g_autofree char *owner = g_strconcat(LABEL_OWNER "=", principal->id, nullptr);
    const char *labels[] = {owner, nullptr};
    g_auto(Scope) timeout = {};
    scope_init(&timeout, scope, REMOVAL_TIMEOUT_MS);
    do {
        volume_remove_by_labels(engine, labels, &timeout);
        g_autoptr(GPtrArray) containers = container_list(engine, labels, &timeout, error);
        if (!containers)
            return false;
        g_autofree char *store_volume = format_store_volume_name(principal->id);
        if (!containers->len && !volume_exists(engine, store_volume, &timeout))
            return scope_check(&timeout, error);
        for (guint i = 0; i < containers->len; i++) {
            const ContainerInfo *container = containers->pdata[i];
            if (!container_remove(engine, container->id, &timeout, error))
                return false;
        }
    } while (scope_sleep(&timeout, RETRY_DELAY_MS, error));
    return false;
}

static bool remove_files(const Settings *settings, const Principal *principal, GError **error)
{
    if (!settings->files_dir)
        return true;
    g_autofree char *path =
        g_build_filename(settings->files_dir, principal->directory_name, nullptr);
    if (!remove_tree(AT_FDCWD, path))
        return fail_errno(error, "cannot delete %s", path);
    return true;
}

static bool fiber_fn purge_holder(Manager *manager, const TokenEntry *holder, Scope *scope,
                                  GError **error)
{
    g_autoptr(Principal) principal = token_holder_get_principal(manager, holder, error);
    if (!principal)
        return false;
    if (!remove_named_sandboxes(&manager->runtime, principal, scope, error))
        return false;
    if (!remove_containers_and_volumes(&manager->runtime.engine, principal, scope, error))
        return false;
    result_store_remove_runs(&manager->results, principal);
    return remove_files(manager->settings, principal, error);
}

static int fiber_fn purge_holders(Manager *manager, const Invocation *invocation, Scope *scope,
                                  GError **error)
{
    const TokenEntry *revoked = container_of(invocation, PurgeRequest, invocation)->revoked;
    const char *name = revoked->name;
    g_autoptr(GArray) holders = token_holder_list(name);
    if (!holders->len && !*revoked->id)
        return fail_command(error, ERROR_NOT_FOUND, NO_RECORD_FORMAT, name);
    if (!holders->len)
        g_printerr("sandpit: " NO_RECORD_FORMAT "\n", name);
    if (*revoked->id)
        g_array_append_vals(holders, revoked, 1);
    for (guint i = 0; i < holders->len; i++) {
        if (!purge_holder(manager, &g_array_index(holders, TokenEntry, i), scope, error))
            return EXIT_SANDPIT_ERROR;
    }

    /* Without FILES_DIR a directory may remain, and the records keep it from the next holder. */
    bool has_files_dir = manager->settings->files_dir != nullptr;
    if (has_files_dir)
        token_holder_delete_records(name);
    g_printerr("sandpit: deleted the sandboxes, packages and results of %s%s\n", name,
               has_files_dir ? ", and its directory in FILES_DIR"
                             : ". FILES_DIR is not set, so no directory was deleted");
    return 0;
}

int fiber_fn token_purge_holders(const Invocation *invocation, const TokenEntry *revoked,
                                 GError **error)
{
    g_autoptr(Settings) settings = settings_load(invocation->setting_flags, error);
    if (!settings)
        return EXIT_SANDPIT_ERROR;
    settings->pool_size = 0;
    PurgeRequest request = {.invocation = *invocation, .revoked = revoked};
    request.invocation.settings = settings;
    return foreground_manager_run(&request.invocation, purge_holders, error);
}
