#include "sandbox/sandbox.h"

#include "agent_client/requests.h"
#include "base/units.h"
#include "docker/attach.h"
#include "docker/container.h"
#include "sandbox/gc.h"
#include "sandbox/image_layer.h"
#include "sandbox/outbound.h"
#include "sandbox/sandbox_record.h"
#include "workspace/idmap_mount.h"

#include <inttypes.h>

constexpr int64_t START_TIMEOUT_MS = 120'000;
constexpr int64_t EXIT_TIMEOUT_MS = 3000;
constexpr int64_t ENGINE_PROBE_TIMEOUT_MS = 10'000;

/* These delays let the reply to the current call go out first. */
constexpr int64_t PRESTART_DELAY_MS = 2;
constexpr int64_t TEARDOWN_DELAY_MS = 3;
constexpr int64_t SYNC_TIME_DELAY_MS = 3;

static void on_channel_close(void *sandbox)
{
    scope_cancel(&((Sandbox *)sandbox)->fibers.scope);
}

static Process *fiber_fn start_shell(void *channel, bool, Scope *scope, GError **error)
{
    /* `bash -s` would read its script from the pipe one byte at a time. */
    const char *command = "command -v bash >/dev/null || exec sh -s; "
                          "exec bash -c 'eval \"$(</dev/stdin)\"'";
    const ProcessSpec spec = {.argv = (const char *[]){"sh", "-c", command, nullptr},
                              .flags = START_CONTROL | START_IDLE};
    return process_start(channel, &spec, scope, error);
}

static int64_t load_sync_time(void *sandbox, const char *directory_id)
{
    return sandbox_record_get_sync_time(((Sandbox *)sandbox)->id, directory_id);
}

/* Also writes if the sandbox closes during the delay. */
static void fiber_fn flush_sync_time(void *data)
{
    Sandbox *sandbox = data;
    scope_sleep(&sandbox->fibers.scope, SYNC_TIME_DELAY_MS, nullptr);
    g_autofree char *directory_id = g_steal_pointer(&sandbox->pending_sync.directory_id);
    sandbox_record_set_sync_time(sandbox->id, directory_id, sandbox->pending_sync.time_ns);
}

/* Replacing the record takes about 0.3 ms, so it happens in the background. */
static bool save_sync_time(void *data, const char *directory_id, int64_t time_ns)
{
    Sandbox *sandbox = data;
    sandbox->pending_sync.time_ns = time_ns;
    if (!sandbox->pending_sync.directory_id) {
        sandbox->pending_sync.directory_id = g_strdup(directory_id);
        fiber_group_spawn(&sandbox->fibers, flush_sync_time, sandbox);
    }
    return true;
}

static Workspace *create_workspace(Sandbox *sandbox, gid_t owner_gid)
{
    WorkspaceSpec spec = {
        .files = sandbox->spec->files,
        .owner_gid = owner_gid,
        .disk_bytes = (uint64_t)sandbox->spec->disk_bytes,
        .has_write_log = g_str_equal(sandbox->assets_dir, ASSETS_DIR),
    };
    if (sandbox_is_named(sandbox))
        spec.sync_time_store =
            (SyncTimeStore){.load = load_sync_time, .save = save_sync_time, .data = sandbox};
    return workspace_new(sandbox->channel, &spec);
}

/* Takes ownership of `transport`. */
static Sandbox *sandbox_new(RuntimeContext *runtime, ContainerSpec *spec, const char *id,
                            const char *assets_dir, Stream *transport, gid_t owner_gid)
{
    static const ChannelHandlers with_network = {
        .on_stream = outbound_handle_stream,
        .on_frame = outbound_handle_frame,
        .on_close = on_channel_close,
        .sends_pings = true,
    };
    static const ChannelHandlers without_network = {.on_close = on_channel_close,
                                                    .sends_pings = true};
    const ContainerTraits *traits = &container_traits[spec->kind];

    Sandbox *sandbox = g_new(Sandbox, 1);
    Channel *channel =
        channel_new(transport, 1, "sandbox lost: its container or the engine stopped",
                    traits->has_network ? &with_network : &without_network, sandbox);
    *sandbox = (Sandbox){
        .runtime = runtime,
        .spec = g_rc_box_acquire(spec),
        .id = g_strdup(id),
        .assets_dir = g_strdup(assets_dir),
        .channel = channel,
        .node_launcher = {.channel = channel,
                          .image = spec->image,
                          .runs_npm = spec->kind == CONTAINER_INSTALL},
        .shell = {.start = start_shell, .data = channel},
        .gateway = gateway_new(runtime->settings, spec->principal, id),
        .proxy_client = {.principal = spec->principal,
                         .response_quota = &runtime->registry_response_quota,
                         .response_slots.capacity = PROXY_MAX_RESPONSES_PER_CLIENT},
        .link_client.channel = channel,
    };
    fiber_group_init(&sandbox->fibers, nullptr);
    sandbox->node_launcher.assets_dir = sandbox->assets_dir;
    node_launcher_init(&sandbox->node_launcher);
    if (traits->has_workspace)
        sandbox->workspace = create_workspace(sandbox, owner_gid);
    return sandbox;
}

void sandbox_close(Sandbox *sandbox, const char *reason)
{
    channel_close(sandbox->channel, reason);
    scope_cancel(&sandbox->fibers.scope);
}

/*
 * The agent exits when its channel closes, which costs the engine less than a kill. Returns whether
 * the container has been removed.
 */
static bool fiber_fn wait_for_container_removal(Sandbox *sandbox)
{
    Engine *engine = &sandbox->runtime->engine;
    g_auto(Scope) exit_scope = {};
    scope_init(&exit_scope, nullptr, EXIT_TIMEOUT_MS);
    if (container_wait_for_removal(engine, sandbox->id, &exit_scope, nullptr))
        return true;
    if (container_remove(engine, sandbox->id, nullptr, nullptr))
        return true;
    gc_schedule_removal(sandbox->runtime, sandbox->id);
    return false;
}

static void fiber_fn tear_down_sandbox(void *data)
{
    Sandbox *sandbox = data;
    scope_sleep(nullptr, TEARDOWN_DELAY_MS, nullptr);
    sandbox_close(sandbox, "the sandbox was stopped");
    fiber_group_clear(&sandbox->fibers);
    idle_process_clear(&sandbox->node_launcher.idle);
    idle_process_clear(&sandbox->shell);
    agent_client_clear(&sandbox->link_client);
    g_clear_pointer(&sandbox->workspace, workspace_free);
    channel_free(sandbox->channel);
    gateway_free(sandbox->gateway);

    if (!sandbox_is_named(sandbox)) {
        bool is_removed = wait_for_container_removal(sandbox);
        cache_volume_release(sandbox->cache_volume, &sandbox->runtime->engine, is_removed);
    }
    if (sandbox->on_destroyed)
        sandbox->on_destroyed(sandbox->on_destroyed_data);
    container_spec_unref(sandbox->spec);
    g_free(sandbox->assets_dir);
    json_decref(sandbox->dependency_state);
    g_free(sandbox->id);
    g_free(sandbox);
}

void sandbox_destroy(Sandbox *sandbox)
{
    fiber_group_spawn(&sandbox->runtime->teardown_fibers, tear_down_sandbox, sandbox);
}

/* Returns the `padding` of docker/attach.h. */
static GBytes *make_padding_frame(void)
{
    char header[FRAME_HEADER_BYTES];
    frame_write_header(&(Frame){.type = FRAME_PADDING}, header);
    return g_bytes_new(header, sizeof header);
}

static Stream *fiber_fn run_container(RuntimeContext *runtime, const ContainerSpec *spec,
                                      const ContainerInstance *instance, Scope *scope,
                                      GError **error)
{
    if (!container_spec_instantiate(spec, runtime, instance, error))
        return nullptr;
    g_autoptr(GBytes) padding = make_padding_frame();
    g_autoptr(Stream) transport =
        container_attach(&runtime->engine, instance->name, padding, scope, error);
    if (!transport)
        return nullptr;
    if (!container_start(&runtime->engine, instance->name, nullptr, error))
        return nullptr;
    return g_steal_pointer(&transport);
}

static Sandbox *fiber_fn start_sandbox(RuntimeContext *runtime, ContainerSpec *spec,
                                       gid_t owner_gid, Scope *scope, GError **error)
{
    g_autofree char *id = generate_container_name();
    CacheVolume *volume = spec->files && !owner_gid ? cache_volume_acquire(spec->files) : nullptr;
    const ContainerInstance instance = {
        .name = id, .owner_gid = owner_gid, .cache_volume = volume ? volume->name : nullptr};
    Stream *transport = run_container(runtime, spec, &instance, scope, error);
    if (!transport) {
        /* The volume can be removed only after its container. */
        if (!volume || !container_remove(&runtime->engine, id, nullptr, nullptr))
            gc_schedule_removal(runtime, id);
        cache_volume_release(volume, &runtime->engine, false);
        return nullptr;
    }
    Sandbox *sandbox = sandbox_new(runtime, spec, id, ASSETS_DIR, transport, owner_gid);
    sandbox->cache_volume = volume;
    return sandbox;
}

/* Whether the container's user needs an id-mapped mount to own a mounted `spec->files`. */
static bool needs_id_mapping(const ContainerSpec *spec)
{
    return spec->files->info.st_uid == 0 && spec->uid == SANDBOX_UID;
}

static bool fiber_fn attach_idmap_mount(Sandbox *sandbox, gid_t owner_gid, Scope *scope,
                                        GError **error)
{
    g_autoptr(ContainerInfo) container =
        container_inspect(&sandbox->runtime->engine, sandbox->id, scope, error);
    if (!container)
        return false;
    if (!container->is_running)
        return fail(error, ERROR_LOST, "sandbox lost: its container stopped");
    const IdmapMountSpec mount = {.directory_fd = sandbox->spec->files->fd,
                                  .uid = SANDBOX_UID,
                                  .pid = container->pid,
                                  .owner_gid = owner_gid,
                                  .target = sandbox->spec->files_target};
    return idmap_mount_attach(&mount, error);
}

/*
 * Completes the mount of `spec->files`, and fails with ERROR_CONFLICT unless it has that
 * directory's device, inode and owner.
 */
static bool fiber_fn complete_mount(Sandbox *sandbox, gid_t owner_gid, Scope *scope, GError **error)
{
    g_auto(AgentClient) client = {.channel = sandbox->channel};
    PathInfo actual;
    if (!agent_stat_path(&client, sandbox->spec->files_target, &actual, scope, error))
        return false;
    const struct stat *expected = &sandbox->spec->files->info;
    bool is_id_mapped = needs_id_mapping(sandbox->spec) && actual.uid == SANDBOX_UID;
    if (!S_ISDIR(actual.mode) || actual.device != expected->st_dev ||
        actual.inode != expected->st_ino || (actual.uid != expected->st_uid && !is_id_mapped))
        return fail(
            error, ERROR_CONFLICT,
            "the directory behind ./files was replaced, so the container was stopped; try again");
    if (needs_id_mapping(sandbox->spec) && !is_id_mapped)
        return attach_idmap_mount(sandbox, owner_gid, scope, error);
    return true;
}

/*
 * The engine resolves symbolic links in a bind mount's source at every start. Before any code runs,
 * this kills a container whose ./files is not the token's own subdirectory. An id-mapped mount does
 * not survive a restart either.
 */
static bool fiber_fn prepare_mount(Sandbox *sandbox, gid_t owner_gid, Scope *scope, GError **error)
{
    if (!owner_gid)
        return true;
    if (!sandbox->spec->files->is_token_subdirectory && !needs_id_mapping(sandbox->spec))
        return true;
    g_autoptr(GError) cause = nullptr;
    if (complete_mount(sandbox, owner_gid, scope, &cause))
        return true;
    if (error_is(cause, ERROR_CONFLICT))
        container_kill(&sandbox->runtime->engine, sandbox->id, nullptr, nullptr);
    return fail_with(error, &cause);
}

/*
 * Sets `spec->files->mode` by trying a bind mount. That is the only reliable test, because the
 * engine may be remote, rootless or outside the manager's own container.
 */
static Sandbox *fiber_fn start_and_probe_mount(RuntimeContext *runtime, ContainerSpec *spec,
                                               Scope *scope, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    gid_t owner_gid = container_spec_choose_owner_gid(spec);
    g_autoptr(Sandbox) with_mount = start_sandbox(runtime, spec, owner_gid, scope, &cause);
    if (with_mount && complete_mount(with_mount, owner_gid, scope, &cause)) {
        spec->files->mode = FILES_BOUND;
        return g_steal_pointer(&with_mount);
    }
    if (error_is(cause, ERROR_LOST) || error_is(cause, ERROR_TIMEOUT))
        return fail_with_null(error, &cause); /* no evidence about bind mounts */
    Sandbox *with_copy = start_sandbox(runtime, spec, 0, scope, error);
    if (with_copy && spec->files->mode == FILES_UNDETERMINED)
        spec->files->mode = FILES_COPIED;
    return with_copy;
}

static Sandbox *fiber_fn start_sandbox_with_files(RuntimeContext *runtime, ContainerSpec *spec,
                                                  Scope *scope, GError **error)
{
    if (spec->files && spec->files->mode == FILES_UNDETERMINED)
        return start_and_probe_mount(runtime, spec, scope, error);
    gid_t owner_gid = container_spec_choose_owner_gid(spec);
    g_autoptr(Sandbox) sandbox = start_sandbox(runtime, spec, owner_gid, scope, error);
    if (!sandbox)
        return nullptr;
    return prepare_mount(sandbox, owner_gid, scope, error) ? g_steal_pointer(&sandbox) : nullptr;
}

static bool fiber_fn push_initial_files(Sandbox *sandbox, Scope *scope, GError **error)
{
    if (sandbox->cache_volume)
        return cache_volume_sync(sandbox->cache_volume, sandbox->workspace, scope, error);
    return workspace_push(sandbox->workspace, scope, error);
}

Sandbox *fiber_fn sandbox_create(RuntimeContext *runtime, ContainerSpec *spec, bool is_awaited,
                                 Scope *scope, GError **error)
{
    g_auto(Scope) start_scope = {};
    scope_init(&start_scope, scope, START_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(Sandbox) sandbox = start_sandbox_with_files(runtime, spec, &start_scope, &cause);
    if (!sandbox) {
        if (error_is(cause, ERROR_NOT_FOUND))
            image_layer_invalidate(runtime, spec->prepared_image);
        g_prefix_error(&cause, "cannot start a container of %s: ", spec->image);
        return fail_with_null(error, &cause);
    }
    bool uses_node = sandbox->workspace || sandbox->node_launcher.runs_npm;
    if (uses_node &&
        !idle_process_prestart(&sandbox->node_launcher.idle, is_awaited, &start_scope, error))
        return nullptr;
    if (sandbox->workspace && !push_initial_files(sandbox, scope, error))
        return nullptr;
    return g_steal_pointer(&sandbox);
}

Sandbox *fiber_fn sandbox_attach(RuntimeContext *runtime, ContainerSpec *spec, const char *id,
                                 const char *assets_dir, gid_t owner_gid, Scope *scope,
                                 GError **error)
{
    g_autofree char *agent = g_build_filename(assets_dir, "agent", nullptr);
    g_autofree char *disk_limit = g_strdup_printf("%" PRId64, spec->disk_bytes);
    const char *argv[] = {agent, "serve", disk_limit, nullptr};
    g_autoptr(GBytes) padding = make_padding_frame();
    Stream *transport = container_exec(&runtime->engine, id, argv, padding, scope, error);
    if (!transport)
        return nullptr;
    g_autoptr(Sandbox) sandbox = sandbox_new(runtime, spec, id, assets_dir, transport, owner_gid);
    return prepare_mount(sandbox, owner_gid, scope, error) ? g_steal_pointer(&sandbox) : nullptr;
}

bool fiber_fn sandbox_prepare_call(Sandbox *sandbox, Scope *scope, GError **error)
{
    if (sandbox_is_named(sandbox)) {
        if (!sandbox_record_set_policy(sandbox->id, sandbox->runtime->settings, error))
            return false;
        channel_send_frame(sandbox->channel, &(Frame){.type = FRAME_TAKE_LISTENERS});
    }
    return workspace_sync(sandbox->workspace, scope, error);
}

Process *fiber_fn sandbox_take_shell(Sandbox *sandbox, Scope *scope, GError **error)
{
    return idle_process_take(&sandbox->shell, scope, error);
}

static void fiber_fn prestart_after_delay(Sandbox *sandbox, IdleProcess *idle)
{
    if (scope_sleep(&sandbox->fibers.scope, PRESTART_DELAY_MS, nullptr))
        idle_process_prestart(idle, false, &sandbox->fibers.scope, nullptr);
}

static void fiber_fn prestart_shell(void *sandbox)
{
    prestart_after_delay(sandbox, &((Sandbox *)sandbox)->shell);
}

static void fiber_fn prestart_node(void *sandbox)
{
    prestart_after_delay(sandbox, &((Sandbox *)sandbox)->node_launcher.idle);
}

void sandbox_prestart_shell(Sandbox *sandbox)
{
    fiber_group_spawn(&sandbox->fibers, prestart_shell, sandbox);
}

void sandbox_prestart_node(Sandbox *sandbox)
{
    fiber_group_spawn(&sandbox->fibers, prestart_node, sandbox);
}

/*
 * A named sandbox's agent is not process 1, so a script can stop the agent to evade its timeout.
 * If the engine itself has stalled, a kill would take effect later and hit an unrelated call.
 */
static bool fiber_fn is_agent_stopped(Sandbox *sandbox, Scope *scope)
{
    if (!sandbox_is_named(sandbox) || !channel_is_stalled(sandbox->channel))
        return false;
    g_auto(Scope) probe_scope = {};
    scope_init(&probe_scope, scope, ENGINE_PROBE_TIMEOUT_MS);
    g_autoptr(ContainerInfo) container =
        container_inspect(&sandbox->runtime->engine, sandbox->id, &probe_scope, nullptr);
    return container != nullptr;
}

bool fiber_fn sandbox_wait(Sandbox *sandbox, Process *process, ProcessOutput *output,
                           int64_t timeout_ms, ProcessOutcome *outcome, Scope *scope,
                           GError **error)
{
    g_autoptr(GError) cause = nullptr;
    if (process_wait(process, output, timeout_ms, outcome, scope, &cause))
        return true;

    /* Under gVisor the OOM killer ends the whole container, so the agent cannot report it. */
    Engine *engine = &sandbox->runtime->engine;
    if (sandbox->runtime->settings->runtime && !sandbox_is_open(sandbox) &&
        container_has_oom_event(engine, sandbox->id, scope)) {
        g_autofree char *memory = units_format_size((uint64_t)sandbox->spec->memory_bytes);
        return fail(error, ERROR_LOST,
                    "out of memory: the sandbox exceeded its limit of %s, and its container was "
                    "killed. Use less memory, or raise SANDBOX_MEMORY_LIMIT",
                    memory);
    }

    bool may_evade_timeout = timeout_ms != NO_TIMEOUT && is_agent_stopped(sandbox, scope);
    if (!(may_evade_timeout || error_is(cause, ERROR_TIMEOUT)) || !scope_check(scope, nullptr))
        return fail_with(error, &cause);
    const char *reason =
        may_evade_timeout
            ? "sandbox lost: the container does not answer, so it was killed to enforce the call's "
              "timeout. Its files are kept, and the next call restarts it"
            : "sandbox lost: it ignored a timeout, so its container was killed";
    sandbox_close(sandbox, reason);
    container_kill(engine, sandbox->id, scope, nullptr);
    if (error_is(cause, ERROR_LOST))
        return fail(error, ERROR_LOST, "%s", reason);
    return fail_with(error, &cause);
}
