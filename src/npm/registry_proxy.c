/*
 * The proxy serves these paths:
 *
 *     /NAME                  the packument, with its tarball URLs rewritten to point to the proxy
 *     /NAME/VERSION          one entry of that packument, by version or dist-tag
 *     /NAME/-/FILE           a tarball at npm's standard path, or the conventional path of any
 * other /NAME/-/at/HEX.tgz     a tarball at any other URL, provided that the packument lists it
 *
 * and forwards the requests in `forwarded_endpoints`.
 */
#include "npm/registry_proxy.h"

#include "base/text.h"
#include "base/units.h"
#include "fs/safe_path.h"
#include "http/http_connection.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_AUDIT_BYTES = 4 * MiB;

/* None of these modifies the registry. A `target` that ends with `?` takes any query. */
static const struct {
    const char *method, *target;
} forwarded_endpoints[] = {
    {.method = "GET", .target = "-/v1/search?"},
    {.method = "GET", .target = "-/npm/v1/keys"},
    {.method = "POST", .target = "-/npm/v1/security/advisories/bulk"},
    {.method = "POST", .target = "-/npm/v1/security/audits"},
    {.method = "POST", .target = "-/npm/v1/security/audits/quick"},
};

typedef struct {
    NpmRegistry *registry;
    const char *package;
    const char *suffix; /* the tarball's path after `package`; nullptr for the packument */
    DocumentKind kind;
    PackumentReader reader;
} RegistryRequest;

typedef struct {
    GBytes *original, *rewritten;
    PackumentOptions options;
} PackumentRewrite;

static void run_rewrite(void *data)
{
    PackumentRewrite *job = data;
    job->rewritten = packument_rewrite(job->original, &job->options);
}

static GBytes *fiber_fn load_packument(const RegistryRequest *request, Scope *scope, GError **error)
{
    const char *package = request->package;
    g_autofree char *root = registry_get_root(request->registry, package, scope, error);
    if (!root)
        return nullptr;
    g_autoptr(GBytes) original =
        registry_fetch_packument(request->registry, package, request->kind, scope, error);
    if (!original)
        return nullptr;
    PackumentRewrite job = {
        .original = original,
        .options = {.package = package, .root = root, .reader = request->reader},
    };
    thread_pool_run_if_large(g_bytes_get_size(original), run_rewrite, &job);
    if (!job.rewritten)
        return fail_null(error, ERROR_FAILED, NOT_A_PACKUMENT, package);
    return job.rewritten;
}

typedef struct {
    JsonSpan packument;
    const RegistryRequest *request;
    char *url;
} TarballLookup;

static bool is_requested_tarball(const RegistryRequest *request, JsonSpan version, const char *url)
{
    if (g_str_has_prefix(request->suffix, EXTERNAL_TARBALL_PREFIX)) {
        g_autofree char *file = packument_encode_tarball_url(url);
        return g_str_equal(request->suffix + strlen(EXTERNAL_TARBALL_PREFIX), file);
    }
    g_autofree char *number = json_span_dup_string(version);
    g_autofree char *suffix = packument_format_conventional_suffix(request->package, number ?: "");
    return g_str_equal(request->suffix, suffix);
}

static void find_tarball_url(void *data)
{
    TarballLookup *job = data;
    JsonScanner versions = json_span_scan_object(json_span_get_member(job->packument, "versions"));
    for (JsonSpan version; !job->url && json_scan_key(&versions, &version);) {
        g_autofree char *url = packument_get_tarball_url(json_scan_value(&versions));
        if (url && is_requested_tarball(job->request, version, url))
            job->url = g_steal_pointer(&url);
    }
}

/* The request comes from the container, so only a URL that the packument lists is fetched. */
static GBytes *fiber_fn fetch_listed_tarball(const RegistryRequest *request, Scope *scope,
                                             GError **error)
{
    g_autoptr(GBytes) packument = registry_fetch_packument(request->registry, request->package,
                                                           DOCUMENT_ABBREVIATED, scope, error);
    if (!packument)
        return nullptr;
    TarballLookup job = {.packument = json_span_from_bytes(packument), .request = request};
    thread_pool_run_if_large(job.packument.length, find_tarball_url, &job);
    g_autofree char *url = job.url;
    if (!url)
        return fail_null(error, ERROR_NOT_FOUND, "%s has no such tarball", request->package);
    return registry_fetch_tarball(request->registry, request->package, url, scope, error);
}

static GBytes *fiber_fn fetch_tarball(const RegistryRequest *request, Scope *scope, GError **error)
{
    if (g_str_has_prefix(request->suffix, EXTERNAL_TARBALL_PREFIX))
        return fetch_listed_tarball(request, scope, error);
    g_autofree char *url =
        registry_build_url(request->registry, request->package, request->suffix, scope, error);
    if (!url)
        return nullptr;
    g_autoptr(GError) cause = nullptr;
    GBytes *tarball =
        registry_fetch_tarball(request->registry, request->package, url, scope, &cause);
    if (tarball)
        return tarball;
    /* The conventional path may stand for a tarball that this registry serves elsewhere. */
    if (request->reader == READER_INSTALLER || error_is(cause, ERROR_LOST) ||
        error_is(cause, ERROR_TIMEOUT))
        return fail_with_null(error, &cause);
    return fetch_listed_tarball(request, scope, error);
}

/* Whether `document` starts like a gzip or tar file, unlike a gateway's error page. */
static bool has_archive_signature(GBytes *document)
{
    constexpr size_t TAR_MAGIC_OFFSET = 257;
    size_t length;
    const char *bytes = g_bytes_get_data(document, &length);
    if (length >= 2 && memcmp(bytes, "\x1f\x8b", 2) == 0)
        return true;
    return length >= TAR_MAGIC_OFFSET + strlen("ustar") &&
           memcmp(bytes + TAR_MAGIC_OFFSET, "ustar", strlen("ustar")) == 0;
}

static GBytes *fiber_fn load_response(void *data, Scope *scope, GError **error)
{
    const RegistryRequest *request = data;
    if (!request->suffix)
        return load_packument(request, scope, error);
    g_autoptr(GBytes) tarball = fetch_tarball(request, scope, error);
    if (tarball && !has_archive_signature(tarball))
        return fail_null(error, ERROR_FAILED, "the npm registry's response for %s is not a tarball",
                         request->package);
    return g_steal_pointer(&tarball);
}

static bool is_valid_tarball_suffix(const char *suffix)
{
    return text_has_only_chars(suffix, ALNUM "-._~+@/") && path_is_safe_relative(suffix + 1);
}

typedef struct {
    JsonSpan packument, entry;
    const char *selector; /* a version or a dist-tag */
} VersionLookup;

static void find_version_entry(void *data)
{
    VersionLookup *job = data;
    JsonSpan tags = json_span_get_member(job->packument, "dist-tags");
    g_autofree char *tagged = json_span_dup_string(json_span_get_member(tags, job->selector));
    job->entry = json_span_get_member(json_span_get_member(job->packument, "versions"),
                                      tagged ?: job->selector);
}

static GBytes *fiber_fn extract_version_entry(GBytes *packument, const char *package,
                                              const char *selector, GError **error)
{
    VersionLookup job = {.packument = json_span_from_bytes(packument), .selector = selector};
    thread_pool_run_if_large(job.packument.length, find_version_entry, &job);
    if (job.entry.length == 0)
        return fail_null(error, ERROR_NOT_FOUND, "%s has no version %.100s", package, selector);
    return g_bytes_new(job.entry.text, job.entry.length);
}

/* Sets `request.package` and `request.suffix` from `target`, and returns the response. */
static GBytes *fiber_fn fetch_package_path(RegistryRequest request, ResponseCache *cache,
                                           const char *target, Scope *scope, GError **error)
{
    g_autofree char *path = g_uri_unescape_string(target, nullptr) ?: g_strdup("");
    const char *scope_end = *path == '@' ? strchr(path, '/') : nullptr;
    const char *rest = strchrnul(scope_end ? scope_end + 1 : path, '/');
    g_autofree char *package = g_strndup(path, (size_t)(rest - path));
    request.package = package;
    bool is_tarball = g_str_has_prefix(rest, "/-/");
    request.suffix = is_tarball ? rest : nullptr;
    if (!package_name_is_valid(package) || (is_tarball && !is_valid_tarball_suffix(rest)))
        return fail_null(error, ERROR_NOT_FOUND, "only packages can be read inside a sandbox");

    g_autoptr(GBytes) document = response_cache_get(cache, is_tarball ? path : package,
                                                    load_response, &request, scope, error);
    if (document && *rest && !is_tarball)
        return extract_version_entry(document, package, rest + 1, error);
    return g_steal_pointer(&document);
}

/* The full packument has every member that an install reads, so one entry serves both kinds. */
static RegistryRequest make_install_request(NpmRegistry *registry)
{
    return (RegistryRequest){
        .registry = registry, .kind = DOCUMENT_FULL, .reader = READER_INSTALLER};
}

GBytes *fiber_fn registry_proxy_prefetch(NpmRegistry *registry, ResponseCache *cache,
                                         const char *target, Scope *scope)
{
    return fetch_package_path(make_install_request(registry), cache, target, scope, nullptr);
}

static RegistryRequest make_sandbox_request(NpmRegistry *registry, const HttpHeaders *headers)
{
    const char *user_agent = http_headers_get(headers, "User-Agent") ?: "";
    bool is_abbreviated =
        http_headers_has_item(headers, "Accept", "application/vnd.npm.install-v1+json");
    RegistryRequest request = {.registry = registry,
                               .kind = is_abbreviated ? DOCUMENT_ABBREVIATED : DOCUMENT_FULL};
    if (g_str_has_prefix(user_agent, "yarn/1."))
        request.reader = READER_YARN_CLASSIC;
    else if (g_str_has_prefix(user_agent, "Bun/"))
        request.reader = READER_BUN;
    return request;
}

static bool is_forwarded(const char *method, const char *target)
{
    for (size_t i = 0; i < G_N_ELEMENTS(forwarded_endpoints); i++) {
        const char *expected = forwarded_endpoints[i].target;
        bool matches = g_str_has_suffix(expected, "?") ? g_str_has_prefix(target, expected)
                                                       : g_str_equal(target, expected);
        if (matches && g_str_equal(method, forwarded_endpoints[i].method))
            return true;
    }
    return false;
}

static GBytes *fiber_fn forward_request(NpmRegistry *registry, ServerRequest *request,
                                        const char *target, GError **error)
{
    Scope *scope = request->scope;
    g_autofree char *root = registry_get_root(registry, "", scope, error);
    if (!root)
        return nullptr;
    g_autofree char *url = g_strconcat(root, target, nullptr);
    if (g_str_equal(request->head.method, "GET"))
        return registry_fetch(registry, url, DOCUMENT_FULL, scope, error);

    g_autoptr(GString) text = g_string_new(nullptr);
    if (!stream_read_all(&request->http->body, text, MAX_AUDIT_BYTES, scope, error)) {
        g_prefix_error(error, "cannot read the audit request: ");
        return nullptr;
    }
    g_autoptr(GBytes) body = g_string_free_to_bytes(g_steal_pointer(&text));
    bool is_gzipped = http_headers_has_item(&request->head.headers, "Content-Encoding", "gzip");
    return registry_post_json(registry, url, body, is_gzipped, scope, error);
}

static const char *get_relative_target(const ServerRequest *request)
{
    return request->head.target + (request->head.target[0] == '/');
}

static GBytes *fiber_fn fetch_response(const RegistryProxy *proxy, ResponseCache *cache,
                                       ServerRequest *request, GError **error)
{
    if (!proxy->check_access(proxy->data, error))
        return nullptr;
    const HttpHead *head = &request->head;
    const char *target = get_relative_target(request);
    if (is_forwarded(head->method, target))
        return forward_request(proxy->registry, request, target, error);
    if (!g_str_equal(head->method, "GET"))
        return fail_null(error, ERROR_DENIED, "the registry is read-only inside a sandbox");
    return fetch_package_path(cache ? make_install_request(proxy->registry)
                                    : make_sandbox_request(proxy->registry, &head->headers),
                              cache, target, request->scope, error);
}

/* npm prints the body's `error` member. The manager has already retried, so 424 replaces 5xx. */
static void fiber_fn send_error(ServerRequest *request, const GError *error)
{
    int status = error_is(error, ERROR_NOT_FOUND) ? 404 : error_is(error, ERROR_DENIED) ? 403 : 424;
    g_autoptr(json_t) object = json_pack("{s:o}", "error", json_new_from_text(error->message));
    g_autoptr(GString) body = g_string_new(nullptr);
    json_append(body, object);
    response_send(request, status, nullptr, body);
}

static void fiber_fn handle_request(void *data, ServerRequest *request)
{
    const RegistryProxy *proxy = data;
    RegistryProxyClient *client = proxy->client;
    Scope *scope = request->scope;
    g_autoptr(SemaphoreGuard) slot = semaphore_acquire(&client->response_slots, scope, nullptr);
    if (!slot)
        return;
    g_autoptr(GError) error = nullptr;
    g_autoptr(QuotaPermit) permit =
        quota_acquire(client->response_quota, client->principal, scope, &error);
    g_autoptr(ResponseCache) cache = client->cache ? response_cache_ref(client->cache) : nullptr;
    g_autoptr(GBytes) body = permit ? fetch_response(proxy, cache, request, &error) : nullptr;
    if (!body) {
        if (cache)
            response_cache_record_failure(cache, get_relative_target(request), error);
        send_error(request, error);
        return;
    }
    size_t length;
    const char *bytes = g_bytes_get_data(body, &length) ?: "";
    response_begin(request, 200, nullptr, (int64_t)length);
    response_write(request, bytes, length);
}

void fiber_fn registry_proxy_serve(const RegistryProxy *proxy, Stream *connection, Scope *scope)
{
    /* The container's lifetime bounds the connection, and a container can be paused. */
    HttpConnection http = {
        .handler = handle_request,
        .handler_data = (RegistryProxy *)proxy,
        .timeouts = {.head_ms = NO_TIMEOUT, .idle_ms = NO_TIMEOUT, .write_ms = NO_TIMEOUT},
    };
    http_connection_serve(&http, connection, scope);
}
