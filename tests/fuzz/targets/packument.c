/* Compares the textual packument rewrite with the same changes applied to the parsed document. */
#include "../lib/target.h"

#include "base/units.h"
#include "npm/packument.h"

static json_t *rewrite_and_parse_packument(Input input, PackumentReader reader)
{
    g_autoptr(GBytes) original = g_bytes_new(input.bytes, input.length);
    g_autoptr(GBytes) rewritten = packument_rewrite(
        original, &(PackumentOptions){.package = "p", .root = "https://r.test/", .reader = reader});
    return rewritten ? json_parse(g_bytes_get_data(rewritten, nullptr), g_bytes_get_size(rewritten),
                                  nullptr)
                     : nullptr;
}

static void remove_tarball_urls(json_t *document, bool expect_proxy_urls)
{
    const char *number;
    json_t *version;
    json_object_foreach (json_object_get(document, "versions"), number, version) {
        json_t *dist = json_object_get(version, "dist");
        const char *url = json_get_string(dist, "tarball");
        g_assert_true(!expect_proxy_urls || !url || g_str_has_prefix(url, PROXY_URL "p/-/"));
        json_object_del(dist, "tarball");
    }
}

static void check_spans(Input input, json_t *parsed)
{
    JsonSpan document = json_span_from_text(input.bytes, input.length);
    g_assert_true(json_span_is_object(document) || !json_is_object(parsed));
    JsonScanner scanner = json_span_scan_object(document);
    for (JsonSpan key; json_scan_key(&scanner, &key);) {
        JsonSpan span = json_scan_value(&scanner);
        g_autoptr(json_t) value = json_parse(span.text, span.length, nullptr);
        g_autofree char *string = json_span_dup_string(span);
        if (value && span.length < 64 * KiB && *span.text == '"')
            g_assert_cmpstr(string, ==, json_get_cstring(value));
    }
}

static void check_input(Input input)
{
    g_autoptr(json_t) full = rewrite_and_parse_packument(input, READER_DEFAULT);
    g_autoptr(json_t) install_form = rewrite_and_parse_packument(input, READER_INSTALLER);
    g_autoptr(json_t) parsed = json_parse(input.bytes, input.length, nullptr);
    check_spans(input, parsed);
    if (!json_is_object(parsed))
        return;
    g_assert_true(full && install_form);
    if (memmem(input.bytes, input.length, "\\u", 2))
        return; /* the scanner does not decode escapes in keys */

    remove_tarball_urls(parsed, false);
    remove_tarball_urls(full, true);
    remove_tarball_urls(install_form, true);
    g_assert_true(json_equal(parsed, full));

    const char *number;
    json_t *version;
    json_object_foreach (json_object_get(parsed, "versions"), number, version) {
        const json_t *kept = json_object_get(json_object_get(install_form, "versions"), number);
        const json_t *dependencies = json_object_get(version, "dependencies");
        g_assert_nonnull(kept);
        g_assert_null(json_object_get(kept, "readme"));
        g_assert_true(!dependencies ||
                      json_equal(dependencies, json_object_get(kept, "dependencies")));
    }
}

static const Input seeds[] = {
    INPUT("{\"name\": \"p\", \"versions\": {\"1.0.0\": {\"readme\": \"a \\\"}\\\\\", \"dist\": "
          "{\"tarball\": "
          "\"https://r.test/p/-/p 1.tgz\", \"signatures\": [{}]}, \"dependencies\": {\"tarball\": "
          "\"^1\"}},\r\n"
          "\"2\": {\"dist\": {\"tarball\": \"https:\\/\\/b.test\\/x?y\"}, \"scripts\": null}, "
          "\"3\": 4}}"),
    {},
};

const Target target_packument = {
    .name = "packument",
    .sources = "npm/packument base/json_scan",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "versions dist tarball dependencies readme scripts install",
    .is_json = true,
};
