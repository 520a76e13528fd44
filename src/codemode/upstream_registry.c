#include "codemode/upstream_registry.h"

#include "base/text.h"
#include "codemode/catalog/declarations.h"
#include "codemode/catalog/syntax.h"
#include "codemode/profile.h"
#include "codemode/upstream/upstream.h"
#include "io/thread_pool.h"

#include <string.h>

/* How long a caller waits for a server's tool list, measured from the start of its refresh. */
constexpr int REQUIRED_LIST_TIMEOUT_MS = 25'000;
constexpr int DISCOVERY_LIST_TIMEOUT_MS = 5000;

typedef struct {
    UpstreamSpec *spec;
    Upstream *upstream;
    GRegex *usage_pattern; /* matches a script that uses this server; compiled on first use */
} RegistryEntry;

struct UpstreamRegistry {
    AccessPolicy *policy;
    RegistryEntry *servers;
    ToolListing *listings; /* the input of the cached catalogs; parallel to `servers` */
    size_t server_count;
    Catalog *unfiltered_catalog; /* for callers without a role, or nullptr */
    GHashTable *catalogs;        /* role -> Catalog */
    Semaphore compile_lock; /* protects `listings` and the catalogs while a thread compiles one */
};

static bool add_server(UpstreamRegistry *registry, const Settings *settings, const char *name,
                       json_t *entry, GError **error)
{
    if (!*name)
        return fail(error, ERROR_INVALID, "the name must not be empty");
    g_autoptr(UpstreamSpec) spec = upstream_spec_parse(settings, name, entry, error);
    if (!spec)
        return false;
    if (spec->disabled)
        return true;

    registry->listings[registry->server_count].server = spec->name;
    registry->servers[registry->server_count++].spec = g_steal_pointer(&spec);
    return true;
}

/* Returns the entries of "mcpServers", and of "servers", which is VS Code's name for it. */
static json_t *get_server_entries(const Settings *settings, GError **error)
{
    static const char *const sections[] = {"mcpServers", "servers"};
    g_autoptr(json_t) entries = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
        json_t *section = json_object_get(settings->config, sections[i]);
        g_autofree char *location = settings_locate_key(settings, sections[i]);
        if (section && !json_is_object(section))
            return fail_null(error, ERROR_INVALID, "%s: \"%s\" must map names to servers", location,
                             sections[i]);
        const char *name;
        json_t *entry;
        json_object_foreach (section, name, entry) {
            if (json_object_get(entries, name))
                return fail_null(
                    error, ERROR_INVALID,
                    "%s: server \"%s\" is also in \"mcpServers\"; remove or rename one", location,
                    name);
            json_object_set(entries, name, entry);
        }
    }
    return g_steal_pointer(&entries);
}

static bool add_servers(UpstreamRegistry *registry, const Settings *settings, GError **error)
{
    g_autoptr(json_t) entries = get_server_entries(settings, error);
    if (!entries)
        return false;

    registry->servers = g_new0(RegistryEntry, json_object_size(entries));
    registry->listings = g_new0(ToolListing, json_object_size(entries));
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        if (!add_server(registry, settings, name, entry, error)) {
            g_autofree char *location = settings_locate_key(settings, name);
            g_prefix_error(error, "%s: server \"%s\": ", location, name);
            return false;
        }
    }
    return true;
}

/* Frees everything except the Upstream objects, because closing those yields. */
static void free_registry(UpstreamRegistry *registry)
{
    for (size_t i = 0; i < registry->server_count; i++) {
        upstream_spec_free(registry->servers[i].spec);
        g_clear_pointer(&registry->servers[i].usage_pattern, g_regex_unref);
        json_decref(registry->listings[i].tools);
    }
    g_clear_pointer(&registry->unfiltered_catalog, catalog_unref);
    g_hash_table_unref(registry->catalogs);
    g_clear_pointer(&registry->policy, access_policy_free);
    g_free(registry->listings);
    g_free(registry->servers);
    g_free(registry);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(UpstreamRegistry, free_registry)

static UpstreamRegistry *read_settings(const Settings *settings, GError **error)
{
    g_autoptr(UpstreamRegistry) registry = g_new0(UpstreamRegistry, 1);
    registry->catalogs =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)catalog_unref);
    registry->policy = access_policy_load(settings, error);
    if (!registry->policy)
        return nullptr;
    if (!add_servers(registry, settings, error))
        return nullptr;
    return g_steal_pointer(&registry);
}

bool upstream_registry_check_settings(const Settings *settings, GError **error)
{
    g_autoptr(UpstreamRegistry) registry = read_settings(settings, error);
    return registry != nullptr;
}

char *upstream_registry_describe_environment(const Settings *settings)
{
    g_autoptr(UpstreamRegistry) registry = read_settings(settings, nullptr);
    GString *description = g_string_new(nullptr);
    for (size_t i = 0; registry && i < registry->server_count; i++)
        g_string_append(description, registry->servers[i].spec->external_values->str);
    return g_string_free(description, false);
}

UpstreamRegistry *upstream_registry_new(const Settings *settings, GError **error)
{
    UpstreamRegistry *registry = read_settings(settings, error);
    for (size_t i = 0; registry && i < registry->server_count; i++) {
        const UpstreamSpec *spec = registry->servers[i].spec;
        registry->servers[i].upstream = upstream_new(spec);
        if (spec->error)
            log_warning("server \"%s\": %s", spec->name, spec->error);
        if (spec->warning->len)
            log_warning("server \"%s\": %s", spec->name, spec->warning->str);
    }
    return registry;
}

void fiber_fn upstream_registry_close(UpstreamRegistry *registry)
{
    for (size_t i = 0; i < registry->server_count; i++)
        upstream_stop(registry->servers[i].upstream);
    for (size_t i = 0; i < registry->server_count; i++)
        upstream_close(registry->servers[i].upstream);
    free_registry(registry);
}

bool upstream_registry_is_empty(const UpstreamRegistry *registry)
{
    return registry->server_count == 0;
}

static bool is_accessible(const UpstreamRegistry *registry, const RegistryEntry *server,
                          const char *role)
{
    return access_policy_allows_server(registry->policy, role, server->spec->name);
}

char *upstream_registry_format_names(const UpstreamRegistry *registry, const char *role)
{
    GString *names = g_string_new(nullptr);
    for (size_t i = 0; i < registry->server_count; i++) {
        const RegistryEntry *server = &registry->servers[i];
        if (is_accessible(registry, server, role))
            text_append_item(names, ", ", server->spec->name);
    }
    return g_string_free(names, false);
}

/* For the server "fs", matches tools.fs, tools["fs"], fsAnything, and the actions for its tools. */
static GRegex *compile_usage_pattern(const AccessPolicy *policy, const char *name)
{
    g_autofree char *segment = g_regex_escape_string(name, (int)strcspn(name, "."));
    g_autofree char *camel = syntax_to_camel_case(name);
    g_autofree char *prefix = g_strconcat(name, ".", nullptr);
    g_autoptr(GString) pattern = g_string_new(nullptr);
    const char *action;
    json_t *path;

    g_string_printf(pattern, "\\btools\\s*+(\\.|\\[\\s*+.)\\s*+%s(?!\\w)|\\b%s[A-Z0-9]", segment,
                    camel);
    json_object_foreach (access_policy_get_actions(policy), action, path) {
        if (g_str_has_prefix(json_string_value(path), prefix))
            g_string_append_printf(pattern, "|(?<!\\w)\\Q%s\\E(?!\\w)", action);
    }
    return g_regex_new(pattern->str, G_REGEX_RAW, 0, nullptr);
}

static bool script_uses_server(const UpstreamRegistry *registry, RegistryEntry *server,
                               const char *script)
{
    if (!server->usage_pattern)
        server->usage_pattern = compile_usage_pattern(registry->policy, server->spec->name);
    return script && g_regex_match(server->usage_pattern, script, 0, nullptr);
}

/* Returns whether `script` is nullptr, or uses `tools` other than to select a server by name. */
static bool script_uses_discovery(const char *script)
{
    static const char pattern[] = "\\btools\\b(?!\\s*(\\.(?!\\s*(search|describe))|\\[\\s*[\"']))";
    return !script || g_regex_match_simple(pattern, script, G_REGEX_RAW, 0);
}

static void fiber_fn wait_for_tool_list(UpstreamRegistry *registry, RegistryEntry *server,
                                        const char *script, Scope *scope)
{
    Upstream *upstream = server->upstream;
    if (!upstream->refresh)
        return;

    int64_t timeout_ms = 0;
    if (script_uses_server(registry, server, script))
        timeout_ms = REQUIRED_LIST_TIMEOUT_MS;
    else if (script_uses_discovery(script))
        timeout_ms = DISCOVERY_LIST_TIMEOUT_MS;

    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, upstream->refresh_started_ms + timeout_ms - get_time_ms());
    upstream_wait_for_refresh(upstream, &timeout_scope, nullptr);
}

static void fiber_fn invalidate_stale_catalogs(UpstreamRegistry *registry)
{
    for (size_t i = 0; i < registry->server_count; i++) {
        json_t *tools = registry->servers[i].upstream->tools;
        if (registry->listings[i].tools == tools)
            continue;
        json_t *stale = registry->listings[i].tools;
        registry->listings[i].tools = json_incref(tools);
        g_clear_pointer(&registry->unfiltered_catalog, catalog_unref);
        g_hash_table_remove_all(registry->catalogs);
        thread_pool_decref_json(stale);
    }
}

void upstream_registry_start_servers(UpstreamRegistry *registry, const char *role,
                                     const char *script)
{
    for (size_t i = 0; i < registry->server_count; i++) {
        RegistryEntry *server = &registry->servers[i];
        if (is_accessible(registry, server, role) && !server->spec->error)
            upstream_start_refresh(server->upstream,
                                   server->upstream->last_error &&
                                       script_uses_server(registry, server, script));
    }
}

typedef struct {
    const UpstreamRegistry *registry;
    const char *role;
    Catalog *catalog;
} CompileJob;

static void compile_catalog(void *data)
{
    CompileJob *job = data;
    const UpstreamRegistry *registry = job->registry;
    job->catalog =
        catalog_new(registry->listings, registry->server_count, registry->policy, job->role);

    GString *declarations = g_string_new(nullptr);
    declarations_append_all(declarations, job->catalog);
    job->catalog->declarations = g_string_free_to_bytes(declarations);
    job->catalog->profile = profile_serialize_tools(job->catalog);
}

Catalog *fiber_fn upstream_registry_get_catalog(UpstreamRegistry *registry, const char *role,
                                                const char *script, Scope *scope, GError **error)
{
    upstream_registry_start_servers(registry, role, script);
    for (size_t i = 0; i < registry->server_count; i++) {
        if (is_accessible(registry, &registry->servers[i], role))
            wait_for_tool_list(registry, &registry->servers[i], script, scope);
    }
    if (!scope_check(scope, error))
        return nullptr;

    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&registry->compile_lock, scope, error);
    if (!lock)
        return nullptr;
    invalidate_stale_catalogs(registry);
    Catalog *catalog =
        role ? g_hash_table_lookup(registry->catalogs, role) : registry->unfiltered_catalog;
    if (!catalog) {
        CompileJob job = {.registry = registry, .role = role};
        thread_pool_run(compile_catalog, &job);
        catalog = job.catalog;
        if (role)
            g_hash_table_insert(registry->catalogs, g_strdup(role), catalog);
        else
            registry->unfiltered_catalog = catalog;
    }
    return catalog_ref(catalog);
}

/* Returns why tools of `server` may be missing, or nullptr. */
static const char *get_server_error(const RegistryEntry *server)
{
    return server->spec->error ?: upstream_get_warning(server->upstream);
}

static void add_warning(json_t *warnings, const RegistryEntry *server, const char *message)
{
    if (message && *message)
        json_array_append_new(warnings,
                              json_sprintf("server \"%s\": %s", server->spec->name, message));
}

json_t *upstream_registry_get_warnings(const UpstreamRegistry *registry, const char *role)
{
    json_t *warnings = json_array();
    for (size_t i = 0; i < registry->server_count; i++) {
        const RegistryEntry *server = &registry->servers[i];
        if (!is_accessible(registry, server, role))
            continue;
        add_warning(warnings, server, get_server_error(server));
        add_warning(warnings, server, server->spec->warning->str);
    }
    return warnings;
}

char *fiber_fn upstream_registry_check_servers(UpstreamRegistry *registry, const char *role,
                                               Scope *scope, GError **error)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, REQUIRED_LIST_TIMEOUT_MS);
    g_autoptr(GString) counts = g_string_new(nullptr);
    g_autoptr(GString) warnings = g_string_new(nullptr);
    upstream_registry_start_servers(registry, role, nullptr);
    for (size_t i = 0; i < registry->server_count; i++) {
        const RegistryEntry *server = &registry->servers[i];
        if (!is_accessible(registry, server, role))
            continue;
        upstream_wait_for_refresh(server->upstream, &timeout_scope, nullptr);
        const char *warning = get_server_error(server);
        size_t tool_count = json_array_size(server->upstream->tools);
        if (warning)
            g_string_append_printf(warnings, "%s\"%s\": %s", warnings->len ? "; " : "",
                                   server->spec->name, warning);
        else
            g_string_append_printf(counts, "%s%s has %zu tool%s", counts->len ? ", " : "",
                                   server->spec->name, tool_count, tool_count == 1 ? "" : "s");
        if (server->spec->warning->len)
            g_string_append_printf(warning ? warnings : counts, " (warning: %s)",
                                   server->spec->warning->str);
    }
    if (warnings->len)
        return fail_null(error, ERROR_FAILED, "%s", warnings->str);
    return g_strdup(counts->len ? counts->str : "the role has access to no server");
}

json_t *fiber_fn upstream_registry_call_tool(UpstreamRegistry *registry, const CatalogTool *tool,
                                             json_t *arguments, Scope *scope, GError **error)
{
    Upstream *upstream = registry->servers[tool->listing_index].upstream;
    return upstream_call_tool(upstream, tool->definition, arguments, scope, error);
}
