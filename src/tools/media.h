/* Detects the media type of a file. */
#pragma once

#include <stddef.h>

/* Whether `bytes` is UTF-8 with no control characters other than tab, CR and LF. */
bool media_is_text(const char *bytes, size_t size);

/* Tries the image signatures, then the extension of `name`, then whether `bytes` is text. */
const char *media_detect_type(const char *name, const char *bytes, size_t size);
