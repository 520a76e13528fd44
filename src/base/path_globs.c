#include "base/path_globs.h"

#include <fnmatch.h>
#include <string.h>

constexpr unsigned MAX_PATTERNS = 100;
constexpr size_t MAX_PATTERN_BYTES = 512;

typedef struct {
    char **segments; /* of an absolute pattern */
    bool is_negated;
} Glob;

struct PathGlobs {
    const char *root;
    unsigned count;
    Glob items[MAX_PATTERNS];
};

PathGlobs *path_globs_new(const char *root)
{
    PathGlobs *globs = g_new0(PathGlobs, 1);
    globs->root = root;
    return globs;
}

void path_globs_free(PathGlobs *globs)
{
    for (unsigned i = 0; i < globs->count; i++)
        g_strfreev(globs->items[i].segments);
    g_free(globs);
}

/* Returns the first `,` or `}` in `text` that is outside nested braces, or nullptr. */
static const char *find_alternative_end(const char *text)
{
    for (unsigned depth = 0; *text; text++) {
        if (depth == 0 && (*text == ',' || *text == '}'))
            return text;
        if (*text == '{')
            depth++;
        else if (*text == '}')
            depth--;
    }
    return nullptr;
}

/* Returns the `}` that closes the `{` at `open`, or nullptr. */
static const char *find_closing_brace(const char *open)
{
    const char *end = find_alternative_end(open + 1);
    while (end && *end == ',')
        end = find_alternative_end(end + 1);
    return end;
}

static bool add_expansions(PathGlobs *globs, const char *pattern, bool is_negated, GError **error)
{
    const char *open = strchr(pattern, '{');
    const char *close = open ? find_closing_brace(open) : nullptr;
    if (close) {
        for (const char *start = open + 1, *end; start <= close; start = end + 1) {
            end = find_alternative_end(start);
            g_autofree char *expansion = g_strdup_printf(
                "%.*s%.*s%s", (int)(open - pattern), pattern, (int)(end - start), start, close + 1);
            if (!add_expansions(globs, expansion, is_negated, error))
                return false;
        }
        return true;
    }
    if (globs->count == MAX_PATTERNS)
        return fail(error, ERROR_LIMIT, "there are more than %u patterns; use wildcards",
                    MAX_PATTERNS);
    g_autofree char *base =
        g_build_filename(globs->root, g_str_has_prefix(pattern, "./") ? "" : "**", nullptr);
    g_autofree char *absolute = g_canonicalize_filename(pattern, base);
    globs->items[globs->count++] =
        (Glob){.segments = g_strsplit(absolute, "/", -1), .is_negated = is_negated};
    return true;
}

bool path_globs_add(PathGlobs *globs, const char *pattern, GError **error)
{
    if (strlen(pattern) > MAX_PATTERN_BYTES)
        return fail(error, ERROR_LIMIT, "a pattern is longer than %zu bytes; use wildcards",
                    MAX_PATTERN_BYTES);
    bool is_negated = *pattern == '!';
    if (is_negated)
        pattern++;
    return !*pattern || add_expansions(globs, pattern, is_negated, error);
}

/* Whether `patterns` matches a prefix of `names`. Only the latest `**` needs backtracking. */
static bool match_segments(char *const *patterns, char *const *names)
{
    char *const *retry_patterns = nullptr, *const *retry_names = nullptr;
    while (*patterns) {
        if (g_str_equal(*patterns, "**")) {
            retry_patterns = ++patterns;
            retry_names = names;
            continue;
        }
        if (!*names)
            return false;
        if (g_str_equal(*patterns, *names) || fnmatch(*patterns, *names, 0) == 0) {
            patterns++;
            names++;
        } else if (retry_patterns) {
            patterns = retry_patterns;
            names = ++retry_names;
        } else {
            return false;
        }
    }
    return true;
}

bool path_globs_match(const PathGlobs *globs, const char *path)
{
    g_autofree char *absolute = g_build_filename(globs->root, path, nullptr);
    g_auto(GStrv) names = g_strsplit(absolute, "/", -1);
    for (unsigned i = globs->count; i > 0; i--) {
        if (match_segments(globs->items[i - 1].segments, names))
            return !globs->items[i - 1].is_negated;
    }
    return false;
}
