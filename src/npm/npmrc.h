/*
 * The user's npm configuration. In order of precedence: npm_config_* variables, the user's .npmrc,
 * the global npmrc, and npm's builtin npmrc. No project's .npmrc applies.
 */
#pragma once

#include <glib.h>

/* Returns a table from keys to string values. Runs no program. */
GHashTable *npmrc_load();

/*
 * Whether `npm` on the PATH is missing, or is a wrapper such as a version manager's shim. In that
 * case npmrc_load() may not find the global npmrc.
 */
bool npmrc_is_npm_wrapped(void);

/* Adds the settings in the file at `path` that `config` lacks. */
void npmrc_add_defaults(GHashTable *config, const char *path);

/* Whether the setting `key` affects requests to a registry. */
bool npmrc_is_registry_setting(const char *key);

/* Adds the settings in the .npmrc contents `text` to `config`, expanding `${NAME}`. */
void npmrc_parse(GHashTable *config, const char *text);

/* Returns the configured proxy URL, or nullptr. */
const char *npmrc_get_proxy(GHashTable *config);

/* Returns the value of the Authorization header that npm would send to `url`, or nullptr. */
char *npmrc_get_authorization(GHashTable *config, const char *url);

/* Whether an Authorization header or a client certificate is configured for `url`. */
bool npmrc_has_credentials(GHashTable *config, const char *url);

/* Returns the CA certificates of `cafile` or `ca` as PEM, or nullptr. */
char *npmrc_load_ca(GHashTable *config);

/* Returns the client certificate for `url` and its private key as one PEM text, or nullptr. */
char *npmrc_load_client_certificate(GHashTable *config, const char *url);
