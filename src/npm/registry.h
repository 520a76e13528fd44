/* A client for the registries in the user's npm configuration. It sends the user's credentials. */
#pragma once

#include "base/json.h"
#include "npm/disk_cache.h"

typedef struct NpmRegistry NpmRegistry;

/* Returns npm's default registry URL. Called if `npm config get registry` fails on the host. */
typedef char *fiber_fn RegistryFinder(void *data, Scope *scope, GError **error);

NpmRegistry *registry_new(RegistryFinder *finder, void *finder_data);
void fiber_fn registry_free(NpmRegistry *registry);

/* Returns the registry URL for `package`, with a trailing slash. "" selects the default registry.
 */
char *fiber_fn registry_get_root(NpmRegistry *registry, const char *package, Scope *scope,
                                 GError **error);

/* Returns the URL of the packument of `package`, followed by `suffix`. */
char *fiber_fn registry_build_url(NpmRegistry *registry, const char *package, const char *suffix,
                                  Scope *scope, GError **error);

/* registry_request.h lists the error codes. Concurrent fetches of one document are coalesced. */
GBytes *fiber_fn registry_fetch(NpmRegistry *registry, const char *url, DocumentKind kind,
                                Scope *scope, GError **error);
GBytes *fiber_fn registry_fetch_packument(NpmRegistry *registry, const char *package,
                                          DocumentKind kind, Scope *scope, GError **error);

/* Returns the response body, which is not cached. */
GBytes *fiber_fn registry_post_json(NpmRegistry *registry, const char *url, GBytes *body,
                                    bool is_gzipped, Scope *scope, GError **error);

/* `url` is a `dist.tarball` value from the packument of `package`. */
GBytes *fiber_fn registry_fetch_tarball(NpmRegistry *registry, const char *package, const char *url,
                                        Scope *scope, GError **error);

/* If the path of `url` has npm's standard form PACKAGE/-/FILE, returns "/-/FILE"; else nullptr. */
const char *tarball_get_standard_suffix(const char *root, const char *package, const char *url);

/* Returns a string that identifies the configured registries, for cache keys. Does not run npm. */
const char *registry_get_identity(NpmRegistry *registry);

/* Returns for how long downloads have been pending without any of them succeeding. */
int64_t registry_get_stall_ms(const NpmRegistry *registry);

/* Empties the disk cache. */
EvictionStats registry_prune_cache(NpmRegistry *registry);

bool package_name_is_valid(const char *name);
