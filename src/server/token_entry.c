#include "server/token_entry.h"

#include "base/text.h"

#include <string.h>

constexpr size_t MAX_NAME_BYTES = 64;

char *token_compute_digest(const char *secret)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, secret, -1);
}

bool token_is_valid_name(const char *name)
{
    return text_has_only_chars(name, ALNUM "._@-") && strlen(name) <= MAX_NAME_BYTES &&
           g_ascii_isalnum(*name);
}

bool token_has_expired(int64_t expires_at_seconds)
{
    return g_get_real_time() / G_USEC_PER_SEC >= expires_at_seconds;
}

const char *token_find_revocation(const GString *config_text, const char *name)
{
    g_autofree char *expected = g_strconcat(TOKEN_REVOCATION_PREFIX, name, nullptr);
    size_t length = strlen(expected);
    const char *end = config_text->str + config_text->len;
    for (const char *line = config_text->str;
         (line = memmem(line, (size_t)(end - line), expected, length)); line += length) {
        if (!line[length] || g_ascii_isspace(line[length]))
            return line;
    }
    return nullptr;
}

/* Copies `text` in lowercase to `out`, if it has exactly `digit_count` hex digits. */
static bool parse_hex(const char *text, size_t digit_count, char *out)
{
    if (!text_has_only_chars(text, G_CSET_DIGITS "abcdefABCDEF") || strlen(text) != digit_count)
        return false;
    for (size_t i = 0; i <= digit_count; i++)
        out[i] = g_ascii_tolower(text[i]);
    return true;
}

static bool parse_expiry(const json_t *value, int64_t *expires_at_seconds)
{
    g_autoptr(GDateTime) time =
        g_date_time_new_from_iso8601(json_get_cstring(value) ?: "", nullptr);
    *expires_at_seconds = time ? g_date_time_to_unix(time) : INT64_MAX;
    return time || !value;
}

static bool has_only_known_keys(json_t *object)
{
    static const char *const known_keys[] = {"name", "sha256", "role", "id", "expires", nullptr};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        if (!g_strv_contains(known_keys, key))
            return false;
    }
    return true;
}

/* Returns the end of an error message, or nullptr if valid. `seen` collects names and digests. */
static const char *parse_entry(json_t *object, const json_t *roles, json_t *seen, TokenEntry *entry)
{
    const json_t *role = json_object_get(object, "role");
    *entry = (TokenEntry){.name = json_get_string(object, "name"), .role = json_get_cstring(role)};
    if (!token_is_valid_name(entry->name))
        return "needs a \"name\" of up to 64 letters, digits, `.`, `_`, `@` and `-`, which starts "
               "with a letter or digit";
    if (!parse_hex(json_get_string(object, "sha256"), TOKEN_DIGEST_DIGITS, entry->digest))
        return "needs a \"sha256\" of 64 hex digits, the digest of the token; `sandpit token NAME` "
               "creates both";
    if (!has_only_known_keys(object))
        return "has an unknown key; use \"name\", \"sha256\", \"role\", \"id\" and \"expires\"";
    const char *id = json_object_get(object, "id") ? json_get_string(object, "id") : entry->digest;
    if (!parse_hex(id, TOKEN_ID_DIGITS, entry->id) &&
        !parse_hex(id, TOKEN_DIGEST_DIGITS, entry->id))
        return "has an \"id\" that is not 16 or 64 hex digits";
    if (!parse_expiry(json_object_get(object, "expires"), &entry->expires_at_seconds))
        return "has an \"expires\" that is not a time such as 2030-01-31T12:00:00Z";
    if (roles && !role)
        return "needs a \"role\", because \"roles\" is set; pass --role to `sandpit token`";
    if (role && !json_object_get(roles, entry->role))
        return "has a \"role\" that is not among the \"roles\"";

    g_autofree char *lowercase_name = g_ascii_strdown(entry->name, -1);
    size_t expected_size = json_object_size(seen) + 2;
    json_object_update_new(seen, json_pack("{s:n, s:n}", lowercase_name, entry->digest));
    if (json_object_size(seen) != expected_size)
        return "has the name or the digest of another entry; both must be unique";
    return nullptr;
}

GArray *token_entries_parse(const Settings *settings, GError **error)
{
    const json_t *objects = json_object_get(settings->config, "tokens");
    g_autofree char *location = settings_locate_key(settings, "tokens");
    if (objects && !json_is_array(objects))
        return fail_null(error, ERROR_INVALID,
                         "%s: \"tokens\" must be a list of {name, sha256, role}", location);
    const json_t *roles = json_object_get(settings->config, "roles");
    g_autoptr(json_t) seen = json_object();
    g_autoptr(GArray) entries = g_array_new(false, false, sizeof(TokenEntry));
    for (size_t i = 0; i < json_array_size(objects); i++) {
        TokenEntry entry;
        const char *problem = parse_entry(json_array_get(objects, i), roles, seen, &entry);
        if (problem)
            return fail_null(error, ERROR_INVALID, "%s: entry %zu of \"tokens\" (%.100s) %s",
                             location, i + 1, entry.name ?: "no name", problem);
        g_array_append_val(entries, entry);
    }
    return g_steal_pointer(&entries);
}
