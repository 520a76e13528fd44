#include "tools/image.h"

#include "base/units.h"
#include "io/thread_pool.h"
#include "tools/image_formats.h"

#include <string.h>

/* The lowest limit of each kind among the model APIs. */
constexpr size_t MAX_IMAGE_BYTES = 5 * MiB / 4 * 3; /* 5 MiB in base64 */
constexpr uint32_t MAX_SIDE_PIXELS = 8000;
constexpr uint32_t MAX_PATCH_COUNT = 30000;
constexpr uint32_t PATCH_SIDE_PIXELS = 32;

typedef struct {
    const char *type;
    const char *signature; /* `?` matches any byte */
    ImageParser *parse;
} ImageFormat;

static const ImageFormat formats[] = {
    {.type = "image/png", .signature = "\x89PNG\r\n\x1a\n", .parse = image_parse_png},
    {.type = "image/jpeg", .signature = "\xff\xd8\xff", .parse = image_parse_jpeg},
    {.type = "image/gif", .signature = "GIF87a", .parse = image_parse_gif},
    {.type = "image/gif", .signature = "GIF89a", .parse = image_parse_gif},
    {.type = "image/webp", .signature = "RIFF????WEBP", .parse = image_parse_webp},
};

static bool has_signature(const char *bytes, size_t size, const char *signature)
{
    for (size_t i = 0; signature[i]; i++) {
        if (i == size || (signature[i] != '?' && signature[i] != bytes[i]))
            return false;
    }
    return true;
}

static const ImageFormat *find_format(const char *bytes, size_t size)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (has_signature(bytes, size, formats[i].signature))
            return &formats[i];
    }
    return nullptr;
}

const char *image_detect_type(const char *bytes, size_t size)
{
    const ImageFormat *format = find_format(bytes, size);
    return format ? format->type : nullptr;
}

typedef struct {
    const ImageFormat *format;
    const uint8_t *bytes;
    size_t size;
    ImageInfo info; /* output */
    bool is_valid;  /* output */
} ValidationJob;

static void parse_image(void *data)
{
    ValidationJob *job = data;
    job->is_valid = job->format->parse(job->bytes, job->size, &job->info) && job->info.width > 0 &&
                    job->info.height > 0;
}

static void verify_png_rows(void *data)
{
    ValidationJob *job = data;
    job->is_valid = image_verify_png_rows(job->bytes, job->size);
}

static uint32_t count_patches(uint32_t pixels)
{
    return (pixels + PATCH_SIDE_PIXELS - 1) / PATCH_SIDE_PIXELS;
}

static bool check_dimensions(const ImageInfo *info, GError **error)
{
    if (MAX(info->width, info->height) > MAX_SIDE_PIXELS)
        return fail(error, ERROR_LIMIT, "it is %ux%u pixels, and a side may have at most %u",
                    info->width, info->height, MAX_SIDE_PIXELS);
    if (count_patches(info->width) * count_patches(info->height) > MAX_PATCH_COUNT)
        return fail(error, ERROR_LIMIT, "it is %ux%u pixels, and the limit is about 30 megapixels",
                    info->width, info->height);
    return true;
}

bool fiber_fn image_check(const char *bytes, size_t size, GError **error)
{
    if (size > MAX_IMAGE_BYTES)
        return fail(error, ERROR_LIMIT, "it is over %zu KiB", (size_t)(MAX_IMAGE_BYTES / KiB));
    ValidationJob job = {
        .format = find_format(bytes, size), .bytes = (const uint8_t *)bytes, .size = size};
    g_assert(job.format);
    thread_pool_run_if_large(size, parse_image, &job);
    if (job.is_valid && !check_dimensions(&job.info, error))
        return false;
    if (job.is_valid && job.format->parse == image_parse_png)
        thread_pool_run_if_large((size_t)job.info.width * job.info.height * 4, verify_png_rows,
                                 &job);
    if (!job.is_valid)
        return fail(error, ERROR_INVALID, "it is corrupt, truncated or in an unsupported encoding");
    if (job.info.is_animated)
        return fail(error, ERROR_INVALID, "it is animated");
    return true;
}
