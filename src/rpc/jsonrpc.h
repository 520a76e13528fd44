/* JSON-RPC 2.0 messages. Each builder borrows `id`, and takes ownership of other JSON values. */
#pragma once

#include "base/json.h"

typedef enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,

    /* Defined by MCP. */
    RPC_LEGACY_RESOURCE_NOT_FOUND = -32002,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_VERSION = -32022,
} RpcErrorCode;

/* A null `params` is omitted. */
json_t *jsonrpc_make_request(const json_t *id, const char *method, json_t *params);
json_t *jsonrpc_make_notification(const char *method, json_t *params);

json_t *jsonrpc_make_result(const json_t *id, json_t *result);

/* A null `id` or `data` is omitted. Invalid UTF-8 in `message` becomes U+FFFD. */
json_t *jsonrpc_make_error(const json_t *id, int code, const char *message, json_t *data);

/* Returns 0 unless `response` is an error response. */
json_int_t jsonrpc_get_error_code(const json_t *response);

/* Whether `id` is an integer, or a string of at most 1 KiB. */
bool jsonrpc_is_valid_id(const json_t *id);
