#include "cli/commands.h"

#include "base/units.h"
#include "cli/foreground_manager.h"
#include "sandbox/gc.h"
#include "server/token_holder.h"

static void print_stats(const char *label, EvictionStats stats)
{
    g_autofree char *size = units_format_size(stats.bytes);
    g_print("%-22s%6u removed, %s freed\n", label, stats.count, size);
}

/* Prunes the local user's store, each configured token's store, and the one that tokens share. */
static bool fiber_fn prune_stores(Manager *manager, EvictionStats *stats, Scope *scope,
                                  GError **error)
{
    if (!store_prune(manager->store, manager->local, stats, scope, error))
        return false;
    g_autoptr(GArray) entries = token_entries_parse(manager->settings, error);
    if (!entries)
        return false;
    for (guint i = 0; i < entries->len; i++) {
        g_autoptr(Principal) principal =
            token_holder_get_principal(manager, &g_array_index(entries, TokenEntry, i), error);
        if (!principal)
            return false;
        if (!store_prune(manager->store, principal, stats, scope, error))
            return false;
        const Principal *shared = store_get_internal_principal(manager->store, principal);
        if (i == 0 && !store_prune(manager->store, shared, stats, scope, error))
            return false;
    }
    return true;
}

static int fiber_fn prune_resources(Manager *manager, const Invocation *invocation, Scope *scope,
                                    GError **error)
{
    EvictionStats containers = {}, sets = {}, images = {};
    if (!gc_remove_orphans(&manager->runtime, manager->local, &containers, scope, error))
        return EXIT_SANDPIT_ERROR;
    print_stats("Leftover containers", containers);
    if (!prune_stores(manager, &sets, scope, error))
        return EXIT_SANDPIT_ERROR;
    print_stats("Dependency sets", sets);

    /* The container that pruned the stores keeps its image in use until it is removed. */
    fiber_group_wait(&manager->runtime.teardown_fibers);
    if (!gc_remove_images(&manager->runtime, 0, &images, scope, error))
        return EXIT_SANDPIT_ERROR;
    print_stats("Prepared images", images);
    print_stats("Cached downloads", registry_prune_cache(manager->runtime.npm_registry));
    if (invocation_get_option(invocation, "results"))
        print_stats("Saved results", result_store_prune(&manager->results));
    return 0;
}

int fiber_fn handle_prune_command(const Invocation *invocation, GError **error)
{
    invocation->settings->pool_size = 0;
    return foreground_manager_run(invocation, prune_resources, error);
}
