/* Text handling: truncation, JSON, units, version ranges, paths, globs and variable expansion. */
#include "base/env.h"
#include "base/json.h"
#include "base/match.h"
#include "base/truncated_buffer.h"
#include "base/units.h"
#include "fs/safe_path.h"
#include "npm/semver.h"

#include <string.h>

constexpr int ROUNDS = 500;
constexpr unsigned SEED = 1;

static GString *format_truncated_text(const GString *input, size_t max_bytes, GRand *random)
{
    g_auto(TruncatedBuffer) buffer;
    truncated_buffer_init(&buffer, max_bytes);
    for (size_t offset = 0, chunk_length; offset < input->len; offset += chunk_length) {
        chunk_length = (size_t)g_rand_int_range(random, 1, (int)(input->len - offset) + 1);
        truncated_buffer_append(&buffer, input->str + offset, chunk_length);
    }
    GString *printed = g_string_new(nullptr);
    truncated_buffer_format(&buffer, nullptr, printed);
    return printed;
}

static void test_truncation_preserves_character_boundaries(void)
{
    static const char *const characters[] = {"a", "é", "€", "😀"};
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(GString) input = g_string_new("head");
        for (int count = g_rand_int_range(random, 0, 200); count > 0; count--)
            g_string_append(input,
                            characters[g_rand_int_range(random, 0, G_N_ELEMENTS(characters))]);
        g_string_append(input, "tail");

        size_t max_bytes = (size_t)g_rand_int_range(random, 16, 300);
        g_autoptr(GString) printed = format_truncated_text(input, max_bytes, random);
        g_autofree char *size = g_strdup_printf(" of %zu bytes", input->len);
        g_assert_true(g_str_has_prefix(printed->str, "head") &&
                      g_str_has_suffix(printed->str, "tail"));
        g_assert_null(strstr(printed->str, "\ufffd"));
        g_assert_cmpuint(printed->len, <, max_bytes + 50);
        g_assert_true(input->len <= max_bytes ? g_string_equal(printed, input)
                                              : strstr(printed->str, size) != nullptr);
    }
}

/* ASCII input needs no replacement or boundary adjustment, so the output is exactly predictable. */
static void test_truncation_reports_head_tail_and_byte_counts(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(GString) input = g_string_new(nullptr);
        size_t max_bytes = (size_t)g_rand_int_range(random, 0, 100), half = max_bytes / 2;
        for (int extra = g_rand_int_range(random, 1, 400); input->len < max_bytes + extra;)
            g_string_append_c(input, (char)g_rand_int_range(random, ' ', '~'));

        g_autoptr(GString) printed = format_truncated_text(input, max_bytes, random);
        g_autofree char *expected =
            g_strdup_printf("%.*s\n[... %zu of %zu bytes omitted ...]\n%s", (int)half, input->str,
                            input->len - 2 * half, input->len, input->str + input->len - half);
        g_assert_cmpstr(printed->str, ==, expected);
    }
}

static void test_truncation_yields_utf8_for_any_chunking(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < ROUNDS; round++) {
        g_autoptr(GString) input = g_string_new(nullptr);
        for (int count = g_rand_int_range(random, 0, 400); count > 0; count--)
            g_string_append_c(input, (char)g_rand_int_range(random, 1, 256));

        size_t max_bytes = (size_t)g_rand_int_range(random, 0, 300);
        g_autoptr(GString) first = format_truncated_text(input, max_bytes, random);
        g_autoptr(GString) second = format_truncated_text(input, max_bytes, random);
        g_assert_true(g_utf8_validate_len(first->str, first->len, nullptr));
        g_assert_cmpstr(first->str, ==, second->str);
        g_assert_cmpuint(first->len, <, strlen("\ufffd") * max_bytes + 50);
    }
}

static void test_arbitrary_bytes_round_trip_as_json(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < ROUNDS; round++) {
        char bytes[32];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)g_rand_int(random);
        g_autoptr(json_t) value = json_new_from_bytes(bytes, sizeof bytes);
        g_autofree char *text = json_print(value);
        g_autoptr(json_t) parsed = json_parse(text, strlen(text), nullptr);
        g_assert_true(json_equal(value, parsed));
    }
}

static void test_json_lone_surrogates_and_large_integers(void)
{
    static const char text[] =
        "\xef\xbb\xbf[\"\\ud83d|\\ud83d\\ude00|\\ude00|\\\\ud83d\", 100000000000000000000]";
    g_autoptr(json_t) value = json_parse(text, strlen(text), nullptr);
    g_assert_cmpstr(json_string_value(json_array_get(value, 0)), ==, "\ufffd|😀|\ufffd|\\ud83d");
    g_assert_cmpfloat(json_number_value(json_array_get(value, 1)), ==, 1e20);
}

static void test_size_and_duration_parsing(void)
{
    int64_t value;
    g_assert_true(units_parse_size("1.5g", &value) && value == 1536 * (int64_t)MiB);
    g_assert_true(units_parse_size("64MiB", &value) && value == 64 * (int64_t)MiB);
    g_assert_true(units_parse_duration("2m", 1, &value) && value == 120000);
    g_assert_true(units_parse_duration("3", 1000, &value) && value == 3000);
    for (const char *const *invalid =
             (const char *[]){"", "-1", "1e9", "nan", "1x", "1.2.3", nullptr};
         *invalid; invalid++)
        g_assert_false(units_parse_size(*invalid, &value) ||
                       units_parse_duration(*invalid, 1, &value));
}

static void test_version_ranges(void)
{
    static const struct {
        const char *range, *matching, *non_matching;
    } cases[] = {
        {.range = "^1.2.3", .matching = "1.9.0", .non_matching = "2.0.0"},
        {.range = "^1.2.3", .matching = "1.2.3", .non_matching = "1.2.2"},
        {.range = "^0.2.3", .matching = "0.2.9", .non_matching = "0.3.0"},
        {.range = "^0.0.3", .matching = "0.0.3", .non_matching = "0.0.4"},
        {.range = "~1.2", .matching = "1.2.9", .non_matching = "1.3.0"},
        {.range = "~1", .matching = "1.9.0", .non_matching = "2.0.0"},
        {.range = "4", .matching = "4.17.21", .non_matching = "5.0.0"},
        {.range = "1.x", .matching = "1.0.0", .non_matching = "0.9.9"},
        {.range = ">= 1.2 <2", .matching = "1.2.0", .non_matching = "2.0.0"},
        {.range = ">1.2", .matching = "1.3.0", .non_matching = "1.2.9"},
        {.range = "1.2 - 2.3", .matching = "2.3.9", .non_matching = "2.4.0"},
        {.range = "1 || 3", .matching = "3.0.0", .non_matching = "2.0.0"},
        {.range = "*", .matching = "0.0.1", .non_matching = "1.0.0-beta.1"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_assert_true(semver_satisfies(cases[i].matching, cases[i].range));
        g_assert_false(semver_satisfies(cases[i].non_matching, cases[i].range));
    }
    g_assert_false(semver_satisfies("1.0.0", "next"));
}

static void test_version_selection_matches_npm(void)
{
    g_autofree char *text = g_strdelimit(
        g_strdup("{'versions': {'1.0.0': {'is': 'a'}, '1.1.0': {'is': 'b', 'deprecated': ''},"
                 " '1.2.0': {'is': 'c', 'deprecated': 'why'}, '2.1.0': {'is': 'e'},"
                 " '2.0.0': {'is': 'd'}, '3.0.0-rc.10': {'is': 'g'}, '3.0.0-rc.9': {'is': 'f'}},"
                 " 'dist-tags': {'latest': '2.0.0', 'next': '3.0.0-rc.9'}}"),
        "'", '"');
    static const char *const cases[][2] = {
        {"1.0.0", "a"}, {"^1", "b"},   {"~1.2", "c"},        {"latest", "d"}, {"*", "d"},
        {"^2", "d"},    {"^2.1", "e"}, {"^3.0.0-rc.1", "g"}, {"next", "f"},   {"4", nullptr},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        JsonSpan entry = semver_pick_version(json_span_from_text(text, strlen(text)), cases[i][0]);
        g_autofree char *selected = json_span_dup_string(json_span_get_member(entry, "is"));
        g_assert_cmpstr(selected, ==, cases[i][1]);
    }
}

static void test_safe_relative_paths(void)
{
    for (const char *const *path = (const char *[]){"a", "a/b", "...", "..a/b..", ".a", nullptr};
         *path; path++)
        g_assert_true(path_is_safe_relative(*path));
    for (const char *const *path =
             (const char *[]){"", "/a", "a/", "a//b", ".", "..", "a/../b", "a/./b", nullptr};
         *path; path++)
        g_assert_false(path_is_safe_relative(*path));
}

static void test_safe_relative_path_is_canonical(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    for (int round = 0; round < 20 * ROUNDS; round++) {
        g_autoptr(GString) path = g_string_new(nullptr);
        for (int count = g_rand_int_range(random, 0, 9); count > 0; count--)
            g_string_append_c(path, "a../\\\xff"[g_rand_int_range(random, 0, 6)]);
        g_autofree char *joined = g_strconcat("/top/", path->str, nullptr);
        g_autofree char *resolved = g_canonicalize_filename(joined, nullptr);
        g_assert_true(path_is_safe_relative(path->str) == g_str_equal(joined, resolved));
    }
}

static void test_glob_accepts_invalid_utf8(void)
{
    g_assert_true(match_glob("*.txt", "caf\xe9.txt"));
    g_assert_true(match_glob("caf?", "café"));
    g_assert_false(match_glob("*.txt", "caf\xe9"));
}

static void test_variable_expansion(void)
{
    static const struct {
        const char *text, *expected;
    } cases[] = {
        {.text = "${SET}|${SET?}|${EMPTY}|${UNSET}|${}|${SET", .expected = "a|a||||${SET"},
        {.text = "\xff${SET}|${UNSET:-b}", .expected = "\377a|"},
    };
    g_setenv("SET", "a", true);
    g_setenv("EMPTY", "", true);
    g_unsetenv("UNSET");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *actual = env_expand(cases[i].text);
        g_assert_cmpstr(actual, ==, cases[i].expected);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/text/version-selection-matches-npm", test_version_selection_matches_npm);
    g_test_add_func("/text/truncation-preserves-character-boundaries",
                    test_truncation_preserves_character_boundaries);
    g_test_add_func("/text/truncation-reports-head-tail-and-byte-counts",
                    test_truncation_reports_head_tail_and_byte_counts);
    g_test_add_func("/text/truncation-yields-utf8-for-any-chunking",
                    test_truncation_yields_utf8_for_any_chunking);
    g_test_add_func("/text/arbitrary-bytes-round-trip-as-json",
                    test_arbitrary_bytes_round_trip_as_json);
    g_test_add_func("/text/json-lone-surrogates-and-large-integers",
                    test_json_lone_surrogates_and_large_integers);
    g_test_add_func("/text/size-and-duration-parsing", test_size_and_duration_parsing);
    g_test_add_func("/text/version-ranges", test_version_ranges);
    g_test_add_func("/text/safe-relative-paths", test_safe_relative_paths);
    g_test_add_func("/text/safe-relative-path-is-canonical", test_safe_relative_path_is_canonical);
    g_test_add_func("/text/glob-accepts-invalid-utf8", test_glob_accepts_invalid_utf8);
    g_test_add_func("/text/variable-expansion", test_variable_expansion);
    return g_test_run();
}
