/* Each check performs the same operation as a real call, so it reports the same error. */
#include "cli/commands.h"

#include "base/units.h"
#include "cli/display.h"
#include "cli/foreground_manager.h"
#include "docker/capabilities.h"

#include <unistd.h>

constexpr int64_t REGISTRY_TIMEOUT_MS = 20'000;

/* Returns a one-line summary, or nullptr if the check fails. */
typedef char *fiber_fn DoctorCheck(Manager *manager, Scope *scope, GError **error);

static bool print_check_result(const char *subject, const char *summary, const GError *error)
{
    bool has_color = display_has_color(STDOUT_FILENO);
    g_autofree char *text = display_sanitize_text(error ? error->message : summary);
    display_clear_progress();
    const char *color = error ? "\033[31m" : "\033[32m";
    g_print("%s%-6s%s%-10s%s\n", has_color ? color : "", error ? "FAIL" : "ok",
            has_color ? "\033[0m" : "", subject, text);
    return !error;
}

static char *fiber_fn check_engine(Manager *manager, Scope *scope, GError **error)
{
    Engine *engine = &manager->runtime.engine;
    EngineInfo info;
    if (!engine_get_info(engine, &info, scope, error))
        return nullptr;
    return g_strdup_printf("version %s at %s (%s), access permitted", info.version,
                           engine->endpoint->address, engine->endpoint->origin);
}

static char *fiber_fn check_limits(Manager *manager, Scope *scope, GError **error)
{
    Engine *engine = &manager->runtime.engine;
    if (!engine_fit_limits(engine, manager->settings->waived_limits, nullptr, error))
        return nullptr;
    EngineInfo info;
    if (!engine_get_info(engine, &info, scope, error))
        return nullptr;
    g_autofree char *list = g_strjoinv(", ", (char **)info.unenforced_limits);
    if (*list)
        return g_strdup_printf("not enforced, as SANDPIT_WAIVED_LIMITS allows: %s", list);
    if (!info.limits_swap)
        return fail_null(error, ERROR_FAILED,
                         "the engine cannot limit swap. On cgroup v1, boot with `swapaccount=1`");
    return g_strdup("the engine limits memory, swap, CPU and processes");
}

static char *fiber_fn check_image(Manager *manager, Scope *scope, GError **error)
{
    g_autoptr(Sandbox) sandbox = pool_acquire(
        manager->pool, &(ContainerRequest){.principal = manager->local, .kind = CONTAINER_RUN},
        &display_progress, scope, error);
    if (!sandbox)
        return nullptr;
    g_autofree char *memory = units_format_size((uint64_t)sandbox->spec->memory_bytes);
    return g_strdup_printf("%s starts Node, with %s of memory", sandbox->spec->image, memory);
}

static char *fiber_fn check_files(Manager *manager, Scope *, GError **error)
{
    if (!manager->runtime.settings->files_dir)
        return g_strdup("FILES_DIR is not set, so ./files is each sandbox's own");
    g_autoptr(FilesDir) files = runtime_get_files_dir(&manager->runtime, manager->local, error);
    if (!files)
        return nullptr;
    return g_strdup_printf("%s is %s", files->path,
                           files->mode == FILES_BOUND    ? "mounted as ./files"
                           : files->mode == FILES_COPIED ? "copied to and from ./files"
                                                         : "there");
}

/* A 404 passes too: a private registry may be reachable without having this package. */
static char *fiber_fn check_registry(Manager *manager, Scope *scope, GError **error)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, REGISTRY_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_autofree char *root =
        registry_get_root(manager->runtime.npm_registry, "", &timeout_scope, error);
    if (!root)
        return nullptr;
    g_autoptr(GBytes) document = registry_fetch_packument(
        manager->runtime.npm_registry, "ms", DOCUMENT_ABBREVIATED, &timeout_scope, &cause);
    g_autofree char *host = nullptr;
    g_uri_split(root, G_URI_FLAGS_NONE, nullptr, nullptr, &host, nullptr, nullptr, nullptr, nullptr,
                nullptr);
    if (document || error_is(cause, ERROR_NOT_FOUND))
        return g_strdup_printf("%s answers", host);
    return fail_null(error, ERROR_FAILED,
                     "%s: %s. Check `npm config get registry`, HTTPS_PROXY and NODE_EXTRA_CA_CERTS",
                     host ? host : "not a URL", cause->message);
}

static char *fiber_fn check_servers(Manager *manager, Scope *scope, GError **error)
{
    return codemode_check_servers(manager->codemode, manager->local, scope, error);
}

static int fiber_fn run_checks(Manager *manager, const Invocation *, Scope *scope, GError **)
{
    static const struct {
        const char *subject;
        DoctorCheck *check;
        bool needs_engine;
    } checks[] = {
        {.subject = "engine", .check = check_engine},
        {.subject = "limits", .check = check_limits, .needs_engine = true},
        {.subject = "image", .check = check_image, .needs_engine = true},
        {.subject = "files", .check = check_files},
        {.subject = "registry", .check = check_registry},
        {.subject = "servers", .check = check_servers},
    };
    bool is_healthy = true;
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        if (checks[i].check == check_servers && !codemode_is_enabled(manager->codemode))
            continue;
        if (checks[i].needs_engine && !manager->runtime.engine.version) {
            g_print("%-6s%-10s%s\n", "-", checks[i].subject,
                    "cannot be checked without the engine");
            continue;
        }
        g_autoptr(GError) cause = nullptr;
        g_autofree char *summary = checks[i].check(manager, scope, &cause);
        is_healthy = print_check_result(checks[i].subject, summary, cause) && is_healthy;
    }
    return is_healthy ? 0 : 1;
}

int fiber_fn handle_doctor_command(const Invocation *invocation, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    g_autoptr(Settings) settings = settings_load(invocation->setting_flags, &cause);
    g_autofree char *summary = settings && settings->config_text->len
                                   ? g_strconcat("valid, with ", settings->config_path, nullptr)
                                   : g_strdup("valid, with no file");
    if (!print_check_result("settings", summary, cause) || !settings)
        return 1;
    settings->pool_size = 0;
    Invocation with_settings = *invocation;
    with_settings.settings = settings;
    return foreground_manager_run(&with_settings, run_checks, error);
}
