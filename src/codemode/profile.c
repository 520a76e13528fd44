#include "codemode/profile.h"

#include "io/thread_pool.h"

#include <string.h>

constexpr unsigned MAX_PARALLEL_CALLS = 64;
constexpr unsigned MAX_CALLS = 10'000;
constexpr int MAX_ERROR_BYTES = 8192;

static IsolateProfile make_profile(const char *key, GBytes *tools)
{
    return (IsolateProfile){.name = "codemode",
                            .key = key,
                            .setup = tools,
                            .max_parallel_requests = MAX_PARALLEL_CALLS,
                            .max_requests = MAX_CALLS};
}

void profile_prewarm(WorkerPool *isolates, const Principal *principal)
{
    g_autoptr(GBytes) no_tools = g_bytes_new_static("[]", 2);
    const IsolateProfile profile = make_profile("no tools", no_tools);
    isolate_prewarm(isolates, principal, &profile);
}

static void add_tool(void *data, void *tools)
{
    const CatalogTool *tool = data;
    json_array_append_new(tools, json_pack("{s:s, s:s*, s:b, s:O}", "path", tool->path, "function",
                                           tool->function, "pauses", tool->needs_approval, "schema",
                                           catalog_tool_get_input_schema(tool)));
}

GBytes *profile_serialize_tools(const Catalog *catalog)
{
    g_autoptr(json_t) tools = json_array();
    g_ptr_array_foreach(catalog->builtin_tools, add_tool, tools);
    g_ptr_array_foreach(catalog->tools, add_tool, tools);
    char *text = json_print(tools);
    return g_bytes_new_take(text, strlen(text));
}

IsolateProfile profile_from_catalog(const Catalog *catalog)
{
    return make_profile(catalog->key, catalog->profile);
}

void fiber_fn profile_reply_value(IsolateRequest *request, json_t *value)
{
    GString *text = g_string_new(nullptr);
    thread_pool_append_json(text, value);
    request->reply_body = g_string_free_to_bytes(text);
}

/* Returns the "text" member of `block`, or nullptr if it is not a text block. */
static json_t *get_block_text(json_t *block)
{
    json_t *text = json_object_get(block, "text");
    bool is_text_block = g_strcmp0(json_get_string(block, "type"), "text") == 0;
    return is_text_block && json_is_string(text) ? text : nullptr;
}

/* Returns whether `value` is `structured`, one of its members, or item `index` of either. */
static bool is_part_of(const json_t *value, json_t *structured, size_t index)
{
    if (json_equal(value, structured) || json_equal(value, json_array_get(structured, index)))
        return true;
    const char *key;
    json_t *member;
    json_object_foreach (structured, key, member) {
        if (json_equal(value, member) || json_equal(value, json_array_get(member, index)))
            return true;
    }
    return false;
}

/* Returns whether block `index` of `content` only repeats `structured`, as MCP recommends. */
static bool fiber_fn is_redundant_block(json_t *content, size_t index, json_t *structured)
{
    json_t *block = json_array_get(content, index);
    json_t *text = get_block_text(block);
    if (is_part_of(text ?: block, structured, index))
        return true;
    if (!text)
        return false;
    json_t *value =
        thread_pool_parse_exact_json(json_string_value(text), json_string_length(text), nullptr);
    bool is_redundant = json_string_length(text) == 0 || is_part_of(value, structured, index);
    thread_pool_decref_json(value);
    return is_redundant;
}

/* Appends to `blocks` those of `content` that say more than `structured`, whose JSON is `printed`.
 */
static void fiber_fn collect_additional_blocks(json_t *blocks, json_t *content, json_t *structured,
                                               GBytes *printed)
{
    for (size_t i = 0; i < json_array_size(content); i++, fiber_maybe_yield()) {
        /* Comparing bytes avoids parsing the text in the usual case. */
        json_t *text = get_block_text(json_array_get(content, i));
        g_autoptr(GBytes) bytes =
            g_bytes_new_static(json_string_value(text), json_string_length(text));
        if (!g_bytes_equal(bytes, printed) && !is_redundant_block(content, i, structured))
            json_array_append(blocks, json_array_get(content, i));
    }
}

static void append_error_line(GString *message, const char *text)
{
    if (text && message->len < MAX_ERROR_BYTES)
        g_string_append_printf(message, "%s%.*s", message->len ? "\n" : "", MAX_ERROR_BYTES, text);
}

/* Returns the text of `content`, then `structured` unless a block repeats it. */
static json_t *fiber_fn format_error_message(json_t *content, json_t *structured)
{
    g_autoptr(GString) message = g_string_new(nullptr);
    for (size_t i = 0; i < json_array_size(content); i++)
        append_error_line(message, json_string_value(get_block_text(json_array_get(content, i))));

    if (structured && !json_is_null(structured)) {
        g_autoptr(GString) printed = g_string_new(nullptr);
        thread_pool_append_json(printed, structured);
        if (!strstr(message->str, printed->str))
            append_error_line(message, printed->str);
    }
    return json_new_from_text(message->len ? message->str
                                           : "the tool failed without an error message");
}

bool fiber_fn profile_reply_result(IsolateRequest *request, json_t *result, json_t *omitted_blocks,
                                   GError **error)
{
    json_t *structured = json_object_get(result, "structuredContent");
    json_t *content = json_object_get(result, "content");
    json_t *text =
        json_array_size(content) == 1 ? get_block_text(json_array_get(content, 0)) : nullptr;

    if (json_is_true(json_object_get(result, "isError"))) {
        request->reply_head =
            json_pack("{s:o}", "errorMessage", format_error_message(content, structured));
        profile_reply_value(request, result);
    } else if (structured && !(json_is_null(structured) && json_array_size(content) > 0)) {
        /* Some servers send null for an absent structuredContent. */
        profile_reply_value(request, structured);
        collect_additional_blocks(omitted_blocks, content, structured, request->reply_body);
    } else if (text) {
        /* The isolate detects whether the text is JSON, because it has to parse it anyway. */
        request->reply_head = json_pack("{s:b}", "isText", true);
        request->reply_body =
            g_bytes_new_with_free_func(json_string_value(text), json_string_length(text),
                                       (GDestroyNotify)json_decref, json_incref(text));
    } else if (json_is_array(content)) {
        profile_reply_value(request, content);
    } else {
        return fail(error, ERROR_FAILED, "the tool's result has no content");
    }
    return true;
}
