/* Compares json_parse() with jansson's parser, and checks that json_print() round-trips. */
#include "../lib/target.h"

#include "base/utf8.h"

/*
 * Returns whether jansson rejected a lone surrogate or a large integer, which json_parse() accepts.
 */
static bool is_javascript_extension(const json_error_t *error)
{
    return g_str_has_prefix(error->text, "invalid Unicode '") ||
           g_str_has_prefix(error->text, "too big ");
}

/* Like json_equal(), but 1.0 equals 1, because json_print() does not distinguish them. */
static bool is_equivalent(json_t *a, json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return json_number_value(a) == json_number_value(b);
    if (!b || json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;

    bool is_equal = json_is_array(a) || json_is_object(a) || json_equal(a, b);
    for (size_t i = 0; i < json_array_size(a); i++)
        is_equal = is_equal && is_equivalent(json_array_get(a, i), json_array_get(b, i));
    const char *key;
    json_t *member;
    json_object_foreach (a, key, member)
        is_equal = is_equal && is_equivalent(member, json_object_get(b, key));
    return is_equal;
}

static void check_input(Input input)
{
    g_autoptr(GError) error = nullptr;
    g_autoptr(json_t) actual = json_parse(input.bytes, input.length, &error);
    g_assert_true(actual ? !error : g_utf8_validate(error->message, -1, nullptr));

    const char *text = utf8_skip_bom(input.bytes, &input.length);
    json_error_t jansson_error;
    g_autoptr(json_t) expected =
        json_loadb(text, input.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &jansson_error);
    if (memchr(text, '\0', input.length))
        g_assert_null(actual); /* jansson ignores a NUL after a number or a keyword */
    else if (expected)
        g_assert_true(json_equal(actual, expected));
    else
        g_assert_true(!actual || is_javascript_extension(&jansson_error));
    if (!actual)
        return;

    g_autofree char *printed = json_print(actual);
    g_autoptr(json_t) reparsed = json_parse(printed, strlen(printed), nullptr);
    g_assert_true(is_equivalent(actual, reparsed));
    g_assert_cmpuint(json_count_values(printed, strlen(printed)), <=,
                     json_count_values(text, input.length));
}

static const Input seeds[] = {
    INPUT("\xef\xbb\xbf {\"a\": [1, -0, 2.5e-3, 1E+2, true, false, null], \"a\\n\": {}, \"a\": "
          "[]}\r\n"),
    INPUT("[\"longer than one block of bytes, \\\"\\\\\\/\\b\\f\\n\\r\\t\\u0000 \xc3\xa9\", \"\"]"),
    INPUT("{\"\\ud83d\\ude00\": {\"\\u00e9\": \"\\ud800 \\udc00 \\ud800\\u0041\"}}"),
    INPUT("[9223372036854775807, -9223372036854775808, 9223372036854775808, 1e308]"),
    INPUT("{\"a\\u0000\": 1}"),
    {},
};

const Target target_json = {
    .name = "json",
    .sources = "base/json base/json_read",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "{ } [ ] , : \" \\ \\u \\ud83d \\ude00 true false null - . e 0 1e999",
};
