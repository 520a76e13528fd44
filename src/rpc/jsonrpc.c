#include "rpc/jsonrpc.h"

constexpr size_t MAX_ID_BYTES = 1024;

json_t *jsonrpc_make_request(const json_t *id, const char *method, json_t *params)
{
    return json_pack("{s:s, s:O*, s:s, s:o*}", "jsonrpc", "2.0", "id", id, "method", method,
                     "params", params);
}

json_t *jsonrpc_make_notification(const char *method, json_t *params)
{
    return jsonrpc_make_request(nullptr, method, params);
}

json_t *jsonrpc_make_result(const json_t *id, json_t *result)
{
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result);
}

json_t *jsonrpc_make_error(const json_t *id, int code, const char *message, json_t *data)
{
    return json_pack("{s:s, s:O*, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id", id, "error", "code",
                     code, "message", json_new_from_text(message), "data", data);
}

json_int_t jsonrpc_get_error_code(const json_t *response)
{
    return json_integer_value(json_object_get(json_object_get(response, "error"), "code"));
}

bool jsonrpc_is_valid_id(const json_t *id)
{
    return json_is_integer(id) || (json_is_string(id) && json_string_length(id) <= MAX_ID_BYTES);
}
