/*
 * The MCP tools. Each is an adapter from JSON arguments to a lower layer, and from its result to
 * content blocks. Titles, descriptions, input schemas and annotations are in tools.json.
 */
#pragma once

#include "codemode/approval_prompter.h"
#include "manager/manager.h"

typedef struct {
    Manager *manager;
    const Principal *principal;
    json_t *arguments;  /* validated against the tool's schema; no member is null */
    Progress *progress; /* or nullptr */
    Scope *scope;
    ApprovalPrompter *prompter; /* or nullptr */
    const char *url_pattern;    /* for port_format_url() */
    bool supports_resource_links;

    /* If set, a ROUTE_MERGE_LISTS tool returns {"items": array} for the caller to merge. */
    bool is_partial;
} ToolCall;

/* Returns the tool's result. tools_call() converts an error to a result with `isError`. */
typedef json_t *fiber_fn ToolHandler(const ToolCall *call, GError **error);

/* Which node of a cluster runs a call. A call that lacks the routing value runs locally. */
typedef enum {
    ROUTE_LOCAL,
    ROUTE_BY_SANDBOX,       /* the node with the sandbox whose id or name is in `argument` */
    ROUTE_BY_HANDLE,        /* the node that the handle in `argument` names */
    ROUTE_BY_REQUEST_STATE, /* the node that the request's `requestState` names */
    ROUTE_IF_NAME_UNUSED,   /* this node, if no sandbox on any has the name in `argument` */
    ROUTE_MERGE_LISTS,      /* every node; the arrays that the handler returns are joined */
} ToolRoutingKind;

typedef struct {
    ToolRoutingKind kind;
    const char *argument;
} ToolRouting;

/* Follows the cause when a call names a sandbox that does not exist. */
#define MISSING_SANDBOX_HINT \
    ". sandbox_list lists your sandboxes, and sandbox_initialize starts one"

/* Returns the `tools` array of `tools/list`. */
json_t *tools_describe(const Manager *manager);

/* Returns ROUTE_LOCAL if `name` is nullptr or unknown. */
ToolRouting tools_get_routing(const char *name);

/* Fails with ERROR_NOT_FOUND if `name` is unknown. Any other failure is a result with `isError`. */
json_t *fiber_fn tools_call(const char *name, const ToolCall *call, GError **error);
