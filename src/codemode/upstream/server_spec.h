/* One entry of "mcpServers": how to start or connect to an upstream server. */
#pragma once

#include "base/settings.h"
#include "http/headers.h"

#include <stdint.h>

typedef struct {
    char *name;
    bool disabled;
    int64_t timeout_ms; /* per tool call */

    char **argv; /* nullptr if `url` is set */
    char **env;  /* the complete environment */
    char *cwd;

    char *url;
    HttpHeaders headers;

    char **included_tools; /* glob patterns; nullptr includes every tool */
    char **excluded_tools; /* glob patterns, or nullptr */

    char *error;              /* an unresolved reference, which prevents the start; or nullptr */
    GString *warning;         /* names the keys that have no effect; may be empty */
    GString *external_values; /* the variables and files that were read; may contain secrets */
} UpstreamSpec;

/* Accepts the keys and variables of other MCP clients. Fails only if `entry` is malformed. */
UpstreamSpec *upstream_spec_parse(const Settings *settings, const char *name, json_t *entry,
                                  GError **error);

/* Returns whether the entry's tool filters admit the tool `name`. */
bool upstream_spec_allows_tool(const UpstreamSpec *spec, const char *name);

void upstream_spec_free(UpstreamSpec *spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UpstreamSpec, upstream_spec_free)
