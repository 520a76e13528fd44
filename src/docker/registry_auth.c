#include "docker/registry_auth.h"

#include "docker/endpoint.h"
#include "io/child.h"

#include <string.h>

/* The key of Docker Hub in config.json. */
constexpr char DOCKER_HUB[] = "https://index.docker.io/v1/";

constexpr int64_t HELPER_TIMEOUT_MS = 30'000;

static char *parse_registry_host(const char *image)
{
    g_autofree char *first = g_strndup(image, strcspn(image, "/"));
    bool is_host = strchr(image, '/') && (strpbrk(first, ".:") || g_str_equal(first, "localhost"));
    if (!is_host || g_str_equal(first, "docker.io") || g_str_equal(first, "index.docker.io"))
        return g_strdup(DOCKER_HUB);
    return g_steal_pointer(&first);
}

static json_t *fiber_fn run_credential_helper(const char *helper, const char *registry,
                                              Scope *scope)
{
    g_autofree char *program = g_strconcat("docker-credential-", helper, nullptr);
    g_auto(Scope) helper_scope = {};
    scope_init(&helper_scope, scope, HELPER_TIMEOUT_MS);
    const ChildSpec spec = {.argv = (const char *[]){program, "get", nullptr}};
    g_autofree char *output = child_capture_output(&spec, registry, &helper_scope, nullptr);
    g_autoptr(json_t) reply = output ? json_parse(output, strlen(output), nullptr) : nullptr;

    const char *user = json_get_string(reply, "Username");
    const char *secret = json_get_string(reply, "Secret");
    if (!user || !secret)
        return nullptr;
    if (g_str_equal(user, "<token>"))
        return json_pack("{s:s}", "identitytoken", secret);
    return json_pack("{s:s, s:s}", "username", user, "password", secret);
}

/* Older Docker clients use a URL as the key, such as https://HOST/v1/. */
static const json_t *find_auth_entry(json_t *auths, const char *registry)
{
    json_t *entry = json_object_get(auths, registry);
    if (entry)
        return entry;
    const char *key;
    json_object_foreach (auths, key, entry) {
        const char *host = strstr(key, "://") ? strstr(key, "://") + strlen("://") : key;
        if (g_str_has_prefix(host, registry) && strchr("/", host[strlen(registry)]))
            return entry;
    }
    return nullptr;
}

static json_t *read_stored_credentials(json_t *auths, const char *registry)
{
    const json_t *entry = find_auth_entry(auths, registry);
    const char *token = json_get_string(entry, "identitytoken");
    const char *encoded = json_get_string(entry, "auth");
    if (token && *token)
        return json_pack("{s:s}", "identitytoken", token);
    if (!encoded)
        return nullptr;

    size_t length;
    g_autofree char *pair = (char *)g_base64_decode(encoded, &length);
    const char *colon = memchr(pair, ':', length);
    if (!colon)
        return nullptr;
    return json_pack("{s:s%, s:s%}", "username", pair, (size_t)(colon - pair), "password",
                     colon + 1, length - (size_t)(colon + 1 - pair));
}

char *fiber_fn registry_auth_encode(const char *image, Scope *scope)
{
    g_autoptr(json_t) config = docker_config_load();
    g_autofree char *registry = parse_registry_host(image);
    const char *helper = json_get_string(json_object_get(config, "credHelpers"), registry)
                             ?: json_get_string(config, "credsStore");

    g_autoptr(json_t) credentials =
        helper && *helper ? run_credential_helper(helper, registry, scope) : nullptr;
    if (!credentials)
        credentials = read_stored_credentials(json_object_get(config, "auths"), registry);
    if (!credentials)
        return nullptr;
    json_object_set_new(credentials, "serveraddress", json_string(registry));

    g_autofree char *text = json_print(credentials);
    char *base64 = g_base64_encode((const guchar *)text, strlen(text));
    return g_strdelimit(g_strdelimit(base64, "+", '-'), "/", '_');
}
