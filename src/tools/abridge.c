#include "tools/abridge.h"

#include "base/utf8.h"

/* Reserved in a shortened value for its brackets or quotes, and its marker. */
constexpr size_t MARKER_BYTES = 64;

/* The most that escaping turns one byte into. */
constexpr size_t MAX_ESCAPE_BYTES = sizeof "\\u0000" - 1;

/* Returns the length of the longest prefix of `text` that takes at most `*budget` bytes when
 * escaped, and deducts those. */
static size_t take_prefix(const char *text, size_t length, size_t *budget)
{
    size_t taken = 0;
    for (; taken < length; taken++) {
        unsigned char byte = (unsigned char)text[taken];
        bool is_short_escape = byte == '"' || byte == '\\' || byte == '\n';
        size_t cost = is_short_escape ? 2 : byte < ' ' ? MAX_ESCAPE_BYTES : 1;
        if (cost > *budget)
            break;
        *budget -= cost;
    }
    return taken;
}

static size_t measure_string(const char *text, size_t length, size_t max_bytes)
{
    size_t budget = max_bytes;
    return take_prefix(text, length, &budget) < length ? max_bytes + 1 : max_bytes - budget + 2;
}

size_t abridge_measure_json(json_t *value, size_t max_bytes)
{
    if (json_is_string(value))
        return measure_string(json_string_value(value), json_string_length(value), max_bytes);
    if (!json_is_array(value) && !json_is_object(value)) {
        g_autoptr(GString) text = g_string_new(nullptr);
        json_append(text, value);
        return text->len;
    }

    size_t bytes = 2;
    for (size_t i = 0; i < json_array_size(value) && bytes <= max_bytes; i++)
        bytes += abridge_measure_json(json_array_get(value, i), max_bytes - bytes) + 1;
    for (void *member = json_object_iter(value); member && bytes <= max_bytes;
         member = json_object_iter_next(value, member)) {
        size_t budget = max_bytes - bytes;
        bytes +=
            measure_string(json_object_iter_key(member), json_object_iter_key_len(member), budget);
        bytes += abridge_measure_json(json_object_iter_value(member), budget) + 2;
    }
    return bytes;
}

static json_t *abridge_string(json_t *string, size_t max_bytes)
{
    const char *text = json_string_value(string);
    size_t length =
        take_prefix(text, json_string_length(string), &(size_t){max_bytes - MARKER_BYTES});
    g_autoptr(GString) prefix =
        g_string_new_len(text, (gssize)utf8_get_complete_length(text, length));
    g_string_append_printf(prefix, "… (%zu bytes in total)", json_string_length(string));
    return json_new_from_bytes(prefix->str, prefix->len);
}

/* A member of an object, or an item of an array. */
typedef struct {
    const char *key; /* nullptr for an item */
    json_t *value;
    size_t key_bytes; /* includes the separators */
    size_t value_bytes;
} Part;

/* Returns the parts of `container`, but no more than could fit in `budget`. */
static GArray *list_parts(json_t *container, size_t budget)
{
    GArray *parts = g_array_new(false, false, sizeof(Part));
    size_t count = json_array_size(container) + json_object_size(container), min_bytes = 0;
    void *member = json_object_iter(container);
    for (size_t i = 0; i < count && min_bytes <= budget; i++) {
        Part part = {.value = json_array_get(container, i), .key_bytes = 1};
        if (member) {
            part.key = json_object_iter_key(member);
            part.value = json_object_iter_value(member);
            part.key_bytes = measure_string(part.key, json_object_iter_key_len(member), budget) + 2;
            member = json_object_iter_next(container, member);
        }
        part.value_bytes = abridge_measure_json(part.value, budget);
        min_bytes += part.key_bytes + MIN(part.value_bytes, ABRIDGE_MIN_BYTES);
        g_array_append_val(parts, part);
    }
    return parts;
}

static size_t get_part_bytes(const Part *part, size_t max_value_bytes)
{
    return part->key_bytes + MIN(part->value_bytes, max_value_bytes);
}

/* Returns the largest size for each value that lets `parts` fit in `budget`, or ABRIDGE_MIN_BYTES.
 */
static size_t find_max_value_bytes(const GArray *parts, size_t budget)
{
    size_t low = ABRIDGE_MIN_BYTES, high = budget;
    while (low < high) {
        size_t middle = high - (high - low) / 2, total_bytes = 0;
        for (guint i = 0; i < parts->len; i++)
            total_bytes += get_part_bytes(&g_array_index(parts, Part, i), middle);
        if (total_bytes <= budget)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static json_t *abridge_container(json_t *container, size_t max_bytes)
{
    size_t budget = max_bytes - MARKER_BYTES;
    /* The last item of a list is often a summary or an error, so a long array keeps it. */
    bool keeps_last_item = json_is_array(container) && budget > 4 * ABRIDGE_MIN_BYTES;
    if (keeps_last_item)
        budget -= ABRIDGE_MIN_BYTES + 1;
    g_autoptr(GArray) parts = list_parts(container, budget);
    size_t max_value_bytes = find_max_value_bytes(parts, budget);
    json_t *copy = json_is_array(container) ? json_array() : json_object();

    size_t kept_count = 0;
    for (; kept_count < parts->len; kept_count++) {
        const Part *part = &g_array_index(parts, Part, kept_count);
        if (get_part_bytes(part, max_value_bytes) > budget)
            break;
        budget -= get_part_bytes(part, max_value_bytes);
        json_t *value = abridge_json(part->value, max_value_bytes);
        if (part->key)
            json_object_set_new(copy, part->key, value);
        else
            json_array_append_new(copy, value);
    }

    size_t item_count = json_array_size(container);
    if (kept_count + keeps_last_item < item_count)
        json_array_append_new(copy, json_sprintf("… (%zu items in total)", item_count));
    if (keeps_last_item && kept_count < item_count)
        json_array_append_new(
            copy, abridge_json(json_array_get(container, item_count - 1), ABRIDGE_MIN_BYTES));
    if (kept_count < json_object_size(container))
        json_object_set_new(copy, "…",
                            json_sprintf("(%zu members in total)", json_object_size(container)));
    return copy;
}

json_t *abridge_json(json_t *value, size_t max_bytes)
{
    if (abridge_measure_json(value, max_bytes) <= max_bytes)
        return json_incref(value);
    if (json_is_big_integer(value))
        return json_string("… (a long integer)");
    return json_is_string(value) ? abridge_string(value, max_bytes)
                                 : abridge_container(value, max_bytes);
}
