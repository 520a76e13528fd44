#include "codemode/result_builder.h"

#include "base/units.h"
#include "base/utf8.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_ARGUMENT_BYTES = 256 * KiB; /* total over all calls */
constexpr size_t MAX_PATH_BYTES = 512 * KiB;     /* total over all calls */
constexpr size_t MAX_ERROR_BYTES = 16 * KiB;
constexpr size_t MAX_LOG_BYTES = 64 * KiB;
constexpr size_t MAX_CONTENT_WARNINGS = 10;
constexpr size_t MAX_EXCERPT_BYTES = 500;
constexpr size_t LOG_ENTRY_BYTES = sizeof "{\"level\":\"error\",\"message\":\"\"},";

void result_builder_init(ResultBuilder *builder, json_t *data)
{
    g_autofree char *text = json_print(data);
    *builder = (ResultBuilder){
        .data = data ? json_incref(data) : json_object(),
        .data_bytes = strlen(text),
        .calls = json_array(),
        .logs = json_array(),
        .content_warnings = json_object(),
    };
}

void result_builder_clear(ResultBuilder *builder)
{
    json_decref(builder->data);
    json_decref(builder->calls);
    json_decref(builder->logs);
    json_decref(builder->content_warnings);
}

void fiber_fn result_builder_set_data(ResultBuilder *builder, json_t *text)
{
    size_t length = json_string_length(text);
    json_t *data = length > RESULT_MAX_PAYLOAD_BYTES
                       ? json_object()
                       : thread_pool_parse_json(json_string_value(text), length, nullptr);
    if (!data)
        return;
    json_decref(builder->data);
    builder->data = data;
    builder->data_bytes = length;
}

void result_builder_add_call(ResultBuilder *builder, const char *path, json_t *arguments,
                             size_t argument_bytes)
{
    builder->path_bytes += strlen(path);
    if (builder->path_bytes > MAX_PATH_BYTES) {
        builder->omitted_call_count++;
        return;
    }

    json_t *call;
    if (builder->argument_bytes + argument_bytes <= MAX_ARGUMENT_BYTES) {
        builder->argument_bytes += argument_bytes;
        call = json_pack("{s:s, s:O}", "path", path, "args", arguments);
    } else {
        call = json_pack("{s:s, s:{}, s:b}", "path", path, "args", "argsOmitted", true);
    }
    json_array_append_new(builder->calls, call);
}

static json_t *make_log_entry(const char *level, json_t *message)
{
    return json_pack("{s:s, s:o}", "level", level, "message", message);
}

void result_builder_add_log(ResultBuilder *builder, const char *level, const char *text,
                            size_t length)
{
    if (builder->log_bytes >= MAX_LOG_BYTES) {
        builder->omitted_log_count++;
        return;
    }

    size_t remaining_bytes = MAX_LOG_BYTES - builder->log_bytes;
    size_t truncated_length = utf8_get_truncated_length(text, length, remaining_bytes);
    g_autoptr(GString) message = g_string_new_len(text, (gssize)truncated_length);
    if (truncated_length < length)
        g_string_append_printf(message, "… (%zu bytes in total)", length);
    json_array_append_new(builder->logs,
                          make_log_entry(level, json_new_from_bytes(message->str, message->len)));
    builder->log_bytes += LOG_ENTRY_BYTES + length;
}

static char *describe_block(const json_t *block)
{
    const char *text = json_string_value(json_object_get(block, "text"));
    if (!text)
        return g_strdup_printf("a block of type \"%.40s\"", json_get_string(block, "type") ?: "");
    size_t length = utf8_get_truncated_length(text, strlen(text), MAX_EXCERPT_BYTES);
    return g_strdup_printf("the text \"%.*s%s\"", (int)length, text, text[length] ? "…" : "");
}

void result_builder_add_omitted_content(ResultBuilder *builder, const char *path, json_t *blocks)
{
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        g_autofree char *description = describe_block(json_array_get(blocks, i));
        g_autofree char *warning = g_strdup_printf(
            "%s resolved to its structuredContent, and also returned %s. callRaw(tool, input) "
            "resolves to the whole result",
            path, description);
        if (json_object_size(builder->content_warnings) < MAX_CONTENT_WARNINGS)
            json_object_set_new_nocheck(builder->content_warnings, warning,
                                        json_new_from_text(warning));
        else if (!json_object_get(builder->content_warnings, warning))
            builder->omitted_warning_count++;
    }
}

static json_t *list_content_warnings(const ResultBuilder *builder)
{
    json_t *warnings = json_array();
    const char *key;
    json_t *warning;
    json_object_foreach (builder->content_warnings, key, warning)
        json_array_append(warnings, warning);
    if (builder->omitted_warning_count)
        json_array_append_new(warnings,
                              json_sprintf("%zu more blocks were returned beside structuredContent",
                                           builder->omitted_warning_count));
    return warnings;
}

json_t *result_builder_build(const ResultBuilder *builder, const char *key, json_t *detail,
                             size_t detail_bytes)
{
    json_t *logs = json_copy(builder->logs);
    if (builder->omitted_log_count)
        json_array_append_new(logs,
                              make_log_entry("warn", json_sprintf("%zu more messages were omitted",
                                                                  builder->omitted_log_count)));

    bool data_fits = builder->data_bytes + detail_bytes <= RESULT_MAX_PAYLOAD_BYTES;
    json_t *result =
        json_pack("{s:b, s:o*, s:o, s:o, s:o}", "success", !g_str_equal(key, "error"), key, detail,
                  "data", data_fits ? json_incref(builder->data) : json_object(), "calls",
                  json_copy(builder->calls), "logs", logs);
    script_result_add_warnings(result, list_content_warnings(builder));
    if (!data_fits)
        script_result_add_warnings(
            result,
            json_pack("[o]", json_sprintf("data was omitted to keep the result under %zu MiB",
                                          RESULT_MAX_PAYLOAD_BYTES / MiB)));
    if (builder->omitted_call_count)
        script_result_add_warnings(
            result, json_pack("[o]", json_sprintf("%zu more calls were made than are listed",
                                                  builder->omitted_call_count)));
    return result;
}

void script_result_add_warnings(json_t *result, json_t *warnings)
{
    json_array_extend(warnings, json_object_get(result, "warnings"));
    if (json_array_size(warnings) > 0)
        json_object_set(result, "warnings", warnings);
    json_decref(warnings);
}

static json_t *truncate_text(const char *text, size_t length)
{
    return json_new_from_bytes(text, utf8_get_truncated_length(text, length, MAX_ERROR_BYTES));
}

static json_t *truncate_member(json_t *object, const char *key)
{
    json_t *string = json_object_get(object, key);
    return truncate_text(json_string_value(string), json_string_length(string));
}

static json_t *fiber_fn parse_return_value(const char *text, size_t length, GError **error)
{
    if (length > RESULT_MAX_PAYLOAD_BYTES)
        return fail_null(error, ERROR_LIMIT,
                         "it exceeds the limit of %zu MiB. Return only what is needed",
                         RESULT_MAX_PAYLOAD_BYTES / MiB);
    return thread_pool_parse_json(text, length, error);
}

json_t *fiber_fn result_builder_finish(ResultBuilder *builder, const IsolateOutcome *outcome)
{
    size_t length;
    const char *text = g_bytes_get_data(outcome->text, &length);
    result_builder_set_data(builder, json_object_get(outcome->head, "data"));

    if (outcome->failed) {
        json_t *thrown = json_pack(
            "{s:o, s:o, s:o}", "name", truncate_member(outcome->head, "name"), "message",
            truncate_member(outcome->head, "message"), "stack", truncate_text(text ?: "", length));
        return result_builder_build(builder, "error", thrown, 0);
    }

    g_autoptr(GError) cause = nullptr;
    json_t *value = length ? parse_return_value(text, length, &cause) : nullptr;
    if (!cause)
        return result_builder_build(builder, "value", value, length);
    g_prefix_error(&cause, "the script completed, but its value cannot be returned: ");
    return result_builder_build(builder, "error",
                                json_pack("{s:s, s:o}", "name", "LimitError", "message",
                                          json_new_from_text(cause->message)),
                                0);
}

json_t *script_result_new_compile_error(json_t *data, json_t *diagnostics)
{
    json_t *first = json_array_get(diagnostics, 0);
    json_t *message = json_sprintf(
        "the script failed its type check, and none of it ran. Line %" JSON_INTEGER_FORMAT
        ", column %" JSON_INTEGER_FORMAT ": %s",
        json_integer_value(json_object_get(first, "line")),
        json_integer_value(json_object_get(first, "column")),
        json_string_value(json_object_get(first, "message")));

    ResultBuilder builder;
    result_builder_init(&builder, data);
    json_t *result = result_builder_build(&builder, "error",
                                          json_pack("{s:s, s:o, s:O}", "name", "ScriptCompileError",
                                                    "message", message, "diagnostics", diagnostics),
                                          0);
    result_builder_clear(&builder);
    return result;
}
