#include "base/hash.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>

char *hash_generate_random_id(size_t digit_count)
{
    char *text = g_malloc0(digit_count + 1);
    if (getentropy(text, digit_count) != 0)
        g_error("getentropy() failed: %s", g_strerror(errno));
    for (size_t i = 0; i < digit_count; i++)
        text[i] = "0123456789abcdef"[text[i] & 15];
    return text;
}

char *hash_digest_strings(const char *first, ...)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    va_list parts;
    va_start(parts, first);
    for (const char *part = first; part; part = va_arg(parts, const char *))
        g_checksum_update(checksum, (const guchar *)part, (gssize)strlen(part) + 1);
    va_end(parts);
    return g_strndup(g_checksum_get_string(checksum), 32);
}
