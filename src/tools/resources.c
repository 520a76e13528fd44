#include "tools/resources.h"

#include "base/units.h"
#include "base/utf8.h"
#include "io/thread_pool.h"
#include "tools/content.h"
#include "tools/image.h"
#include "tools/media.h"

#include <string.h>

/* Even in base64 or with every character escaped, a part is under the clients' limit of 10 MiB. */
constexpr size_t PART_BYTES = 4 * MiB;
#define PART_QUERY "?part="
#define OMITTED_NOTE ", omitted from this result; get it with resources/read"

typedef struct {
    const char *bytes;
    size_t size;
    bool allows_text;
    const char *key; /* output: "text" or "blob" */
    json_t *value;   /* output */
} EncodeJob;

static void run_encode_job(void *data)
{
    EncodeJob *job = data;
    bool is_text = job->allows_text && media_is_text(job->bytes, job->size);
    job->key = is_text ? "text" : "blob";
    job->value = is_text ? json_stringn_nocheck(job->bytes, job->size)
                         : json_new_base64(job->bytes, job->size);
}

static json_t *fiber_fn make_image_block(const char *type, const char *bytes, size_t size)
{
    EncodeJob job = {.bytes = bytes, .size = size};
    thread_pool_run_if_large(size, run_encode_job, &job);
    return json_pack("{s:s, s:o, s:s}", "type", "image", "data", job.value, "mimeType", type);
}

static json_t *fiber_fn make_contents(const char *uri, const char *type, const char *bytes,
                                      size_t size)
{
    EncodeJob job = {.bytes = size ? bytes : "", .size = size, .allows_text = true};
    thread_pool_run_if_large(size, run_encode_job, &job);
    return json_pack("{s:s, s:s, s:o}", "uri", uri, "mimeType", type, job.key, job.value);
}

static size_t count_parts(size_t size)
{
    return MAX((size + PART_BYTES - 1) / PART_BYTES, 1);
}

/* `note` follows the size in the description, and may be empty. */
static void add_link(json_t *result, const ToolCall *call, const char *uri, const char *name,
                     const char *type, size_t size, const char *note)
{
    g_autofree char *size_text = units_format_size(size);
    g_autoptr(GString) description = g_string_new(size_text);
    g_string_append(description, note);
    if (count_parts(size) > 1)
        g_string_append_printf(description, ", in parts: add " PART_QUERY "1 to " PART_QUERY "%zu",
                               count_parts(size));

    if (call->supports_resource_links)
        tool_result_add_block(result, json_pack("{s:s, s:s, s:o, s:s, s:I, s:s}", "type",
                                                "resource_link", "uri", uri, "name",
                                                json_new_from_text(name), "mimeType", type, "size",
                                                (json_int_t)size, "description", description->str));
    else
        tool_result_add_printf(result, "%s is at %s (%s)", name, uri, description->str);
}

/* Embeds the image if it fits `budget` and model APIs accept it. Returns the note for its link. */
static char *fiber_fn embed_image(json_t *result, const char *type, const char *bytes, size_t size,
                                  InlineBudget *budget)
{
    if (budget->image_count == 0 || size > budget->image_bytes)
        return g_strdup(OMITTED_NOTE);
    g_autoptr(GError) cause = nullptr;
    if (!image_check(bytes, size, &cause))
        return g_strconcat(", not shown because model APIs reject such an image: ", cause->message,
                           nullptr);
    budget->image_count--;
    budget->image_bytes -= size;
    tool_result_add_block(result, make_image_block(type, bytes, size));
    return g_strdup("");
}

/* Deducts any other file from `budget`. Returns false if the file does not fit. */
static bool reserve_file(InlineBudget *budget, const char *type, const char *bytes, size_t size)
{
    /* This check avoids scanning a large file. */
    size_t max_bytes = MAX(budget->text_bytes, budget->blob_bytes);
    if (max_bytes == 0 || size > max_bytes)
        return false;
    bool is_text = media_is_text(bytes, size);
    /* Clients pass a blob with an image type to the model as an image. */
    if (!is_text && (size > budget->max_blob_bytes || g_str_has_prefix(type, "image/")))
        return false;
    size_t *remaining = is_text ? &budget->text_bytes : &budget->blob_bytes;
    if (size > *remaining)
        return false;
    *remaining -= size;
    return true;
}

void fiber_fn resource_add(json_t *result, const ToolCall *call, const char *uri, const char *name,
                           InlineBudget *budget)
{
    g_autoptr(GBytes) content =
        result_store_read(&call->manager->results, call->principal, uri, nullptr);
    if (!content)
        return;
    size_t size;
    const char *bytes = g_bytes_get_data(content, &size);
    const char *type = media_detect_type(name, bytes, size);

    if (image_detect_type(bytes, size)) {
        g_autofree char *note = embed_image(result, type, bytes, size, budget);
        add_link(result, call, uri, name, type, size, note);
    } else if (reserve_file(budget, type, bytes, size)) {
        tool_result_add_block(result, json_pack("{s:s, s:o}", "type", "resource", "resource",
                                                make_contents(uri, type, bytes, size)));
    } else {
        add_link(result, call, uri, name, type, size, OMITTED_NOTE);
    }
}

/* `index` counts from 0. The offset is never inside a UTF-8 sequence. */
static size_t get_part_offset(const char *bytes, size_t size, size_t index)
{
    return index * PART_BYTES >= size ? size : utf8_get_complete_length(bytes, index * PART_BYTES);
}

json_t *fiber_fn resource_read(const ResultStore *results, const Principal *principal,
                               const char *uri, GError **error)
{
    const char *query = g_strrstr(uri, PART_QUERY);
    g_autofree char *file_uri = query ? g_strndup(uri, (size_t)(query - uri)) : g_strdup(uri);
    g_autoptr(GBytes) content = result_store_read(results, principal, file_uri, error);
    if (!content)
        return nullptr;
    size_t size;
    const char *bytes = g_bytes_get_data(content, &size);
    size_t part_count = count_parts(size);
    guint64 part = 1;
    if (query &&
        !g_ascii_string_to_unsigned(query + strlen(PART_QUERY), 10, 1, part_count, &part, nullptr))
        return fail_null(error, ERROR_NOT_FOUND, "invalid `part`: the file has parts 1 to %zu",
                         part_count);

    size_t start = get_part_offset(bytes, size, part - 1);
    size_t end = get_part_offset(bytes, size, part);
    json_t *contents = make_contents(uri, media_detect_type(file_uri, bytes, size),
                                     size ? bytes + start : "", end - start);
    if (part_count > 1) {
        json_t *next = part < part_count
                           ? json_sprintf("%s" PART_QUERY "%zu", file_uri, (size_t)part + 1)
                           : nullptr;
        json_object_set_new(contents, "_meta",
                            json_pack("{s:I, s:I, s:o*}", "part", (json_int_t)part, "parts",
                                      (json_int_t)part_count, "next", next));
    }
    return json_pack("[o]", contents);
}
