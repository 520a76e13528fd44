/*
 * An immutable snapshot of the tools that one role may use. A script runs against the same catalog
 * that it was type-checked against.
 */
#pragma once

#include "codemode/catalog/access_policy.h"
#include "io/scope.h"

/* The built-in tools, which the manager implements. */
#define CATALOG_SEARCH_PATH "search"
#define CATALOG_DESCRIBE_PATH "describe.tool"

typedef struct {
    const char *server;
    json_t *tools; /* MCP tool definitions with distinct names */
} ToolListing;

typedef struct {
    char *path;           /* relative to `tools`, such as "fs.read_file" */
    char *function;       /* the global function name; nullptr for a built-in tool */
    char *type_stem;      /* the prefix of the tool's Input and Output type names */
    json_t *definition;   /* from the server's tools/list result */
    size_t listing_index; /* the index of the server's ToolListing */
    bool needs_approval;
} CatalogTool;

typedef struct {
    char *key;                /* unique to this catalog */
    GPtrArray *tools;         /* of CatalogTool, in listing order */
    GPtrArray *builtin_tools; /* of CatalogTool: search and describe.tool */

    /* The setup bodies for the checker and isolate workers. UpstreamRegistry sets them. */
    GBytes *declarations;
    GBytes *profile;

    Semaphore search_lock; /* the first search builds `index`, possibly on a thread */

    /* private */
    GHashTable *by_name; /* by path and by function name; only paths contain a dot */
    struct SearchIndex *index;
} Catalog;

/* Generated names do not depend on `role`, so a script means the same for every caller. */
Catalog *catalog_new(const ToolListing *listings, size_t listing_count, const AccessPolicy *policy,
                     const char *role);

Catalog *catalog_ref(Catalog *catalog);
void catalog_unref(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_unref)

/* Returns the upstream tool whose path or function name is `name`, or nullptr. */
const CatalogTool *catalog_find_tool(const Catalog *catalog, const char *name);

/* Like catalog_find_tool(), but sets an error, which does not reveal tools outside the role. */
const CatalogTool *catalog_require_tool(const Catalog *catalog, const char *name, GError **error);

/* Returns at most `limit` CatalogTools, ordered by relevance to `query`. */
GPtrArray *catalog_search_tools(Catalog *catalog, const char *query, size_t limit);

/* Returns the description of `tool`, else its title, else nullptr. */
const char *catalog_tool_get_description(const CatalogTool *tool);

/* Returns the input schema of `tool`, or a schema for any object if it has none. */
json_t *catalog_tool_get_input_schema(const CatalogTool *tool);
