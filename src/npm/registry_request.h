/* HTTP requests to a registry, with the credentials and connection settings of an npmrc. */
#pragma once

#include "http/http_client.h"

typedef struct {
    GHashTable *npmrc;
    const char *ca_pem; /* or nullptr */
    const char *url;
    const char *credential_url; /* the URL whose credentials are sent */
    HttpHeaders headers;
    GBytes *body; /* nullptr for GET; otherwise the method is POST */
    bool decompress;

    /* Consumes a response whose status is 200 or 304. ERROR_LOST causes a retry. */
    bool
        fiber_fn (*read_response)(void *data, HttpResponse *response, Scope *scope, GError **error);
    void *data;
} RegistryHttpRequest;

/*
 * Sends `request`, and retries after transient failures, which are ERROR_LOST: a broken connection,
 * and statuses such as 429 and 503. Status 404 is ERROR_NOT_FOUND, and 401 and 403 are
 * ERROR_DENIED.
 */
bool fiber_fn registry_request_send(const RegistryHttpRequest *request, Scope *scope,
                                    GError **error);
