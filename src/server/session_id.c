/*
 * An id is VERSION.FORMS.RANDOM.CHECKSUM. The checksum needs no secret key: an id grants no access,
 * and encodes only values that the client chose.
 */
#include "server/session_id.h"

#include "base/hash.h"

#include <string.h>

enum { PART_VERSION, PART_FORMS, PART_RANDOM, PART_CHECKSUM, PART_COUNT };

constexpr int RANDOM_DIGITS = 32;
constexpr int CHECKSUM_DIGITS = 16;
constexpr size_t ID_LENGTH = sizeof "YYYY-MM-DD.F.." - 1 + RANDOM_DIGITS + CHECKSUM_DIGITS;

static char *format_id(const char *version, const char *forms, const char *random,
                       const Token *token)
{
    g_autofree char *checksum =
        hash_digest_strings(token->principal->name, version, forms, random, nullptr);
    return g_strdup_printf("%s.%s.%s.%.*s", version, forms, random, CHECKSUM_DIGITS, checksum);
}

char *session_id_new(const McpSession *session, const Token *token)
{
    g_autofree char *random = hash_generate_random_id(RANDOM_DIGITS);
    return format_id(session->legacy_version, session->legacy_supports_forms ? "1" : "0", random,
                     token);
}

bool session_id_parse(const char *id, McpSession *session, const Token *token)
{
    g_auto(GStrv) parts = g_strsplit(id, ".", PART_COUNT);
    if (strlen(id) != ID_LENGTH || g_strv_length(parts) != PART_COUNT)
        return false;
    const char *version = mcp_find_legacy_version(parts[PART_VERSION]);
    if (!version)
        return false;
    session->legacy_version = version;
    session->legacy_supports_forms = g_str_equal(parts[PART_FORMS], "1");
    g_autofree char *expected = format_id(version, parts[PART_FORMS], parts[PART_RANDOM], token);
    return g_str_equal(id, expected) && !lru_table_lookup(token->ended_session_ids, id);
}

void session_id_revoke(const char *id, Token *token)
{
    char *key = g_strdup(id);
    lru_table_insert(token->ended_session_ids, key, key);
}
