/* Searches and describes the tools of a catalog, for scripts and for callers. */
#pragma once

#include "codemode/catalog/catalog.h"

/* Implements tools.search(). */
json_t *fiber_fn discovery_search_tools(Catalog *catalog, json_t *input, Scope *scope,
                                        GError **error);

/* Implements tools.describe.tool(). */
json_t *discovery_describe_tool(const Catalog *catalog, json_t *input, GError **error);

/*
 * Describes the tools whose function names or paths are in `names`, in that order. Describes all
 * tools if `names` is nullptr.
 */
json_t *fiber_fn discovery_list_actions(const Catalog *catalog, json_t *names);
