#include "tools/content.h"

#include <string.h>

json_t *tool_result_new(void)
{
    return json_pack("{s:[]}", "content");
}

void tool_result_add_block(json_t *result, json_t *block)
{
    json_array_append_new(json_object_get(result, "content"), block);
}

void tool_result_add_text(json_t *result, const char *text, size_t length)
{
    tool_result_add_block(
        result, json_pack("{s:s, s:o}", "type", "text", "text", json_new_from_bytes(text, length)));
}

void tool_result_add_printf(json_t *result, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    tool_result_add_text(result, text, strlen(text));
}

void tool_result_add_error(json_t *result, const char *message)
{
    tool_result_add_printf(result, "Error during execution: %s", message);
    json_object_set_new(result, "isError", json_true());
}

json_t *tool_result_from_text(const GString *text)
{
    json_t *result = tool_result_new();
    tool_result_add_text(result, text->str, text->len);
    return result;
}

json_t *tool_result_from_error(const char *message)
{
    json_t *result = tool_result_new();
    tool_result_add_error(result, message);
    return result;
}

json_t *tool_result_from_json(json_t *value)
{
    if (!value)
        return nullptr;
    g_autoptr(GString) text = g_string_new(nullptr);
    json_append(text, value);
    json_decref(value);
    return tool_result_from_text(text);
}
