/* The bearer tokens in "tokens" of the settings file, which is reloaded whenever it changes. */
#pragma once

#include "base/lru_table.h"
#include "manager/manager.h"
#include "server/admission.h"

/* A Token and its principal stay valid until tokens_free(), even after revocation. */
typedef struct {
    const Principal *principal;
    AdmissionUsage request_usage; /* this token's MCP requests */
    AdmissionUsage service_usage; /* any client's requests to this token's services */
    Semaphore resource_reads;     /* limits concurrent `resources/read` requests */
    LruTable *ended_session_ids;
    int64_t expires_at_seconds; /* Unix time, or INT64_MAX */
} Token;

typedef struct Tokens Tokens;

Tokens *tokens_load(Manager *manager, GError **error);
void tokens_free(Tokens *tokens);

/* Reloads the settings file if it has changed. Cancels the requests of removed or expired tokens.
 */
void tokens_refresh(Tokens *tokens);

/* Returns whether the last reload failed, so that tokens of an earlier file are in effect. */
bool tokens_are_stale(const Tokens *tokens);

/* Each refreshes `tokens`, and returns an active token or nullptr. The key may be nullptr. */
Token *tokens_find_by_secret(Tokens *tokens, const char *secret);
Token *tokens_find_by_name(Tokens *tokens, const char *name);
Token *tokens_find_by_owner(Tokens *tokens, const char *principal_id);

/* The same by the members "token" and "tokenId", because nodes may differ in a name's holder. */
Token *tokens_find_by_reference(Tokens *tokens, const json_t *reference);

/* Returns the active tokens. Free the list with g_list_free(). */
GList *tokens_list(Tokens *tokens);

/* Returns the Bearer token or Basic password in an Authorization header `value`, or nullptr. */
char *token_parse_authorization(const char *value);
