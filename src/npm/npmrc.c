#include "npm/npmrc.h"

#include "base/env.h"
#include "base/json.h"
#include "base/text.h"
#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>

constexpr char ENV_PREFIX[] = "npm_config_";

/* npm's separator for the items of a list, such as `ca[]`, in a single string. */
#define LIST_SEPARATOR "\n\n"

/* Removes a trailing comment in place, and the backslashes that escape `;`, `#` and `\`. */
static char *strip_comment(char *text)
{
    char *out = text;
    for (const char *in = text; *in && !strchr(";#", *in); in++) {
        if (*in == '\\' && in[1] && strchr("\\;#", in[1]))
            in++;
        *out++ = *in;
    }
    *out = '\0';
    return g_strchomp(text);
}

/* Returns the unquoted and expanded form of a key or a value. Modifies `text`. */
static char *parse_value(char *text)
{
    size_t length = strlen(g_strstrip(text));
    if (length < 2 || !strchr("\"'", *text) || text[length - 1] != *text)
        return env_expand(strip_comment(text));
    g_autoptr(json_t) string = json_parse(text, length, nullptr);
    text[length - 1] = '\0';
    return env_expand(json_get_cstring(string) ?: text + 1);
}

static GHashTable *create_config(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

void npmrc_parse(GHashTable *config, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(utf8_skip_bom(text, &(size_t){strlen(text)}), "\n", -1);
    /* npm ignores the settings that follow a [section] header. */
    for (char **line = lines; *line && *g_strchug(*line) != '['; line++) {
        char *equals = strchr(*line, '=');
        if (!equals || strchr(";#", **line))
            continue;
        *equals = '\0';
        char *key = parse_value(*line);
        g_autofree char *value = parse_value(equals + 1);
        const char *earlier_items = nullptr;
        if (g_str_has_suffix(key, "[]")) {
            key[strlen(key) - strlen("[]")] = '\0';
            earlier_items = g_hash_table_lookup(config, key);
        }
        g_hash_table_insert(config, key,
                            earlier_items
                                ? g_strconcat(earlier_items, LIST_SEPARATOR, value, nullptr)
                                : g_steal_pointer(&value));
    }
}

static void add_missing_setting(void *key, void *value, void *config)
{
    if (!g_hash_table_contains(config, key))
        g_hash_table_insert(config, g_strdup(key), g_strdup(value));
}

/* `path` may be nullptr. A file that cannot be read has no settings. */
static GHashTable *read_file(const char *path)
{
    GHashTable *config = create_config();
    g_autofree char *text = nullptr;
    if (path && g_file_get_contents(path, &text, nullptr, nullptr))
        npmrc_parse(config, text);
    return config;
}

void npmrc_add_defaults(GHashTable *config, const char *path)
{
    g_autoptr(GHashTable) defaults = read_file(path);
    g_hash_table_foreach(defaults, add_missing_setting, config);
}

static char *normalize_env_key(const char *variable)
{
    char *key = g_ascii_strdown(variable, -1);
    return *key == '@' ? key : g_strdelimit(key, "_", '-');
}

static GHashTable *read_environment(void)
{
    GHashTable *config = create_config();
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++) {
        if (g_ascii_strncasecmp(*name, ENV_PREFIX, strlen(ENV_PREFIX)) != 0 || !*g_getenv(*name))
            continue;
        const char *key = *name + strlen(ENV_PREFIX);
        g_hash_table_insert(config, *key == '/' ? g_strdup(key) : normalize_env_key(key),
                            env_expand(g_getenv(*name)));
    }
    return config;
}

/* Returns DIR if `program` on the PATH resolves to a file named DIR/SUBDIR/`file_name`. */
static char *find_install_directory(const char *program, const char *file_name)
{
    g_autofree char *path = g_find_program_in_path(program);
    g_autofree char *real_path = path ? realpath(path, nullptr) : nullptr;
    if (!real_path || !g_str_equal(strrchr(real_path, '/') + 1, file_name))
        return nullptr;
    g_autofree char *parent = g_path_get_dirname(real_path);
    return g_path_get_dirname(parent);
}

static char *find_npm_directory(void)
{
    return find_install_directory("npm", "npm-cli.js");
}

bool npmrc_is_npm_wrapped(void)
{
    g_autofree char *directory = find_npm_directory();
    return !directory;
}

static char *get_path_setting(GHashTable *config, GHashTable *builtin, const char *key)
{
    const char *value = g_hash_table_lookup(config, key) ?: g_hash_table_lookup(builtin, key);
    return value && *value ? text_parse_path(value) : nullptr;
}

static char *find_global_file(GHashTable *config, GHashTable *builtin)
{
    char *path = get_path_setting(config, builtin, "globalconfig");
    if (path)
        return path;
    g_autofree char *prefix = get_path_setting(config, builtin, "prefix")
                                  ?: g_strdup(env_get("PREFIX"))
                                  ?: find_install_directory("node", "node");
    return prefix ? g_build_filename(prefix, "etc", "npmrc", nullptr) : nullptr;
}

GHashTable *npmrc_load()
{
    g_autofree char *npm_directory = find_npm_directory();
    g_autofree char *builtin_path =
        npm_directory ? g_build_filename(npm_directory, "npmrc", nullptr) : nullptr;
    g_autoptr(GHashTable) builtin = read_file(builtin_path);

    GHashTable *config = read_environment();
    g_autofree char *user_path = get_path_setting(config, builtin, "userconfig")
                                     ?: g_build_filename(g_get_home_dir(), ".npmrc", nullptr);
    npmrc_add_defaults(config, user_path);
    g_autofree char *global_path = find_global_file(config, builtin);
    npmrc_add_defaults(config, global_path);
    g_hash_table_foreach(builtin, add_missing_setting, config);
    return config;
}

bool npmrc_is_registry_setting(const char *key)
{
    static const char *const tls_keys[] = {"ca", "cafile", "cert", "key", "strict-ssl", nullptr};
    return g_str_has_suffix(key, "registry") || g_str_has_prefix(key, "//") ||
           g_str_has_suffix(key, "proxy") || g_strv_contains(tls_keys, key);
}

const char *npmrc_get_proxy(GHashTable *config)
{
    for (const char *const *key = (const char *[]){"https-proxy", "proxy", nullptr}; *key; key++) {
        const char *value = g_hash_table_lookup(config, *key);
        if (value && strstr(value, "://")) /* excludes `null` and `false` */
            return value;
    }
    return nullptr;
}

static const char *get_credential(GHashTable *config, const char *key_prefix, const char *field)
{
    g_autofree char *key = g_strconcat(key_prefix, ":", field, nullptr);
    const char *value = g_hash_table_lookup(config, key);
    return value && *value && !strpbrk(value, "\r\n") ? value : nullptr;
}

static char *get_authorization_for_prefix(GHashTable *config, const char *key_prefix)
{
    const char *token = get_credential(config, key_prefix, "_authToken");
    const char *basic = get_credential(config, key_prefix, "_auth");
    const char *user = get_credential(config, key_prefix, "username");
    const char *encoded_password = get_credential(config, key_prefix, "_password");
    if (token || basic)
        return g_strconcat(token ? "Bearer " : "Basic ", token ?: basic, nullptr);
    if (!user || !encoded_password)
        return nullptr;

    size_t length;
    g_autofree guchar *password = g_base64_decode(encoded_password, &length);
    g_autofree char *pair = g_strdup_printf("%s:%.*s", user, (int)length, password);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, nullptr);
}

/*
 * Credentials are keyed by //host/path, with a lowercase host and without a default port. Returns
 * the longest prefix of `url` in that form that has credentials, or nullptr.
 */
static char *find_credential_prefix(GHashTable *config, const char *url)
{
    g_autofree char *scheme = nullptr, *host = nullptr, *path = nullptr;
    int port;
    if (!g_uri_split(url, G_URI_FLAGS_ENCODED_PATH | G_URI_FLAGS_PARSE_RELAXED, &scheme, nullptr,
                     &host, &port, &path, nullptr, nullptr, nullptr) ||
        !scheme || !host)
        return nullptr;
    g_autoptr(GString) prefix = g_string_new(nullptr);
    g_string_printf(prefix, strchr(host, ':') ? "//[%s]" : "//%s", host);
    g_string_ascii_down(prefix);
    if (port >= 0 && port != (g_str_equal(scheme, "https") ? 443 : 80))
        g_string_append_printf(prefix, ":%d", port);
    g_string_append(prefix, *path ? path : "/");

    for (char *key_prefix = prefix->str; strlen(key_prefix) > strlen("//");) {
        g_autofree char *authorization = get_authorization_for_prefix(config, key_prefix);
        if (authorization || (get_credential(config, key_prefix, "certfile") &&
                              get_credential(config, key_prefix, "keyfile")))
            return g_strdup(key_prefix);
        char *slash = strrchr(key_prefix, '/');
        slash[slash[1] != '\0'] = '\0';
    }
    return nullptr;
}

bool npmrc_has_credentials(GHashTable *config, const char *url)
{
    g_autofree char *key_prefix = find_credential_prefix(config, url);
    return key_prefix != nullptr;
}

char *npmrc_get_authorization(GHashTable *config, const char *url)
{
    g_autofree char *key_prefix = find_credential_prefix(config, url);
    return key_prefix ? get_authorization_for_prefix(config, key_prefix) : nullptr;
}

/* Returns the file at `path` if that is set and readable, or else the setting `inline_key`. */
static char *load_pem(GHashTable *config, const char *path, const char *inline_key)
{
    if (path && *path && !g_str_equal(path, "null")) {
        g_autofree char *absolute_path = text_parse_path(path);
        char *pem;
        if (g_file_get_contents(absolute_path, &pem, nullptr, nullptr))
            return pem;
        log_warning("cannot read %s, which the npm configuration names", absolute_path);
    }
    const char *pem = g_hash_table_lookup(config, inline_key);
    return pem && strstr(pem, "-----BEGIN") ? g_strdup(pem) : nullptr;
}

char *npmrc_load_ca(GHashTable *config)
{
    return load_pem(config, g_hash_table_lookup(config, "cafile"), "ca");
}

char *npmrc_load_client_certificate(GHashTable *config, const char *url)
{
    g_autofree char *key_prefix = find_credential_prefix(config, url) ?: g_strdup("//");
    g_autofree char *certificate =
        load_pem(config, get_credential(config, key_prefix, "certfile"), "cert");
    g_autofree char *key = load_pem(config, get_credential(config, key_prefix, "keyfile"), "key");
    return certificate && key ? g_strconcat(certificate, "\n", key, nullptr) : nullptr;
}
