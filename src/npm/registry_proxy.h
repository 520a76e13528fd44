/*
 * The registry that package managers use inside a container. It is read-only, and serves only
 * packages, search and audits. The manager adds the credentials.
 */
#pragma once

#include "io/quota.h"
#include "io/stream.h"
#include "npm/packument.h"
#include "npm/registry.h"
#include "npm/response_cache.h"

/* Limits on concurrent responses. Each stays in memory until the container has read it. */
constexpr unsigned PROXY_MAX_RESPONSES_PER_CLIENT = 16;
constexpr unsigned PROXY_MAX_RESPONSES = 128;

/* The proxy's state for one container. */
typedef struct {
    const Principal *principal;
    Quota *response_quota;    /* shared by all containers */
    Semaphore response_slots; /* for this container */
    ResponseCache *cache;     /* nullptr except during an install */
} RegistryProxyClient;

typedef struct {
    NpmRegistry *registry;
    RegistryProxyClient *client;
    bool (*check_access)(void *data, GError **error); /* called for each request */
    void *data;
} RegistryProxy;

/* Takes ownership of `connection`, and serves requests until it closes. */
void fiber_fn registry_proxy_serve(const RegistryProxy *proxy, Stream *connection, Scope *scope);

/*
 * Loads the packument or tarball at `target`, the part of its URL after PROXY_URL, into an
 * install's `cache`, and returns it. An error is saved for npm's own request.
 */
GBytes *fiber_fn registry_proxy_prefetch(NpmRegistry *registry, ResponseCache *cache,
                                         const char *target, Scope *scope);
