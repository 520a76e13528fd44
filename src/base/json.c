#include "base/json.h"

#include "base/utf8.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Vector types, so that 16 bytes are compared in one instruction. */
typedef unsigned char Uint8x16 __attribute__((vector_size(16)));
typedef uint64_t Uint64x2 __attribute__((vector_size(16)));

#define NEEDS_ESCAPE(bytes) (((bytes) < ' ') | ((bytes) == '"') | ((bytes) == '\\'))

/* The key is one NUL character. */
static const char big_integer_key[1] = {};

json_t *json_new_big_integer(const char *digits)
{
    json_t *value = json_object();
    json_object_setn_new_nocheck(value, big_integer_key, sizeof big_integer_key,
                                 json_string_nocheck(digits));
    return value;
}

static const char *get_big_integer_digits(const json_t *value)
{
    if (json_object_size(value) != 1)
        return nullptr;
    return json_string_value(json_object_getn(value, big_integer_key, sizeof big_integer_key));
}

bool json_is_big_integer(const json_t *value)
{
    return get_big_integer_digits(value) != nullptr;
}

size_t json_count_unescaped_bytes(const char *text, size_t length)
{
    size_t count = 0;
    for (Uint8x16 block; length - count >= sizeof block; count += sizeof block) {
        memcpy(&block, text + count, sizeof block);
        Uint64x2 needs_escape = (Uint64x2)NEEDS_ESCAPE(block);
        if (needs_escape[0] | needs_escape[1])
            break;
    }
    while (count < length && !NEEDS_ESCAPE((unsigned char)text[count]))
        count++;
    return count;
}

static void append_string(GString *out, const char *text, size_t length)
{
    static const char escaped[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";

    g_string_append_c(out, '"');
    for (const char *end = text + length; text < end; text++) {
        size_t count = json_count_unescaped_bytes(text, (size_t)(end - text));
        g_string_append_len(out, text, (gssize)count);
        text += count;
        if (text == end)
            break;

        const char *escape = memchr(escaped, *text, sizeof escaped - 1);
        if (escape)
            g_string_append_len(out, (char[]){'\\', letters[escape - escaped]}, 2);
        else
            g_string_append_printf(out, "\\u%04x", (unsigned)*text);
    }
    g_string_append_c(out, '"');
}

/* Uses the fewest digits that round-trip. jansson would print 19.99 as 19.989999999999998. */
static void append_real(GString *out, double value)
{
    static const char *const formats[] = {"%.15g", "%.16g", "%.17g"};
    char digits[G_ASCII_DTOSTR_BUF_SIZE];

    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        g_ascii_formatd(digits, sizeof digits, formats[i], value);
        if (g_ascii_strtod(digits, nullptr) == value)
            break;
    }
    g_string_append(out, digits);
    /* A reader would take these digits for an exact integer. */
    if (fabs(value) >= 0x1p53 && !strchr(digits, 'e'))
        g_string_append(out, ".0");
}

static void append_object(GString *out, json_t *object)
{
    const char *separator = "", *key;
    size_t key_length;
    json_t *member;

    g_string_append_c(out, '{');
    json_object_keylen_foreach (object, key, key_length, member) {
        g_string_append(out, separator);
        append_string(out, key, key_length);
        g_string_append_c(out, ':');
        json_append(out, member);
        separator = ",";
    }
    g_string_append_c(out, '}');
}

static void append_array(GString *out, const json_t *array)
{
    g_string_append_c(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            g_string_append_c(out, ',');
        json_append(out, json_array_get(array, i));
    }
    g_string_append_c(out, ']');
}

void json_append(GString *out, const json_t *value)
{
    if (json_is_big_integer(value))
        g_string_append(out, get_big_integer_digits(value));
    else if (json_is_object(value))
        append_object(out, (json_t *)value);
    else if (json_is_array(value))
        append_array(out, value);
    else if (json_is_string(value))
        append_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        g_string_append_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        append_real(out, json_real_value(value));
    else if (value)
        g_string_append(out, json_is_null(value) ? "null" : json_is_true(value) ? "true" : "false");
}

char *json_print(const json_t *value)
{
    GString *out = g_string_new(nullptr);
    json_append(out, value);
    return g_string_free(out, false);
}

json_t *json_new_from_bytes(const char *bytes, size_t length)
{
    g_autoptr(GString) text = g_string_sized_new(length);
    utf8_append_valid(text, bytes, length);
    return json_stringn_nocheck(text->str, text->len);
}

json_t *json_new_from_text(const char *text)
{
    return json_new_from_bytes(text, strlen(text));
}

json_t *json_new_from_strv(const char *const *strings)
{
    json_t *array = json_array();
    for (; *strings; strings++)
        json_array_append_new(array, json_new_from_text(*strings));
    return array;
}

json_t *json_new_base64(const void *bytes, size_t length)
{
    g_autofree char *text = g_base64_encode(bytes, length);
    return json_string_nocheck(text);
}

const char *json_get_cstring(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : nullptr;
}

const char *json_get_string(const json_t *object, const char *key)
{
    return json_get_cstring(json_object_get(object, key));
}
