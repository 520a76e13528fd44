/* Structural validation of untrusted images. These functions are thread-safe and store no pixel. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t width, height;
    bool is_animated;
} ImageInfo;

/* Each fills in `info` in time linear in `size`. Returns false if the image is malformed. */
typedef bool ImageParser(const uint8_t *bytes, size_t size, ImageInfo *info);
ImageParser image_parse_png, image_parse_jpeg, image_parse_gif, image_parse_webp;

/* Inflates and checks the rows of a PNG that image_parse_png() accepted. Linear in its pixels. */
bool image_verify_png_rows(const uint8_t *bytes, size_t size);
