/* Registry responses on disk, with HTTP freshness and validation. Only the manager writes them. */
#pragma once

#include "http/http_client.h"
#include "io/eviction.h"

/* The longest that a registry may send nothing during a response. */
constexpr int64_t REGISTRY_IDLE_TIMEOUT_MS = 60'000;

typedef enum {
    DOCUMENT_FULL,        /* JSON */
    DOCUMENT_ABBREVIATED, /* JSON with only the members that an install needs */
    DOCUMENT_TARBALL,
} DocumentKind;

/* A cache file is this header followed by the document. */
typedef struct {
    int64_t fresh_until; /* Unix time in seconds */
    char etag[120];
} CacheHeader;
static_assert(sizeof(CacheHeader) == 128, "the layout is stored on disk");

typedef struct {
    DirectoryEvictor *cache;
    char *path;
    DocumentKind kind;
    int fd;
    CacheHeader header; /* zero while `document` is nullptr */
    GBytes *document;   /* nullptr if the file is missing or truncated */
} CacheEntry;

/* `key` must be a valid file name. */
void fiber_fn cache_entry_open(CacheEntry *entry, DirectoryEvictor *cache, const char *key,
                               DocumentKind kind);
void cache_entry_clear(CacheEntry *entry);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CacheEntry, cache_entry_clear)

/* Whether the document is usable without revalidation. If so, postpones the entry's eviction. */
[[nodiscard]] bool cache_entry_touch_if_fresh(const CacheEntry *entry);

/* Extends the entry's freshness according to a 304 `response`. */
void cache_entry_renew(CacheEntry *entry, const HttpResponse *response);

/* Replaces the document with the body of a 200 `response`. On failure the file is unchanged. */
bool fiber_fn cache_entry_fill(CacheEntry *entry, HttpResponse *response, Scope *scope,
                               GError **error);
