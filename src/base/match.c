#include "base/match.h"

#include <string.h>

/*
 * Returns whether the case-insensitive Damerau-Levenshtein distance of `a` and `b` is <= `edits`.
 */
static bool is_within_edit_distance(const char *a, const char *b, int edits)
{
    while (*a && g_ascii_tolower(*a) == g_ascii_tolower(*b)) {
        a++;
        b++;
    }
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= (size_t)edits;
    if (edits-- == 0)
        return false;
    return is_within_edit_distance(a + 1, b, edits) || is_within_edit_distance(a, b + 1, edits) ||
           is_within_edit_distance(a + 1, b + 1, edits) ||
           (a[0] == b[1] && a[1] == b[0] && is_within_edit_distance(a + 2, b + 2, edits));
}

const char *match_find_closest(const char *word, const char *const *candidates)
{
    int max_edits = strlen(word) > 4 ? 2 : 1;
    for (int edits = 0; edits <= max_edits; edits++) {
        for (const char *const *candidate = candidates; *candidate; candidate++) {
            if (is_within_edit_distance(word, *candidate, edits))
                return *candidate;
        }
    }
    return nullptr;
}

bool match_glob(const char *pattern, const char *text)
{
    /* GLib aborts on some strings that are not UTF-8, and reads past the end of others. */
    g_autofree char *valid_pattern = g_utf8_make_valid(pattern, -1);
    g_autofree char *valid_text = g_utf8_make_valid(text, -1);
    return g_pattern_match_simple(valid_pattern, valid_text);
}

bool match_any_glob(const char *const *patterns, const char *text)
{
    for (; *patterns; patterns++) {
        if (match_glob(*patterns, text))
            return true;
    }
    return false;
}
