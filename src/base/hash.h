/* Digests and random ids. */
#pragma once

#include <glib.h>

/* Returns `digit_count` cryptographically random lowercase hex digits. The maximum is 256. */
char *hash_generate_random_id(size_t digit_count);

/* Returns the first 32 hex digits of the SHA-256 of a nullptr-terminated list of strings. */
char *hash_digest_strings(const char *first, ...) G_GNUC_NULL_TERMINATED;
