#include "npm/disk_cache.h"

#include "base/units.h"
#include "fs/auto_close.h"
#include "io/fd.h"
#include "io/thread_pool.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

constexpr size_t MAX_DOCUMENT_BYTES = 512 * MiB;
constexpr size_t MAX_UNPACKED_BYTES = 2 * GiB;
constexpr size_t CHUNK_BYTES = 128 * KiB;
constexpr int64_t MAX_FRESH_SECONDS = 300;

static GBytes *map_entry(int fd, CacheHeader *header)
{
    g_autoptr(GMappedFile) file = fd < 0 ? nullptr : g_mapped_file_new_from_fd(fd, false, nullptr);
    if (!file || g_mapped_file_get_length(file) < sizeof *header)
        return nullptr;
    memcpy(header, g_mapped_file_get_contents(file), sizeof *header);
    header->etag[sizeof header->etag - 1] = '\0';
    g_autoptr(GBytes) contents = g_mapped_file_get_bytes(file);
    return g_bytes_new_from_bytes(contents, sizeof *header,
                                  g_bytes_get_size(contents) - sizeof *header);
}

static bool is_complete_gzip(const char *bytes, size_t length)
{
    unsigned char discarded[32 * KiB];
    z_stream stream = {.next_in = (Bytef *)bytes, .avail_in = (uInt)length};
    int status = inflateInit2(&stream, MAX_WBITS + 16);
    while (status == Z_OK && stream.total_out < MAX_UNPACKED_BYTES) {
        stream.next_out = discarded;
        stream.avail_out = sizeof discarded;
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END;
}

/*
 * A heuristic, because parsing would cost more than the download. A file that a crash damaged
 * contains NUL bytes or ends early.
 */
static bool is_complete_json(const char *text, size_t length)
{
    while (length && g_ascii_isspace(text[length - 1]))
        length--;
    return length && text[length - 1] == '}' && !memchr(text, 0, length);
}

typedef struct {
    GBytes *document;
    DocumentKind kind;
    bool is_complete;
} CompletenessCheck;

static void run_completeness_check(void *data)
{
    CompletenessCheck *check = data;
    size_t length;
    const char *bytes = g_bytes_get_data(check->document, &length);
    check->is_complete = check->kind == DOCUMENT_TARBALL ? is_complete_gzip(bytes, length)
                                                         : is_complete_json(bytes, length);
}

static bool fiber_fn is_complete(GBytes *document, DocumentKind kind)
{
    CompletenessCheck check = {.document = document, .kind = kind};
    thread_pool_run(run_completeness_check, &check);
    return check.is_complete;
}

void fiber_fn cache_entry_open(CacheEntry *entry, DirectoryEvictor *cache, const char *key,
                               DocumentKind kind)
{
    char *path = g_build_filename(cache->directory, key, nullptr);
    *entry = (CacheEntry){
        .cache = cache, .path = path, .kind = kind, .fd = open(path, O_RDWR | O_CLOEXEC)};

    /* Entries are not synced, so a power failure can truncate them. */
    CacheHeader header;
    g_autoptr(GBytes) document = map_entry(entry->fd, &header);
    if (document && is_complete(document, kind)) {
        entry->header = header;
        entry->document = g_steal_pointer(&document);
    }
}

void cache_entry_clear(CacheEntry *entry)
{
    close_fd(&entry->fd);
    g_bytes_unref(entry->document);
    g_free(entry->path);
}

bool cache_entry_touch_if_fresh(const CacheEntry *entry)
{
    if (time(nullptr) >= entry->header.fresh_until)
        return false;
    futimens(entry->fd, nullptr);
    return true;
}

static int64_t get_expiry_time(const HttpResponse *response, DocumentKind kind)
{
    if (kind == DOCUMENT_TARBALL)
        return INT64_MAX;
    const char *control = http_headers_get(&response->headers, "Cache-Control") ?: "";
    const char *max_age = strstr(control, "no-") ? nullptr : strstr(control, "max-age=");
    int64_t seconds = max_age ? g_ascii_strtoll(max_age + strlen("max-age="), nullptr, 10) : 0;
    return time(nullptr) + CLAMP(seconds, 0, MAX_FRESH_SECONDS);
}

void cache_entry_renew(CacheEntry *entry, const HttpResponse *response)
{
    entry->header.fresh_until = get_expiry_time(response, entry->kind);
    if (pwrite(entry->fd, &entry->header, sizeof entry->header, 0) < 0)
        unlink(entry->path);
}

static bool fiber_fn download_body(HttpResponse *response, Stream *file, Scope *scope,
                                   GError **error)
{
    g_autofree char *chunk = g_malloc(CHUNK_BYTES);
    for (size_t total_bytes = 0; total_bytes <= MAX_DOCUMENT_BYTES;) {
        g_auto(Scope) idle_scope = {};
        scope_init(&idle_scope, scope, REGISTRY_IDLE_TIMEOUT_MS);
        ssize_t count = stream_read(&response->body, chunk, CHUNK_BYTES, &idle_scope, error);
        if (count <= 0)
            return count == 0;
        if (!stream_write(file, chunk, (size_t)count, scope, error))
            return false;
        total_bytes += (size_t)count;
    }
    return fail(error, ERROR_LIMIT, "the response is larger than %zu MiB",
                MAX_DOCUMENT_BYTES / MiB);
}

/*
 * Without a framing header, only the content shows that a response is truncated. npm would detect
 * it too, but then waits over a minute before it retries.
 */
static bool fiber_fn is_truncated(const HttpResponse *response, GBytes *document, DocumentKind kind)
{
    if (http_headers_get(&response->headers, "Content-Length") ||
        http_headers_get(&response->headers, "Transfer-Encoding"))
        return false;
    const char *signature = kind == DOCUMENT_TARBALL ? "\x1f\x8b" : "{";
    size_t length;
    const char *bytes = g_bytes_get_data(document, &length);
    if (length < strlen(signature) || memcmp(bytes, signature, strlen(signature)) != 0)
        return false;
    return !is_complete(document, kind);
}

/* Writes the new entry to `file`, and renames that from `temporary_path` to `entry->path`. */
static bool fiber_fn write_entry(CacheEntry *entry, HttpResponse *response, Stream *file,
                                 const char *temporary_path, Scope *scope, GError **error)
{
    CacheHeader header = {.fresh_until = get_expiry_time(response, entry->kind)};
    const char *etag = http_headers_get(&response->headers, "ETag");
    if (etag && strlen(etag) < sizeof header.etag)
        g_strlcpy(header.etag, etag, sizeof header.etag);
    if (!stream_write(file, &header, sizeof header, scope, error))
        return false;
    if (!download_body(response, file, scope, error))
        return false;

    g_autoptr(GBytes) document = map_entry(fd_stream_get_fd(file), &header);
    if (!document)
        return fail_errno(error, "cannot read %s", temporary_path);
    if (is_truncated(response, document, entry->kind))
        return fail(error, ERROR_LOST, "the download ended early");
    if (rename(temporary_path, entry->path) != 0)
        return fail_errno(error, "cannot write %s", entry->path);

    evictor_add_bytes(entry->cache, sizeof header + g_bytes_get_size(document));
    g_bytes_unref(entry->document);
    entry->document = g_steal_pointer(&document);
    entry->header = header;
    return true;
}

bool fiber_fn cache_entry_fill(CacheEntry *entry, HttpResponse *response, Scope *scope,
                               GError **error)
{
    g_autofree char *temporary_path = g_strconcat(entry->path, ".XXXXXX", nullptr);
    g_mkdir_with_parents(entry->cache->directory, 0700);
    int fd = g_mkstemp_full(temporary_path, O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot write in %s", entry->cache->directory);
    flock(fd, LOCK_SH); /* prevents eviction */
    g_autoptr(Stream) file = fd_stream_new(fd);
    if (!write_entry(entry, response, file, temporary_path, scope, error)) {
        unlink(temporary_path);
        return false;
    }
    return true;
}
