#include "base/settings.h"

#include "base/env.h"
#include "base/jsonc.h"
#include "base/match.h"
#include "base/setting_types.h"
#include "base/text.h"
#include "base/utf8.h"

#include <string.h>

#define FIELD(type_name, member) .type = &setting_##type_name, .offset = offsetof(Settings, member)

/* clang-format off */
const Setting settings_table[] = {
    {.env = "FILES_DIR", .key = "filesDir", .flag = "files-dir",
     FIELD(path, files_dir), .help = "host directory that sandboxes access as ./files"},
    {.env = "SANDPIT_FILES_MODE", .key = "filesMode", .flag = "files-mode",
     FIELD(files_mode, always_copies_files), .default_value = "auto",
     .help = "auto (mount FILES_DIR if possible) or copy"},
    {.env = "SANDBOX_MEMORY_LIMIT", .key = "memoryLimit", .flag = "memory",
     FIELD(size, memory_bytes), .help = "memory limit per container (512m)"},
    {.env = "SANDBOX_CPU_LIMIT", .key = "cpuLimit", .flag = "cpus",
     FIELD(cpus, nano_cpus), .help = "CPUs per container (1)"},
    {.env = "SANDPIT_DISK_LIMIT", .key = "diskLimit", .flag = "disk",
     FIELD(size, disk_bytes), .default_value = "2g", .help = "disk limit per sandbox"},
    {.env = "RUN_SCRIPT_TIMEOUT", .key = "scriptTimeout", .flag = "script-timeout",
     FIELD(ms, run_timeout_ms), .default_value = "30000", .help = "timeout per script or command"},
    {.env = "SANDPIT_INSTALL_TIMEOUT", .key = "installTimeout", .flag = "install-timeout",
     FIELD(ms, install_timeout_ms), .default_value = "5m",
     .help = "timeout per dependency install"},
    {.env = "NODE_CONTAINER_TIMEOUT", .key = "idleTimeout", .flag = "idle-timeout",
     FIELD(seconds, idle_timeout_ms), .default_value = "3600",
     .help = "idle timeout of an unnamed sandbox"},
    {.env = "SANDPIT_IMAGE", .key = "image", .flag = "default-image",
     FIELD(string, image), .default_value = "node:lts-slim", .help = "default sandbox image"},
    {.env = "SANDPIT_ISOLATE_IMAGE", .key = "isolateImage", .flag = "isolate-image",
     FIELD(string, isolate_image), .default_value = "node:26-slim",
     .help = "image of the isolate workers"},
    {.env = "SANDPIT_ISOLATE_TIMEOUT", .key = "isolateTimeout", .flag = "isolate-timeout",
     FIELD(ms, isolate_timeout_ms), .default_value = "30s", .help = "timeout per isolate run"},
    {.env = "SANDPIT_ISOLATE_WORKERS", .key = "isolateWorkers", .flag = "isolate-workers",
     FIELD(positive, isolate_workers), .default_value = "16",
     .help = "maximum concurrent isolate runs"},
    {.env = "SANDPIT_NETWORK", .key = "network", .flag = "network",
     FIELD(network, network), .default_value = "public",
     .help = "public, allowlist, none or bridge"},
    {.env = "SANDPIT_ALLOW", .key = "allow", .flag = "allow",
     FIELD(allow, allow), .default_value = "",
     .help = "host:port pairs that sandboxes may connect to"},
    {.env = "SANDPIT_INSTALL_SCRIPTS", .key = "installScripts", .flag = "install-scripts",
     FIELD(list, install_scripts), .default_value = "",
     .help = "packages whose install scripts may run"},
    {.env = "SANDPIT_RUNTIME", .key = "runtime", .flag = "runtime",
     FIELD(string, runtime), .help = "container runtime, such as runsc"},
    {.env = "SANDPIT_WAIVED_LIMITS", .key = "waivedLimits", .flag = "waived-limits",
     FIELD(limits, waived_limits), .default_value = "",
     .help = "limits to skip if the engine cannot enforce them"},
    {.env = "SANDPIT_ROLE", .key = "role", .flag = "role",
     FIELD(string, role), .help = "role of a stdio or command-line caller"},
    {.env = "SANDPIT_APPROVAL_TIMEOUT", .key = "approvalTimeout", .flag = "approval-timeout",
     FIELD(ms, approval_timeout_ms), .default_value = "10m",
     .help = "timeout for approving a tool call"},
    {.env = "SANDPIT_MAX_PAUSED", .key = "maxPaused", .flag = "max-paused",
     FIELD(positive, max_paused), .default_value = "16",
     .help = "maximum scripts paused for approval"},
    {.env = "SANDPIT_POOL_SIZE", .key = "poolSize", .flag = "pool-size",
     FIELD(count, pool_size), .default_value = "2", .help = "number of prestarted idle containers"},
    {.env = "SANDPIT_MAX_CONTAINERS", .key = "maxContainers", .flag = "max-containers",
     FIELD(positive, max_containers), .default_value = "100",
     .help = "maximum concurrent containers"},
    {.env = "SANDPIT_MAX_SANDBOXES", .key = "maxSandboxes", .flag = "max-sandboxes",
     FIELD(count, max_sandboxes), .default_value = "16", .help = "maximum sandboxes per token"},
    {.env = "SANDPIT_QUEUE_TIMEOUT", .key = "queueTimeout", .flag = "queue-timeout",
     FIELD(ms, queue_timeout_ms), .default_value = "5m", .help = "timeout for a queued call"},
    {.env = "SANDPIT_STORE_LIMIT", .key = "storeLimit", .flag = "store-limit",
     FIELD(size, store_bytes), .default_value = "10g",
     .help = "size limit of the dependency store"},
    {.env = "SANDPIT_RESULTS_LIMIT", .key = "resultsLimit", .flag = "results-limit",
     FIELD(size, results_bytes), .default_value = "5g", .help = "size limit of the saved results"},
    {.env = "SANDPIT_LISTEN", .key = "listen", .flag = "listen",
     FIELD(host_port, listen), .default_value = "127.0.0.1:8080",
     .help = "listen address of `serve` for MCP"},
    {.env = "SANDPIT_SERVICES_LISTEN", .key = "servicesListen", .flag = "services-listen",
     FIELD(host_port, services_listen), .help = "listen address for services (the next port)"},
    {.env = "SANDPIT_SERVICES_URL", .key = "servicesUrl", .flag = "services-url",
     FIELD(base_url, services_url), .help = "public base URL of services"},
    {.env = "SANDPIT_ORIGINS", .key = "origins", .flag = "origins",
     FIELD(list, origins), .default_value = "", .help = "web origins that may call `serve`"},
    {.env = "SANDPIT_TLS_CERT", .key = "tlsCert", .flag = "tls-cert",
     FIELD(path, tls_certificate), .help = "PEM file of the certificate and its chain"},
    {.env = "SANDPIT_TLS_KEY", .key = "tlsKey", .flag = "tls-key",
     FIELD(path, tls_key), .help = "PEM file of the certificate's private key"},
    {.env = "SANDPIT_PLAIN_HTTP", .key = "plainHttp", .flag = "plain-http",
     FIELD(boolean, allows_plain_http), .default_value = "false",
     .help = "allow `serve` without TLS beyond the loopback"},
    {.env = "SANDPIT_DRAIN_TIMEOUT", .key = "drainTimeout", .flag = "drain-timeout",
     FIELD(ms, drain_timeout_ms), .default_value = "45s",
     .help = "timeout for running calls when `serve` stops"},
    {.env = "SANDPIT_PEERS", .key = "peers", .flag = "peers",
     FIELD(peers, peers), .default_value = "", .help = "HOST:PORT addresses of a cluster's nodes"},
    {.env = "SANDPIT_CLUSTER_KEY_FILE", .key = "clusterKeyFile", .flag = "cluster-key-file",
     FIELD(path, cluster_key_file), .help = "file that contains the cluster's shared secret"},
    {},
};
/* clang-format on */

/* Structured sections of the file, which the modules that use them validate. */
static const char *const sections[] = {"mcpServers", "servers", "inputs",  "actions", "approval",
                                       "roles",      "tokens",  "$schema", nullptr};

char *settings_locate_key(const Settings *settings, const char *key)
{
    g_autofree char *quoted = g_strdup_printf("\"%s\"", key);
    g_autofree char *json = jsonc_strip(settings->config_text->str);
    const char *text = json;
    const char *found = strstr(text, quoted);
    while (found && found[strlen(quoted) + strspn(found + strlen(quoted), " \t\r\n")] != ':')
        found = strstr(found + 1, quoted);

    int line = 1;
    for (; found && text < found; text++)
        line += *text == '\n';
    return g_strdup_printf("%s, line %d", settings->config_path, line);
}

static bool check_keys(const Settings *settings, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)sections);
    for (const Setting *setting = settings_table; setting->env; setting++)
        g_strv_builder_add(builder, setting->key);
    g_auto(GStrv) known_keys = g_strv_builder_end(builder);

    const char *key;
    json_t *value;
    json_object_foreach (settings->config, key, value) {
        if (g_strv_contains((const char *const *)known_keys, key))
            continue;
        const char *suggestion = match_find_closest(key, (const char *const *)known_keys);
        for (const Setting *setting = settings_table; setting->env; setting++)
            suggestion = g_str_equal(key, setting->env) ? setting->key : suggestion;
        g_autofree char *location = settings_locate_key(settings, key);
        g_autofree char *keys = g_strjoinv(", ", known_keys);
        return fail(error, ERROR_INVALID, "%s: unknown key \"%s\"; use %s%s", location, key,
                    suggestion ? "" : "one of ", suggestion ? suggestion : keys);
    }
    return true;
}

char *settings_get_config_path(void)
{
    const char *configured_path = env_get("SANDPIT_CONFIG");
    return configured_path
               ? text_parse_path(configured_path)
               : g_build_filename(g_get_user_config_dir(), "sandpit", "config.json", nullptr);
}

static bool read_config(Settings *settings, GError **error)
{
    bool is_required = env_get("SANDPIT_CONFIG");
    settings->config_path = settings_get_config_path();

    g_autofree char *text = nullptr;
    size_t length = 0;
    g_autoptr(GError) cause = nullptr;
    g_file_get_contents(settings->config_path, &text, &length, &cause);
    if (cause && (is_required || !g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT)))
        return fail(error, ERROR_INVALID, "SANDPIT_CONFIG: %s", cause->message);
    g_string_append_len(settings->config_text, text, (gssize)length);
    if (length && memchr(text, '\0', length))
        return fail(error, ERROR_INVALID, "%s appears to be UTF-16; save it as UTF-8",
                    settings->config_path);

    g_autofree char *json = jsonc_strip(utf8_skip_bom(settings->config_text->str, &length));
    settings->config =
        json[strspn(json, " \t\r\n")] ? json_parse(json, length, error) : json_object();
    if (!settings->config) {
        g_prefix_error(error, "%s, ", settings->config_path);
        return false;
    }
    if (!json_is_object(settings->config))
        return fail(error, ERROR_INVALID, "%s, line 1: expected an object of settings",
                    settings->config_path);
    return check_keys(settings, error);
}

/* Converts `value` to the text form of an environment variable. Returns nullptr if it has none. */
static char *format_file_value(const json_t *value, const SettingType *type)
{
    if (json_is_number(value) || (json_is_boolean(value) && type == &setting_boolean))
        return json_print(value);
    if (!json_is_array(value) || !type->is_list)
        return g_strdup(json_get_cstring(value));

    g_autoptr(GString) list = g_string_new(nullptr);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *item = json_get_cstring(json_array_get(value, i));
        if (!item)
            return nullptr;
        g_string_append_printf(list, "%s,", item);
    }
    return g_strdup(list->str);
}

static bool load_setting(Settings *settings, const Setting *setting, GHashTable *flags,
                         GError **error)
{
    const char *from_flag = flags ? g_hash_table_lookup(flags, setting->flag) : nullptr;
    const char *from_env = env_get(setting->env);
    const json_t *from_file = json_object_get(settings->config, setting->key);

    g_autofree char *text = nullptr;
    g_autofree char *source = nullptr;
    if (from_flag) {
        text = g_strdup(from_flag);
        source = g_strconcat("--", setting->flag, nullptr);
    } else if (from_env) {
        text = g_strdup(from_env);
        source = g_strdup(setting->env);
    } else if (from_file) {
        g_autofree char *location = settings_locate_key(settings, setting->key);
        text = format_file_value(from_file, setting->type);
        source = g_strdup_printf("%s: %s", location, setting->key);
    } else if (setting->default_value) {
        text = g_strdup(setting->default_value);
    } else {
        return true;
    }

    void *field = (char *)settings + setting->offset;
    if (!text)
        return fail(error, ERROR_INVALID, "%s must be %s", source, setting->type->expected);
    if (!*g_strstrip(text) && !setting->default_value)
        return true;
    if (!setting->type->parse(text, field))
        return fail(error, ERROR_INVALID, "%s must be %s, not \"%s\"", source,
                    setting->type->expected, text);
    g_string_append_printf(settings->identity, "%s=%s\n", setting->env,
                           setting->type == &setting_path ? *(char **)field : text);
    return true;
}

Settings *settings_load(GHashTable *flags, GError **error)
{
    g_autoptr(Settings) settings = g_new0(Settings, 1);
    settings->config_text = g_string_new(nullptr);
    settings->identity = g_string_new(nullptr);
    if (!read_config(settings, error))
        return nullptr;
    for (const Setting *setting = settings_table; setting->env; setting++) {
        if (!load_setting(settings, setting, flags, error))
            return nullptr;
    }
    g_string_append(settings->identity, settings->config_text->str);
    return g_steal_pointer(&settings);
}

void settings_free(Settings *settings)
{
    for (const Setting *setting = settings_table; setting->env; setting++) {
        if (setting->type->clear)
            setting->type->clear((char *)settings + setting->offset);
    }
    g_free(settings->config_path);
    g_string_free(settings->config_text, true);
    g_string_free(settings->identity, true);
    json_decref(settings->config);
    g_free(settings);
}
