/*
 * Stateless Mcp-Session-Id values for legacy clients. An id encodes all that `initialize`
 * negotiated, so any node can serve any session, a session survives a restart, and an abandoned
 * session uses no memory.
 */
#pragma once

#include "mcp/session.h"
#include "server/tokens.h"

/* `session` must have handled `initialize`. */
char *session_id_new(const McpSession *session, const Token *token);

/* Restores `session` from `id`. Fails if `id` is malformed, revoked, or from another token. */
bool session_id_parse(const char *id, McpSession *session, const Token *token);

void session_id_revoke(const char *id, Token *token);
