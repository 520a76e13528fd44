/*
 * A packument can be tens of megabytes, and parsing it would take longer than the install, so it is
 * copied as text, member by member. npm requests the full form in order to get `libc`, but reads
 * only about a quarter of it. An install receives only that quarter.
 */
#include "npm/packument.h"

#include "npm/registry.h"

#include <string.h>

#define ANY_KEY "*"

/* A member that an install reads. An array of filters ends with an empty one. */
typedef struct MemberFilter {
    const char *key;
    const struct MemberFilter *members; /* nullptr to copy the whole value */
    bool is_tarball_url;
} MemberFilter;

static const MemberFilter dist_members[] = {
    {.key = "tarball", .is_tarball_url = true}, {.key = "integrity"}, {.key = "shasum"}, {}};

static const MemberFilter scripts_members[] = {
    {.key = "preinstall"}, {.key = "install"}, {.key = "postinstall"}, {}};

/* The members of the abbreviated form, and the others that npm writes to a lockfile. */
static const MemberFilter version_members[] = {
    {.key = "name"},
    {.key = "version"},
    {.key = "dist", .members = dist_members},
    {.key = "dependencies"},
    {.key = "optionalDependencies"},
    {.key = "peerDependencies"},
    {.key = "peerDependenciesMeta"},
    {.key = "acceptDependencies"},
    {.key = "bundleDependencies"},
    {.key = "bundledDependencies"},
    {.key = "scripts", .members = scripts_members},
    {.key = "hasInstallScript"},
    {.key = "gypfile"},
    {.key = "_hasShrinkwrap"},
    {.key = "_integrity"},
    {.key = "bin"},
    {.key = "directories"},
    {.key = "engines"},
    {.key = "os"},
    {.key = "cpu"},
    {.key = "libc"},
    {.key = "deprecated"},
    {.key = "funding"},
    {.key = "license"},
    {.key = "workspaces"},
    {},
};

static const MemberFilter versions_members[] = {{.key = ANY_KEY, .members = version_members}, {}};

static const MemberFilter document_members[] = {
    {.key = "versions", .members = versions_members}, {.key = ANY_KEY}, {}};

typedef struct {
    JsonScanner scanner;
    GString *out;
    const PackumentOptions *options;
    JsonSpan version; /* the key of the entry that is being copied */
} PackumentCopy;

char *packument_get_tarball_url(JsonSpan version)
{
    return json_span_dup_string(
        json_span_get_member(json_span_get_member(version, "dist"), "tarball"));
}

char *packument_encode_tarball_url(const char *url)
{
    GString *file = g_string_new(nullptr);
    for (; *url; url++) {
        g_string_append_c(file, "0123456789abcdef"[(unsigned char)*url >> 4]);
        g_string_append_c(file, "0123456789abcdef"[*url & 15]);
    }
    return g_string_free(g_string_append(file, ".tgz"), false);
}

char *packument_format_conventional_suffix(const char *package, const char *version)
{
    const char *slash = strchr(package, '/');
    return g_strdup_printf("/-/%s-%s.tgz", slash ? slash + 1 : package, version);
}

/* Returns the path after the package name at which the proxy serves the tarball at `url`. */
static char *format_tarball_suffix(const PackumentCopy *copy, const char *url)
{
    const PackumentOptions *options = copy->options;
    const char *suffix = tarball_get_standard_suffix(options->root, options->package, url);
    if (suffix && options->reader != READER_DEFAULT)
        return g_uri_escape_string(suffix, "/@+%", false);
    if (options->reader == READER_INSTALLER) {
        g_autofree char *file = packument_encode_tarball_url(url);
        return g_strconcat(EXTERNAL_TARBALL_PREFIX, file, nullptr);
    }
    g_autofree char *version = json_span_dup_string(copy->version);
    g_autofree char *escaped_version = g_uri_escape_string(version ?: "", "+", false);
    return packument_format_conventional_suffix(options->package, escaped_version);
}

static void append_span(GString *out, JsonSpan span)
{
    g_string_append_len(out, span.text, (gssize)span.length);
}

static void copy_tarball_url(PackumentCopy *copy)
{
    g_autofree char *url = json_span_dup_string(json_scan_value(&copy->scanner));
    if (!url) {
        g_string_append(copy->out, "null");
        return;
    }
    PackumentReader reader = copy->options->reader;
    if (reader == READER_BUN) {
        g_string_append(copy->out, "\"\"");
        return;
    }
    g_autofree char *suffix = format_tarball_suffix(copy, url);
    g_string_append_printf(copy->out, "\"%s%s%s\"", reader == READER_YARN_CLASSIC ? "" : PROXY_URL,
                           copy->options->package, suffix);
}

static const MemberFilter *find_member(const MemberFilter *members, JsonSpan key)
{
    while (members->key && *members->key != *ANY_KEY && !json_span_equals(key, members->key))
        members++;
    return members;
}

/* Copies the object that `copy->scanner` has just entered. */
static void copy_object(PackumentCopy *copy, const MemberFilter *members)
{
    const char *separator = "";
    g_string_append_c(copy->out, '{');
    for (JsonSpan key; json_scan_key(&copy->scanner, &key);) {
        const MemberFilter *member = find_member(members, key);
        if (!member->key && copy->options->reader == READER_INSTALLER) {
            json_scan_value(&copy->scanner);
            continue;
        }
        append_span(g_string_append(copy->out, separator), key);
        g_string_append_c(copy->out, ':');
        separator = ",";
        if (members == versions_members)
            copy->version = key;

        if (member->is_tarball_url)
            copy_tarball_url(copy);
        else if (member->members && json_scan_enter_object(&copy->scanner))
            copy_object(copy, member->members);
        else
            append_span(copy->out, json_scan_value(&copy->scanner));
    }
    g_string_append_c(copy->out, '}');
}

GBytes *packument_rewrite(GBytes *document, const PackumentOptions *options)
{
    g_autoptr(GString) out = g_string_new(nullptr);
    PackumentCopy copy = {
        .scanner = json_span_scan_object(json_span_from_bytes(document)),
        .out = out,
        .options = options,
    };
    copy_object(&copy, document_members);
    return copy.scanner.is_malformed ? nullptr : g_string_free_to_bytes(g_steal_pointer(&out));
}
