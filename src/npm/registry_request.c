#include "npm/registry_request.h"

#include "npm/disk_cache.h"
#include "npm/npmrc.h"

#include <string.h>
#include <time.h>

constexpr int64_t FIRST_BACKOFF_MS = 250;

/* Without Retry-After, a failure this long after the first attempt began is retried only once. */
constexpr int64_t BACKOFF_PERIOD_MS = 3000;

/* The total for one request. A longer Retry-After fails the request immediately. */
constexpr int64_t MAX_RETRY_DELAY_MS = 60'000;

constexpr int64_t NO_RETRY_AFTER = -1;

static bool check_status(int status, GError **error)
{
    if (status == 200 || status == 304)
        return true;
    if (status == 401 || status == 403)
        return fail(error, ERROR_DENIED, "HTTP status %d; check the credentials in your .npmrc",
                    status);
    if (status == 408 || status == 429 || (status >= 500 && status != 501))
        return fail(error, ERROR_LOST, "HTTP status %d; try again later", status);
    return fail(error, status == 404 ? ERROR_NOT_FOUND : ERROR_FAILED, "HTTP status %d", status);
}

/* `text` is a number of seconds or an HTTP date, and may be nullptr. */
static int64_t parse_retry_after_ms(const char *text)
{
    guint64 seconds;
    struct tm date = {};
    if (text && g_ascii_string_to_unsigned(text, 10, 0, UINT32_MAX, &seconds, nullptr))
        return (int64_t)seconds * 1000;
    if (text && strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &date))
        return MAX(timegm(&date) - time(nullptr), 0) * 1000;
    return NO_RETRY_AFTER;
}

/* The proxy settings of the npmrc override those of the environment. */
static void configure_connection(CURL *easy, void *data)
{
    const RegistryHttpRequest *request = data;
    GHashTable *npmrc = request->npmrc;
    const char *proxy = npmrc_get_proxy(npmrc), *no_proxy = g_hash_table_lookup(npmrc, "noproxy");
    if (proxy)
        curl.easy_setopt(easy, CURLOPT_PROXY, proxy);
    if (no_proxy && *no_proxy) {
        g_autofree char *hosts = g_strdelimit(g_strdup(no_proxy), "\n", ',');
        curl.easy_setopt(easy, CURLOPT_NOPROXY, hosts);
    }
    if (g_strcmp0(g_hash_table_lookup(npmrc, "strict-ssl"), "false") == 0) {
        curl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
        curl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    }
    g_autofree char *pem = npmrc_load_client_certificate(npmrc, request->credential_url);
    if (pem) {
        struct curl_blob blob = {.data = pem, .len = strlen(pem), .flags = CURL_BLOB_COPY};
        curl.easy_setopt(easy, CURLOPT_SSLCERT_BLOB, &blob);
        curl.easy_setopt(easy, CURLOPT_SSLKEY_BLOB, &blob);
    }
}

static bool fiber_fn send_request_once(const RegistryHttpRequest *request, int64_t *retry_after_ms,
                                       Scope *scope, GError **error)
{
    g_autofree char *authorization =
        npmrc_get_authorization(request->npmrc, request->credential_url);
    g_auto(HttpHeaders) headers = {};
    http_headers_add_all(&headers, &request->headers);
    http_headers_add(&headers, "User-Agent", "npm (through sandpit)");
    http_headers_add(&headers, "Authorization", authorization);
    HttpRequest http = {
        .url = request->url,
        .extra_headers = &headers,
        .ca_pem = request->ca_pem,
        .decompress = request->decompress,
        .follow_redirects = true,
        .configure = configure_connection,
        .configure_data = (RegistryHttpRequest *)request,
    };
    if (request->body)
        http.body = g_bytes_get_data(request->body, &http.body_length) ?: "";

    g_auto(Scope) idle_scope = {};
    scope_init(&idle_scope, scope, REGISTRY_IDLE_TIMEOUT_MS);
    g_autoptr(HttpResponse) response = http_send(&http, &idle_scope, error);
    if (!response)
        return false;
    *retry_after_ms = parse_retry_after_ms(http_headers_get(&response->headers, "Retry-After"));
    if (!check_status(response->status, error))
        return false;
    return request->read_response(request->data, response, scope, error);
}

bool fiber_fn registry_request_send(const RegistryHttpRequest *request, Scope *scope,
                                    GError **error)
{
    int64_t started_ms = get_time_ms(), total_delay_ms = 0;
    for (int64_t backoff_ms = FIRST_BACKOFF_MS;; backoff_ms *= 2) {
        int64_t retry_after_ms = NO_RETRY_AFTER;
        g_autoptr(GError) cause = nullptr;
        if (send_request_once(request, &retry_after_ms, scope, &cause))
            return true;

        bool may_retry = retry_after_ms != NO_RETRY_AFTER || total_delay_ms == 0 ||
                         get_time_ms() - started_ms < BACKOFF_PERIOD_MS;
        int64_t delay_ms = MAX(retry_after_ms, backoff_ms);
        total_delay_ms += delay_ms;
        if (!error_is(cause, ERROR_LOST) || !may_retry || total_delay_ms > MAX_RETRY_DELAY_MS)
            return fail_with(error, &cause);
        if (!scope_sleep(scope, delay_ms, error))
            return false;
    }
}
