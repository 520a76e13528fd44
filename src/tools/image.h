/*
 * Decides whether model APIs accept an image. A rejected image stays in the client's conversation,
 * so every later request of that conversation fails too.
 */
#pragma once

#include "io/fiber.h"

/* Returns the type of a file with the signature of a PNG, JPEG, GIF or WebP image; else nullptr. */
const char *image_detect_type(const char *bytes, size_t size);

/* Fails with the reason if a model API would reject the image. It must have a detectable type. */
bool fiber_fn image_check(const char *bytes, size_t size, GError **error);
