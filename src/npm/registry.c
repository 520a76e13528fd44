#include "npm/registry.h"

#include "base/env.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/units.h"
#include "io/child.h"
#include "io/single_flight.h"
#include "npm/npmrc.h"
#include "npm/registry_request.h"

#include <string.h>

constexpr size_t MAX_CACHE_BYTES = 2 * GiB;
constexpr size_t MAX_PACKAGE_NAME = 214;
constexpr size_t MAX_POST_RESPONSE_BYTES = 16 * MiB;
constexpr unsigned MAX_ABANDONED_DOWNLOADS = 32;
constexpr int64_t DOWNLOAD_TIMEOUT_MS = 3'600'000;

#define READ_ERROR_PREFIX "cannot read from the npm registry: "

struct NpmRegistry {
    GHashTable *npmrc; /* nullptr until first use */
    char *identity;
    bool is_loaded; /* `npmrc` is complete and names a registry, and `ca_pem` is final */
    char *ca_pem;
    Semaphore load_lock;
    SingleFlight downloads;   /* by cache key */
    int64_t last_progress_ms; /* when a download last succeeded, or began with none pending */
    RegistryFinder *finder;
    void *finder_data;
    DirectoryEvictor cache;
};

NpmRegistry *registry_new(RegistryFinder *finder, void *finder_data)
{
    NpmRegistry *registry = g_new(NpmRegistry, 1);
    *registry = (NpmRegistry){
        .downloads.max_abandoned_calls = MAX_ABANDONED_DOWNLOADS,
        .finder = finder,
        .finder_data = finder_data,
        .cache = {.directory = env_get_cache_path("registry-1"), .max_bytes = MAX_CACHE_BYTES},
    };
    return registry;
}

void fiber_fn registry_free(NpmRegistry *registry)
{
    single_flight_cancel_all(&registry->downloads);
    g_free(registry->ca_pem);
    g_clear_pointer(&registry->npmrc, g_hash_table_unref);
    g_free(registry->identity);
    evictor_clear(&registry->cache);
    g_free(registry);
}

EvictionStats registry_prune_cache(NpmRegistry *registry)
{
    return evictor_remove_all(&registry->cache);
}

int64_t registry_get_stall_ms(const NpmRegistry *registry)
{
    return registry->downloads.calls.length ? get_time_ms() - registry->last_progress_ms : 0;
}

bool package_name_is_valid(const char *name)
{
    static const char alphabet[] = ALNUM "-._~";
    if (strlen(name) > MAX_PACKAGE_NAME)
        return false;
    if (*name == '@') {
        size_t scope_length = strspn(name + 1, alphabet);
        if (scope_length == 0 || name[1 + scope_length] != '/')
            return false;
        name += scope_length + 2;
    }
    return *name != '.' && *name != '-' && text_has_only_chars(name, alphabet);
}

/* Returns nullptr if npm is not installed. It runs in "/", so that no project's .npmrc applies. */
static char *fiber_fn query_npm_setting(const char *key, Scope *scope)
{
    const ChildSpec npm = {.argv = (const char *[]){"npm", "config", "get", key, nullptr},
                           .cwd = "/"};
    char *value = child_capture_output(&npm, "", scope, nullptr);
    return value ? g_strstrip(value) : nullptr;
}

static void load_npmrc(NpmRegistry *registry)
{
    if (registry->npmrc)
        return;
    registry->npmrc = npmrc_load();

    g_autoptr(GString) identity = g_string_new(nullptr);
    g_autoptr(GList) keys =
        g_list_sort(g_hash_table_get_keys(registry->npmrc), (GCompareFunc)strcmp);
    for (const GList *key = keys; key; key = key->next) {
        if (g_str_equal(key->data, "registry") || g_str_has_suffix(key->data, ":registry"))
            g_string_append_printf(identity, "%s=%s\n", (char *)key->data,
                                   (char *)g_hash_table_lookup(registry->npmrc, key->data));
    }
    registry->identity = g_strdup(identity->str);
}

const char *registry_get_identity(NpmRegistry *registry)
{
    load_npmrc(registry);
    return registry->identity;
}

/* Adds the settings that only npm itself can report. */
static bool fiber_fn ensure_loaded(NpmRegistry *registry, Scope *scope, GError **error)
{
    load_npmrc(registry);
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&registry->load_lock, scope, error);
    if (!lock)
        return false;
    if (registry->is_loaded)
        return true;
    if (npmrc_is_npm_wrapped()) {
        g_autofree char *global_path = query_npm_setting("globalconfig", scope);
        if (!scope_check(scope, error))
            return false;
        npmrc_add_defaults(registry->npmrc, global_path);
    }
    if (!g_hash_table_contains(registry->npmrc, "registry")) {
        char *root = query_npm_setting("registry", scope)
                         ?: registry->finder(registry->finder_data, scope, error);
        if (!root)
            return false;
        g_hash_table_insert(registry->npmrc, g_strdup("registry"), g_strstrip(root));
    }
    registry->ca_pem = npmrc_load_ca(registry->npmrc);
    registry->is_loaded = true;
    return true;
}

char *fiber_fn registry_get_root(NpmRegistry *registry, const char *package, Scope *scope,
                                 GError **error)
{
    if (!ensure_loaded(registry, scope, error))
        return nullptr;
    g_autofree char *key = g_strdup_printf("%.*s:registry", (int)strcspn(package, "/"), package);
    const char *root = *package == '@' ? g_hash_table_lookup(registry->npmrc, key) : nullptr;
    if (!root)
        root = g_hash_table_lookup(registry->npmrc, "registry");
    return g_strconcat(root, g_str_has_suffix(root, "/") ? "" : "/", nullptr);
}

char *fiber_fn registry_build_url(NpmRegistry *registry, const char *package, const char *suffix,
                                  Scope *scope, GError **error)
{
    g_autofree char *root = registry_get_root(registry, package, scope, error);
    if (!root)
        return nullptr;
    GString *name = g_string_new(package);
    if (!g_str_has_prefix(suffix, "/-/"))
        g_string_replace(name, "/", "%2f", 1);
    return g_string_free(g_string_append(g_string_prepend(name, root), suffix), false);
}

static const char *const accept_values[] = {
    [DOCUMENT_FULL] = "application/json",
    [DOCUMENT_ABBREVIATED] = "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8",
    [DOCUMENT_TARBALL] = "*/*",
};

/* The key names a file on disk: a digest of `url` and the header lines that select the response. */
static char *make_cache_key(const char *url, DocumentKind kind, const char *authorization)
{
    g_autofree char *accept_line = g_strconcat("Accept: ", accept_values[kind], nullptr);
    g_autofree char *authorization_line =
        authorization ? g_strconcat("Authorization: ", authorization, nullptr) : nullptr;
    return hash_digest_strings(url, accept_line, authorization_line, nullptr);
}

/* Owns its members, because the fiber that started the download may be cancelled. */
typedef struct {
    NpmRegistry *registry;
    SingleFlightCall *call;
    char *key, *url, *credential_url;
    DocumentKind kind;
} Download;

static void download_free(Download *download)
{
    single_flight_end(download->call);
    g_free(download->key);
    g_free(download->url);
    g_free(download->credential_url);
    g_free(download);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Download, download_free)

static bool fiber_fn update_entry(void *data, HttpResponse *response, Scope *scope, GError **error)
{
    CacheEntry *entry = data;
    if (response->status != 304)
        return cache_entry_fill(entry, response, scope, error);
    if (!entry->document)
        return fail(error, ERROR_FAILED, "HTTP status 304 for an unconditional request");
    cache_entry_renew(entry, response);
    return true;
}

/* Revalidates or replaces the document in `entry`. */
static bool fiber_fn refresh_entry(const Download *download, CacheEntry *entry, GError **error)
{
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Accept", accept_values[entry->kind]);
    if (*entry->header.etag)
        http_headers_add(&headers, "If-None-Match", entry->header.etag);
    const RegistryHttpRequest request = {
        .npmrc = download->registry->npmrc,
        .ca_pem = download->registry->ca_pem,
        .url = download->url,
        .credential_url = download->credential_url,
        .headers = headers,
        .decompress = entry->kind != DOCUMENT_TARBALL,
        .read_response = update_entry,
        .data = entry,
    };
    g_auto(Scope) scope = {};
    scope_init(&scope, &download->call->scope, DOWNLOAD_TIMEOUT_MS);
    return registry_request_send(&request, &scope, error);
}

static void fiber_fn run_download(void *data)
{
    g_autoptr(Download) download = data;
    SingleFlightCall *call = download->call;
    g_auto(CacheEntry) entry;
    cache_entry_open(&entry, &download->registry->cache, download->key, download->kind);
    if (!cache_entry_touch_if_fresh(&entry)) {
        if (!refresh_entry(download, &entry, &call->error))
            return;
        download->registry->last_progress_ms = get_time_ms();
    }
    call->result = g_steal_pointer(&entry.document);
}

/* The download can outlive `scope`, so that a retry joins it or finds it in the cache. */
static GBytes *fiber_fn fetch_document(NpmRegistry *registry, const char *url,
                                       const char *credential_url, DocumentKind kind, Scope *scope,
                                       GError **error)
{
    if (!scope_check(scope, error))
        return nullptr;
    g_autofree char *authorization = npmrc_get_authorization(registry->npmrc, credential_url);
    g_autofree char *key = make_cache_key(url, kind, authorization);
    SingleFlightCall *call = single_flight_find(&registry->downloads, key);
    if (!call) {
        if (registry->downloads.calls.length == 0)
            registry->last_progress_ms = get_time_ms();
        call = single_flight_begin(&registry->downloads, key, nullptr);
        const Download download = {.registry = registry,
                                   .call = call,
                                   .key = g_strdup(key),
                                   .url = g_strdup(url),
                                   .credential_url = g_strdup(credential_url),
                                   .kind = kind};
        fiber_spawn(run_download, g_memdup2(&download, sizeof download));
    }
    g_autoptr(SingleFlightWaiter) waiter = single_flight_join(call);
    if (single_flight_wait(waiter, nullptr, "", scope, error))
        return g_bytes_ref(waiter->result);
    g_prefix_error(error, READ_ERROR_PREFIX);
    return nullptr;
}

GBytes *fiber_fn registry_fetch(NpmRegistry *registry, const char *url, DocumentKind kind,
                                Scope *scope, GError **error)
{
    return fetch_document(registry, url, url, kind, scope, error);
}

static bool fiber_fn read_post_response(void *body, HttpResponse *response, Scope *scope,
                                        GError **error)
{
    g_auto(Scope) read_scope = {};
    scope_init(&read_scope, scope, REGISTRY_IDLE_TIMEOUT_MS);
    return stream_read_all(&response->body, g_string_truncate(body, 0), MAX_POST_RESPONSE_BYTES,
                           &read_scope, error);
}

GBytes *fiber_fn registry_post_json(NpmRegistry *registry, const char *url, GBytes *body,
                                    bool is_gzipped, Scope *scope, GError **error)
{
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Content-Type", "application/json");
    http_headers_add(&headers, "Content-Encoding", is_gzipped ? "gzip" : nullptr);
    g_autoptr(GString) response_body = g_string_new(nullptr);
    const RegistryHttpRequest request = {
        .npmrc = registry->npmrc,
        .ca_pem = registry->ca_pem,
        .url = url,
        .credential_url = url,
        .headers = headers,
        .body = body,
        .decompress = true,
        .read_response = read_post_response,
        .data = response_body,
    };
    if (registry_request_send(&request, scope, error))
        return g_string_free_to_bytes(g_steal_pointer(&response_body));
    g_prefix_error(error, READ_ERROR_PREFIX);
    return nullptr;
}

GBytes *fiber_fn registry_fetch_packument(NpmRegistry *registry, const char *package,
                                          DocumentKind kind, Scope *scope, GError **error)
{
    g_autofree char *url = registry_build_url(registry, package, "", scope, error);
    if (!url)
        return nullptr;
    return registry_fetch(registry, url, kind, scope, error);
}

const char *tarball_get_standard_suffix(const char *root, const char *package, const char *url)
{
    /* Any host is accepted, because a mirror may return the URLs of its upstream registry. */
    const char *host = strstr(url, "//");
    const char *path = g_str_has_prefix(url, root) ? url + strlen(root) - 1
                       : host                      ? strchr(host + 2, '/')
                                                   : nullptr;
    if (!path || !g_str_has_prefix(path + 1, package))
        return nullptr;
    const char *suffix = path + 1 + strlen(package);
    return g_str_has_prefix(suffix, "/-/") && !strchr(suffix, '?') ? suffix : nullptr;
}

static bool has_same_origin(const char *root, const char *url)
{
    const char *host = strstr(root, "//");
    return host && strncmp(root, url, (size_t)(strchrnul(host + 2, '/') + 1 - root)) == 0;
}

GBytes *fiber_fn registry_fetch_tarball(NpmRegistry *registry, const char *package, const char *url,
                                        Scope *scope, GError **error)
{
    g_autofree char *root = registry_get_root(registry, package, scope, error);
    if (!root)
        return nullptr;
    const char *suffix = tarball_get_standard_suffix(root, package, url);
    g_autofree char *standard_url = suffix ? g_strconcat(root, package, suffix, nullptr) : nullptr;
    url = standard_url ?: url;
    /* As in npm, a registry's credentials apply to its tarballs at any path on the same origin. */
    bool inherits_credentials =
        !npmrc_has_credentials(registry->npmrc, url) && has_same_origin(root, url);
    return fetch_document(registry, url, inherits_credentials ? root : url, DOCUMENT_TARBALL, scope,
                          error);
}
