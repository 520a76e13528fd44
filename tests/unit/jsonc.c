/* Comments and trailing commas in JSON, and edits that preserve them. */
#include "base/jsonc.h"

#include <string.h>

/* Returns `text` as compact JSON, or nullptr if it is invalid. */
static char *normalize_text(const char *text)
{
    g_autofree char *json = jsonc_strip(text);
    g_assert_cmpuint(strlen(json), ==, strlen(text));
    g_autoptr(json_t) value = json_parse(json, strlen(json), nullptr);
    return value ? json_print(value) : nullptr;
}

static void test_strip()
{
    static const char *const cases[][2] = {
        {"// a\n[1, /* \" */ 2, // ]\r\n] // é", "[1,2]"},
        {"{\"a\": \"http://b/*c*/,]\", \"d\\\"//\": [[],],}",
         "{\"a\":\"http://b/*c*/,]\",\"d\\\"//\":[[]]}"},
        {"[\"\\\\\", /**/ 1 /***/]", "[\"\\\\\",1]"},
        {"[,]", nullptr},
        {"[1,,]", nullptr},
        {"[1/**/2]", nullptr},
        {"[1] /* a", nullptr},
        {"[\"a\\", nullptr},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *actual = normalize_text(cases[i][0]);
        g_assert_cmpstr(actual, ==, cases[i][1]);
    }
}

static unsigned count_comments(const char *text)
{
    unsigned count = 0;
    for (; *text; text++)
        count += *text == '#';
    return count;
}

/* Compares random edits of `original` with the same edits of its value. Each comment has a `#`. */
static void check_random_edits(const char *original, GRand *random)
{
    g_autoptr(GString) text = g_string_new(original);
    g_autofree char *normalized = normalize_text(original);
    const char *json = normalized ?: "{}";
    g_autoptr(json_t) model = json_parse(json, strlen(json), nullptr);
    json_object_update_missing_new(model, json_pack("{s:[]}", "list"));
    json_t *array = json_object_get(model, "list");
    g_autoptr(json_t) plain = json_parse(original, strlen(original), nullptr);

    for (int step = 0; step < 8; step++) {
        size_t index = g_rand_int(random) % (json_array_size(array) + 1);
        g_autoptr(json_t) element =
            g_rand_boolean(random) ? json_pack("{s:i}", "n", step) : nullptr;
        jsonc_set_array_element(text, "list", index, element);
        json_array_remove(array, index);
        json_array_insert(array, index, element);

        g_autofree char *expected = json_print(model);
        g_autofree char *actual = normalize_text(text->str);
        g_assert_cmpstr(actual, ==, expected);
        g_assert_cmpuint(count_comments(text->str), ==, count_comments(original));
        g_autoptr(json_t) edited_plain = json_parse(text->str, text->len, nullptr);
        g_assert_true(!plain || edited_plain);
    }
}

static void test_edits()
{
    static const char *const documents[] = {
        "",
        "// #",
        "\ufeff{}",
        "{\"a\":1}",
        "{ // #\n}",
        "{\"a\": {\"list\": [1]} // #\r\n}\r\n",
        "/* # { */ {\"a\": 1, /* # \"list\": [] */} // # }",
        "{\"list\":[{},{\"a\":\"]\"},{}],\"z\":[]}",
        "{\"list\": [], \"l\\u0069st\": [{}]}",
        "{\"list\": [ // #\n  {\"a\": 1 /* # */}, // #\n  { // # ,\n} /* # */ , {}, // #\n],}",
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < 50 * G_N_ELEMENTS(documents); i++)
        check_random_edits(documents[i % G_N_ELEMENTS(documents)], random);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/jsonc/strip", test_strip);
    g_test_add_func("/jsonc/edits", test_edits);
    return g_test_run();
}
