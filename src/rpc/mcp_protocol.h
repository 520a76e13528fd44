/*
 * MCP definitions that the server and the upstream client share. Revision 2026-07-28, which has no
 * sessions, is called "modern". The earlier revisions, which start with `initialize`, are "legacy".
 */
#pragma once

#include "base/version.h"
#include "rpc/jsonrpc.h"

#define MCP_MODERN_VERSION "2026-07-28"
#define MCP_NEWEST_LEGACY_VERSION "2025-11-25"
#define MCP_RESOURCE_LINK_VERSION "2025-06-18" /* the first revision with `resource_link` */
#define MCP_BATCHING_VERSION "2025-03-26"      /* the only revision with batches */
#define MCP_META_PREFIX "io.modelcontextprotocol/"

constexpr size_t MCP_MAX_MESSAGE_BYTES = 128 << 20;
#define MCP_MESSAGE_TOO_LARGE \
    "the message is over the limit of 128 MiB; put large files in FILES_DIR"

/* Newest first, null-terminated. */
static const char *const mcp_legacy_versions[] = {MCP_NEWEST_LEGACY_VERSION,
                                                  MCP_RESOURCE_LINK_VERSION, MCP_BATCHING_VERSION,
                                                  "2024-11-05", nullptr};

/* Returns the entry of `mcp_legacy_versions` that equals `text`, or nullptr. */
static inline const char *mcp_find_legacy_version(const char *text)
{
    const char *const *version = mcp_legacy_versions;
    while (*version && g_strcmp0(text, *version) != 0)
        version++;
    return *version;
}

/* Returns the value of `serverInfo` and `clientInfo`. */
static inline json_t *mcp_make_implementation_info(void)
{
    return json_pack("{s:s, s:s}", "name", "sandpit", "version", SANDPIT_VERSION);
}

/* Delimiters of a base64-encoded header value, for strings that are not valid in an HTTP header. */
#define MCP_ENCODED_PREFIX "=?base64?"
#define MCP_ENCODED_SUFFIX "?="

static inline bool mcp_header_is_encoded(const char *text)
{
    return g_str_has_prefix(text, MCP_ENCODED_PREFIX) && g_str_has_suffix(text, MCP_ENCODED_SUFFIX);
}

static inline char *mcp_header_encode(const json_t *string)
{
    g_autofree char *encoded =
        g_base64_encode((const guchar *)json_string_value(string), json_string_length(string));
    return g_strconcat(MCP_ENCODED_PREFIX, encoded, MCP_ENCODED_SUFFIX, nullptr);
}
