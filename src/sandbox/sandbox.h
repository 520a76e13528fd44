/* A running container, and the channel to its agent. */
#pragma once

#include "egress/gateway.h"
#include "npm/registry_proxy.h"
#include "sandbox/cache_volume.h"
#include "sandbox/container_spec.h"
#include "sandbox/node_launcher.h"
#include "workspace/workspace.h"

typedef struct {
    RuntimeContext *runtime;
    ContainerSpec *spec;
    char *id; /* the container's name */
    char *assets_dir;
    Channel *channel;
    FiberGroup fibers;         /* cancelled when the sandbox closes */
    Workspace *workspace;      /* or nullptr; see ContainerTraits */
    CacheVolume *cache_volume; /* or nullptr */
    NodeLauncher node_launcher;
    IdleProcess shell;
    struct {
        char *directory_id; /* nullptr if nothing is pending */
        int64_t time_ns;
    } pending_sync; /* a sync time that is not in the sandbox record yet */

    /* For outbound.c. */
    Gateway *gateway;
    RegistryProxyClient proxy_client;
    unsigned lookup_count, connection_count;

    /* For deps/. */
    AgentClient link_client; /* its stream holds the locks on the linked dependency sets */
    Semaphore link_lock;
    bool has_typescript;
    json_t *dependency_state; /* of an unnamed sandbox, or nullptr; see store_merge.c */

    /* Called after the container has been removed. */
    void (*on_destroyed)(void *data);
    void *on_destroyed_data;
} Sandbox;

/*
 * Creates and starts a single-use container, and waits until it is ready for a call. `is_awaited`
 * is true if a caller is already waiting for it.
 */
Sandbox *fiber_fn sandbox_create(RuntimeContext *runtime, ContainerSpec *spec, bool is_awaited,
                                 Scope *scope, GError **error);

/* Runs the agent in `assets_dir` of the running container `id`, and connects to that agent. */
Sandbox *fiber_fn sandbox_attach(RuntimeContext *runtime, ContainerSpec *spec, const char *id,
                                 const char *assets_dir, gid_t owner_gid, Scope *scope,
                                 GError **error);

/* Closes and frees the sandbox in the background. Removes its container, unless it is named. */
void sandbox_destroy(Sandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sandbox, sandbox_destroy)

/* Fails every call in the sandbox with the message `reason`. */
void sandbox_close(Sandbox *sandbox, const char *reason);

static inline bool sandbox_is_open(const Sandbox *sandbox)
{
    return channel_is_open(sandbox->channel);
}

static inline bool sandbox_is_named(const Sandbox *sandbox)
{
    return container_traits[sandbox->spec->kind].outlives_manager;
}

/*
 * Prepares a persistent sandbox for a call. Synchronizes ./files, and routes a named sandbox's
 * connections to this manager, so that this manager's network settings apply to the call.
 */
bool fiber_fn sandbox_prepare_call(Sandbox *sandbox, Scope *scope, GError **error);

/* Returns an idle bash, or else sh, that has a control socket and reads its script from stdin. */
Process *fiber_fn sandbox_take_shell(Sandbox *sandbox, Scope *scope, GError **error);

/* These start the process for the next call in the background, after the current reply is sent. */
void sandbox_prestart_shell(Sandbox *sandbox);
void sandbox_prestart_node(Sandbox *sandbox);

/* Like process_wait(), but kills the container if the agent does not enforce `timeout_ms`. */
bool fiber_fn sandbox_wait(Sandbox *sandbox, Process *process, ProcessOutput *output,
                           int64_t timeout_ms, ProcessOutcome *outcome, Scope *scope,
                           GError **error);
