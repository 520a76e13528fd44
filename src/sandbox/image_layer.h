/*
 * Containers run from a prepared image: the user's image plus one small layer with the agent, a
 * user account and that user's directories. The layer is built once, so it adds no start time.
 */
#pragma once

#include "docker/image.h"
#include "sandbox/runtime_context.h"

#define PREPARED_REPOSITORY "sandpit-prepared"

/* The user of a container, unless it runs as the owner of FILES_DIR. No host account should have
 * it. */
constexpr uid_t SANDBOX_UID = 65532;

/* Returns the name of the prepared image for `base_image` and `uid`. Builds it if necessary. */
char *fiber_fn image_layer_prepare(RuntimeContext *runtime, const ImageInfo *base_image, uid_t uid,
                                   Scope *scope, GError **error);

/* Makes the next image_layer_prepare() check whether the engine still has `prepared_image`. */
void image_layer_invalidate(RuntimeContext *runtime, const char *prepared_image);

/* Copies this release's assets to `directory` in an existing container that runs as `uid`. */
bool fiber_fn image_layer_copy_assets(Engine *engine, const char *container, const char *directory,
                                      uid_t uid, Scope *scope, GError **error);
