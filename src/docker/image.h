/* Image operations. */
#pragma once

#include "base/progress.h"
#include "docker/engine.h"
#include "io/eviction.h"

typedef struct {
    char *id;
    char *search_path; /* the value of PATH in the image's environment, or nullptr */
} ImageInfo;

void image_info_free(ImageInfo *info);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ImageInfo, image_info_free)

/* A missing image is ERROR_NOT_FOUND, and a malformed `name` is ERROR_INVALID. */
ImageInfo *fiber_fn image_inspect(Engine *engine, const char *name, Scope *scope, GError **error);

/*
 * Like image_inspect(), but pulls a missing image, with the credentials from `docker login`. The
 * pull can outlive `scope`, so that a retry joins it.
 */
ImageInfo *fiber_fn image_inspect_or_pull(Engine *engine, const char *name, Progress *progress,
                                          Scope *scope, GError **error);

/* Cancels the pulls in progress and waits for them. Call it before engine_clear(). */
void fiber_fn image_cancel_pulls(Engine *engine);

/*
 * Removes the images in `repository` that are at least `min_age_seconds` old and that no container
 * uses. Adds their count and the sizes of their top layers to `freed`.
 */
bool fiber_fn image_remove_unused(Engine *engine, const char *repository, int64_t min_age_seconds,
                                  EvictionStats *freed, Scope *scope, GError **error);
