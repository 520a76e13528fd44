#include "tools/media.h"

#include "base/units.h"
#include "base/utf8.h"
#include "tools/image.h"

#include <string.h>

/* JSON escapes most other control characters as six bytes each. */
bool media_is_text(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)bytes[i] < ' ' && bytes[i] != '\n' && bytes[i] != '\r' &&
            bytes[i] != '\t')
            return false;
    }
    return g_utf8_validate_len(bytes, size, nullptr);
}

const char *media_detect_type(const char *name, const char *bytes, size_t size)
{
    static const struct {
        const char *extension, *type;
    } known_types[] = {
        {.extension = ".css", .type = "text/css"},
        {.extension = ".csv", .type = "text/csv"},
        {.extension = ".gz", .type = "application/gzip"},
        {.extension = ".html", .type = "text/html"},
        {.extension = ".js", .type = "text/javascript"},
        {.extension = ".json", .type = "application/json"},
        {.extension = ".md", .type = "text/markdown"},
        {.extension = ".mjs", .type = "text/javascript"},
        {.extension = ".mp3", .type = "audio/mpeg"},
        {.extension = ".mp4", .type = "video/mp4"},
        {.extension = ".pdf", .type = "application/pdf"},
        {.extension = ".svg", .type = "image/svg+xml"},
        {.extension = ".tar", .type = "application/x-tar"},
        {.extension = ".tgz", .type = "application/gzip"},
        {.extension = ".wav", .type = "audio/wav"},
        {.extension = ".xml", .type = "application/xml"},
        {.extension = ".yaml", .type = "application/yaml"},
        {.extension = ".zip", .type = "application/zip"},
        {.extension = ".docx",
         .type = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"},
        {.extension = ".pptx",
         .type = "application/vnd.openxmlformats-officedocument.presentationml.presentation"},
        {.extension = ".xlsx",
         .type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
    };
    const char *image_type = image_detect_type(bytes, size);
    if (image_type)
        return image_type;
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < G_N_ELEMENTS(known_types); i++) {
        if (g_ascii_strcasecmp(extension, known_types[i].extension) == 0)
            return known_types[i].type;
    }
    return media_is_text(bytes, utf8_get_complete_length(bytes, MIN(size, 4 * KiB)))
               ? "text/plain"
               : "application/octet-stream";
}
