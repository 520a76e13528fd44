#include "base/utf8.h"

#include <string.h>

void utf8_append_valid(GString *out, const char *bytes, size_t length)
{
    while (length) {
        const char *invalid;
        bool valid = g_utf8_validate_len(bytes, length, &invalid);
        g_string_append_len(out, bytes, invalid - bytes);
        if (valid)
            return;
        g_string_append_unichar(out, *invalid ? 0xfffd : 0);
        length -= (size_t)(invalid + 1 - bytes);
        bytes = invalid + 1;
    }
}

size_t utf8_get_complete_length(const char *bytes, size_t length)
{
    for (size_t offset = 1; offset <= MIN(length, 3); offset++) {
        unsigned char byte = (unsigned char)bytes[length - offset];
        if ((byte & 0xc0) != 0x80)
            return (size_t)g_utf8_skip[byte] > offset ? length - offset : length;
    }
    return length;
}

size_t utf8_get_truncated_length(const char *bytes, size_t length, size_t max_bytes)
{
    return length <= max_bytes ? length : utf8_get_complete_length(bytes, max_bytes);
}

const char *utf8_skip_bom(const char *text, size_t *length)
{
    if (*length < 3 || memcmp(text, "\xef\xbb\xbf", 3) != 0)
        return text;
    *length -= 3;
    return text + 3;
}
