/* The registry's disk cache, filled from in-memory responses. */
#include "npm/disk_cache.h"

#include "base/units.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

constexpr char DOCUMENT[] = "{\"name\":\"left-pad\"}";

static DirectoryEvictor cache;

typedef struct {
    HttpResponse response;
    const char *unread;
} FakeResponse;

static ssize_t fiber_fn read_body(Stream *body, void *buffer, size_t size, Scope *, GError **)
{
    FakeResponse *self = (FakeResponse *)body;
    size = strnlen(self->unread, size);
    memcpy(buffer, self->unread, size);
    self->unread += size;
    return (ssize_t)size;
}

/* Fills the entry `key` from a response that has no framing header. */
static bool fiber_fn fill_entry(const char *key, const char *cache_control, const char *body,
                                GError **error)
{
    static const StreamClass class = {.read = read_body};
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "cache-control", cache_control);
    FakeResponse fake = {.response = {.body.class = &class, .status = 200, .headers = headers},
                         .unread = body};

    g_auto(CacheEntry) entry;
    cache_entry_open(&entry, &cache, key, DOCUMENT_FULL);
    return cache_entry_fill(&entry, &fake.response, nullptr, error);
}

static void fiber_fn assert_has_document(const char *key, bool is_fresh)
{
    g_auto(CacheEntry) entry;
    cache_entry_open(&entry, &cache, key, DOCUMENT_FULL);
    g_assert_nonnull(entry.document);
    g_assert_cmpmem(g_bytes_get_data(entry.document, nullptr), g_bytes_get_size(entry.document),
                    DOCUMENT, strlen(DOCUMENT));
    g_assert_cmpint(cache_entry_touch_if_fresh(&entry), ==, is_fresh);
}

static void fiber_fn test_freshness_follows_cache_control()
{
    g_assert_true(fill_entry("fresh", "max-age=300", DOCUMENT, nullptr));
    assert_has_document("fresh", true);
    g_assert_true(fill_entry("stale", "no-cache, max-age=300", DOCUMENT, nullptr));
    assert_has_document("stale", false);
}

static void fiber_fn test_truncated_response_keeps_the_entry()
{
    g_assert_true(fill_entry("kept", "", DOCUMENT, nullptr));
    g_autoptr(GError) error = nullptr;
    g_assert_false(fill_entry("kept", "max-age=300", "{\"name\":\"le", &error));
    g_assert_error(error, SANDPIT_ERROR, ERROR_LOST);
    assert_has_document("kept", false);
}

static void fiber_fn test_truncated_file_is_a_miss()
{
    g_assert_true(fill_entry("truncated", "max-age=300", DOCUMENT, nullptr));
    g_autofree char *path = g_build_filename(cache.directory, "truncated", nullptr);
    g_assert_no_errno(truncate(path, sizeof(CacheHeader) + strlen(DOCUMENT) / 2));

    g_auto(CacheEntry) entry;
    cache_entry_open(&entry, &cache, "truncated", DOCUMENT_FULL);
    g_assert_null(entry.document);
    g_assert_false(cache_entry_touch_if_fresh(&entry));
}

static void fiber_fn run_tests(void *status)
{
    g_autofree char *directory = g_dir_make_tmp("sandpit-cache-XXXXXX", nullptr);
    cache = (DirectoryEvictor){.directory = g_strdup(directory), .max_bytes = GiB};
    *(int *)status = g_test_run();
    evictor_clear(&cache);
    remove_tree(AT_FDCWD, directory);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/cache/freshness-follows-cache-control", test_freshness_follows_cache_control);
    g_test_add_func("/cache/truncated-response-keeps-the-entry",
                    test_truncated_response_keeps_the_entry);
    g_test_add_func("/cache/truncated-file-is-a-miss", test_truncated_file_is_a_miss);
    int status = 1;
    fiber_run_main(run_tests, &status);
    return status;
}
