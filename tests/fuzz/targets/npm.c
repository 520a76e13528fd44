/* Semver, dependencies and .npmrc. The input is a version, a range, a name, then the file. */
#include "../lib/target.h"

#include "deps/spec.h"
#include "npm/npmrc.h"
#include "npm/semver.h"

static void check_range(const char *version, const char *range)
{
    bool satisfies = semver_satisfies(version, range);
    g_autofree char *either = g_strconcat("<0.0.0 || ", range, nullptr);
    g_assert_true(!satisfies || strchr(version, '-') || semver_satisfies(version, "*"));
    g_assert_true(satisfies == semver_satisfies(version, either) || !*range);

    g_autoptr(json_t) document = json_pack("{s:{s:b}}", "versions", version, 1);
    g_autofree char *text = json_print(document);
    g_assert_true(!document ||
                  (semver_pick_version(json_span_from_text(text, strlen(text)), range).length >
                   0) == (satisfies || g_str_equal(version, range)));
}

/*
 * An accepted dependency names no directory or option, and a URL only if it is on the allow list.
 */
static void check_dependency(const char *name, const char *range)
{
    g_autoptr(json_t) package = json_pack("{s:{s:s}}", "dependencies", name, range);
    g_autoptr(json_t) parsed = package ? deps_parse_package(package, nullptr) : nullptr;
    const Settings settings = {.install_scripts = (char *[]){"*-allowed", nullptr}};
    if (!parsed || !deps_check_sources(&(DepsSpec){.package = parsed}, &settings, nullptr))
        return;
    g_assert_true(!strchr("-./", *name) && !strstr(name, "/../") && !strpbrk(name, " %?#\\:"));
    g_assert_true(deps_are_from_registry(&(DepsSpec){.package = parsed})
                      ? !strstr(range, "://")
                      : g_str_has_suffix(name, "-allowed"));
}

static char *get_authorization(const char *text, const char *url)
{
    g_autoptr(GHashTable) config = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    npmrc_parse(config, text);
    return npmrc_get_authorization(config, url);
}

static void check_npmrc(Input input)
{
    static const char url[] = "https://a.test/b/c";
    g_autoptr(GString) text =
        g_string_append_len(g_string_new("\n"), input.bytes, (gssize)input.length);
    g_autofree char *header = get_authorization(text->str, url);
    g_assert_true(!header ||
                  ((g_str_has_prefix(header, "Bearer ") || g_str_has_prefix(header, "Basic ")) &&
                   !strpbrk(header, "\r\n")));

    /* A token is not sent to a host that only has the configured host as a prefix. */
    g_autofree char *other_host_header =
        get_authorization(text->str, "https://a.test.elsewhere/b/c");
    g_assert_true(!other_host_header || strstr(text->str, ".elsewhere") || strstr(text->str, "${"));

    g_string_replace(text, "\n", "\r\n", 0);
    g_autofree char *crlf_header = get_authorization(g_string_prepend(text, "\ufeff")->str, url);
    g_assert_cmpstr(header, ==, crlf_header);
}

static void check_input(Input input)
{
    g_autofree char *version = input_read_line(&input), *range = input_read_line(&input),
                    *name = input_read_line(&input);
    check_range(version, range);
    check_dependency(name, range);
    check_npmrc(input);
}

static const Input seeds[] = {
    INPUT("1.2.3\n^1.2 || >=2.0.0 <3\n@a/b\n//a.test/b/:_authToken = \"${PATH}\" \n; comment"),
    INPUT("0.0.1-a\n0.x - 1\na\n//a.test/:username=a\n//a.test/:_password=Yg== # comment\n"),
    INPUT("v1\ngit+https://a.test/b\na-allowed\n//a.test:_auth='${A?}b'"),
    INPUT("1.0.0\nnpm:@b/c@~1\na\n"),
    INPUT("1.0.0\nnpm://a.test/b@1\na\n"),
    {},
};

const Target target_npm = {
    .name = "npm",
    .sources = "npm/semver deps/spec npm/npmrc",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "|| >= <= ^ ~ .x -allowed file: npm: .tgz ${ } //a.test/ :_authToken= \r",
};
