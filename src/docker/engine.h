/*
 * The connection to a Docker engine. The endpoint is discovered and the API version negotiated on
 * first use, and again after a connection failure.
 *
 * Throughout docker/, an unreachable engine is ERROR_LOST, HTTP status 404 is ERROR_NOT_FOUND, and
 * status 409 is ERROR_CONFLICT.
 */
#pragma once

#include "docker/endpoint.h"
#include "io/single_flight.h"

/* The timeout of every request except an image pull. */
constexpr int64_t ENGINE_TIMEOUT_MS = 60'000;

/* Zero-initialize it. */
typedef struct {
    Endpoint *endpoint; /* nullptr until discovered */
    char *version;      /* of the API, such as "1.44"; nullptr until negotiated */
    json_t *info;       /* cached by engine_get_info() */
    Semaphore connect_lock;
    SingleFlight pulls; /* by image name; see image_cancel_pulls() */
} Engine;

void engine_clear(Engine *engine);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Engine, engine_clear)

/* Sets `endpoint` and `version`, unless they are already set. */
bool fiber_fn engine_connect(Engine *engine, Scope *scope, GError **error);
