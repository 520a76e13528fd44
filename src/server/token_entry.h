/* The entries of "tokens" in the settings file. */
#pragma once

#include "base/settings.h"

constexpr size_t TOKEN_DIGEST_DIGITS = 64;
constexpr size_t TOKEN_ID_DIGITS = 16;

/*
 * A line with this prefix and a name revokes that token, whether or not the rest of the file is
 * valid. `sandpit token --revoke` appends one to a file that it cannot parse.
 */
#define TOKEN_REVOCATION_PREFIX "// sandpit-revoked: "

typedef struct {
    const char *name; /* borrowed from the settings, as is `role` */
    const char *role; /* or nullptr */
    char digest[TOKEN_DIGEST_DIGITS + 1];
    char id[TOKEN_DIGEST_DIGITS + 1]; /* identifies the holder; defaults to `digest` */
    int64_t expires_at_seconds;       /* Unix time, or INT64_MAX */
} TokenEntry;

/* Validates "tokens" in `settings`, and returns an array of TokenEntry in the same order. */
GArray *token_entries_parse(const Settings *settings, GError **error);

bool token_is_valid_name(const char *name);
bool token_has_expired(int64_t expires_at_seconds);

/* Returns the revocation line for `name` in `config_text`, or nullptr. */
const char *token_find_revocation(const GString *config_text, const char *name);

/* Returns the hex SHA-256 of `secret`, which is what the settings file stores. */
char *token_compute_digest(const char *secret);
