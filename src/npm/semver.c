#include "npm/semver.h"

#include <stdint.h>
#include <string.h>

typedef struct {
    uint64_t parts[3];
    int part_count;         /* the number of parts before the end or a wildcard */
    const char *prerelease; /* ends at a space, `+` or NUL; or nullptr */
} SemverVersion;

/* Advances `*text` past the version. */
static bool parse_version(const char **text, SemverVersion *version)
{
    *version = (SemverVersion){};
    const char *cursor = *text + strspn(*text, " v=");
    for (bool has_wildcard = false; *cursor && *cursor != ' ' && *cursor != '-' && *cursor != '+';
         cursor += *cursor == '.') {
        if (strchr("xX*", *cursor)) {
            has_wildcard = true;
            cursor++;
        } else if (g_ascii_isdigit(*cursor) && !has_wildcard && version->part_count < 3) {
            version->parts[version->part_count++] = g_ascii_strtoull(cursor, (char **)&cursor, 10);
        } else {
            return false;
        }
    }
    version->prerelease = *cursor == '-' ? cursor + 1 : nullptr;
    *text = cursor + strcspn(cursor, " ");
    return true;
}

/* Compares the first `count` parts. */
static int compare_parts(const SemverVersion *a, const SemverVersion *b, int count)
{
    for (int i = 0; i < count; i++) {
        if (a->parts[i] != b->parts[i])
            return a->parts[i] < b->parts[i] ? -1 : 1;
    }
    return 0;
}

/*
 * Compares identifiers in order. Numeric ones sort by value and before alphanumeric ones. A prefix
 * sorts before a longer list, and a release (nullptr) after every prerelease.
 */
static int compare_prereleases(const char *a, const char *b)
{
    if (!a || !b)
        return !a - !b;
    for (;;) {
        size_t a_length = strcspn(a, ". +"), b_length = strcspn(b, ". +");
        bool a_is_alphanumeric = strspn(a, G_CSET_DIGITS) < a_length;
        bool b_is_alphanumeric = strspn(b, G_CSET_DIGITS) < b_length;
        if (a_is_alphanumeric != b_is_alphanumeric)
            return a_is_alphanumeric - b_is_alphanumeric;
        int by_length = (a_length > b_length) - (a_length < b_length);
        int by_text = strncmp(a, b, MIN(a_length, b_length));
        if (by_length || by_text)
            return a_is_alphanumeric ? by_text ?: by_length : by_length ?: by_text;
        a += a_length;
        b += b_length;
        if (*a != '.' || *b != '.')
            return (*a == '.') - (*b == '.');
        a++;
        b++;
    }
}

/* Compares only the parts that `b` specifies. */
static int compare_versions(const SemverVersion *a, const SemverVersion *b)
{
    int order = compare_parts(a, b, b->part_count);
    if (order != 0 || b->part_count < 3)
        return order;
    return compare_prereleases(a->prerelease, b->prerelease);
}

static bool satisfies_comparator(const SemverVersion *version, const char *relation,
                                 const SemverVersion *bound)
{
    int order = compare_versions(version, bound);
    int pinned_count = *relation == '~' ? 2 : 1; /* leading parts that `~` or `^` pins */
    while (*relation == '^' && pinned_count < bound->part_count &&
           bound->parts[pinned_count - 1] == 0)
        pinned_count++;
    switch (*relation) {
    case '>':
        return order > 0 || (order == 0 && relation[1] == '=');
    case '<':
        return order < 0 || (order == 0 && relation[1] == '=');
    case '~':
    case '^':
        return order >= 0 &&
               compare_parts(version, bound, MIN(pinned_count, bound->part_count)) == 0;
    default:
        return order == 0;
    }
}

/* A prerelease `version` matches only if some bound is a prerelease of the same version. */
static bool satisfies_comparator_set(const SemverVersion *version, const char *comparators)
{
    bool is_eligible = !version->prerelease;
    for (const char *cursor = comparators; *(cursor += strspn(cursor, " "));) {
        const char *relation = *cursor == '-' ? "<=" : cursor;
        cursor += strspn(cursor, "<>=~^-");
        SemverVersion bound;
        if (!parse_version(&cursor, &bound))
            return false;
        if (g_str_has_prefix(cursor, " - "))
            relation = ">=";
        if (!satisfies_comparator(version, relation, &bound))
            return false;
        is_eligible = is_eligible || (bound.prerelease && compare_parts(version, &bound, 3) == 0);
    }
    return is_eligible;
}

bool semver_satisfies(const char *version, const char *range)
{
    SemverVersion parsed;
    if (!parse_version(&version, &parsed))
        return false;
    g_auto(GStrv) alternatives = g_strsplit(range, "||", -1);
    for (char **alternative = alternatives; *alternative; alternative++) {
        if (satisfies_comparator_set(&parsed, *alternative))
            return true;
    }
    return !*range && !parsed.prerelease;
}

static bool is_deprecated(JsonSpan entry)
{
    JsonSpan reason = json_span_get_member(entry, "deprecated");
    return reason.length > strlen("\"\"") && *reason.text == '"';
}

/* Like npm: prefers `latest` if it matches, then the highest match that is not deprecated. */
JsonSpan semver_pick_version(JsonSpan packument, const char *range)
{
    JsonSpan tags = json_span_get_member(packument, "dist-tags"), best = {.text = ""};
    g_autofree char *tagged = json_span_dup_string(json_span_get_member(tags, range));
    g_autofree char *latest = json_span_dup_string(json_span_get_member(tags, "latest"));
    g_autofree char *best_number = nullptr; /* `highest` points into it */
    SemverVersion highest = {}, parsed;
    enum { NONE, DEPRECATED, CURRENT, LATEST } best_rank = NONE, rank;

    JsonScanner versions = json_span_scan_object(json_span_get_member(packument, "versions"));
    for (JsonSpan key; json_scan_key(&versions, &key);) {
        JsonSpan entry = json_scan_value(&versions);
        g_autofree char *number = json_span_dup_string(key);
        if (g_strcmp0(number, tagged ?: range) == 0)
            return entry;
        if (!number || !parse_version(&(const char *){number}, &parsed))
            continue;
        bool is_latest = g_strcmp0(number, latest) == 0;
        if (is_latest && (g_str_equal(range, "*") || semver_satisfies(number, range)) &&
            !is_deprecated(entry))
            rank = LATEST;
        else if (semver_satisfies(number, range))
            rank = is_deprecated(entry) ? DEPRECATED : CURRENT;
        else
            continue;
        if (rank > best_rank || (rank == best_rank && compare_versions(&parsed, &highest) > 0)) {
            g_free(best_number);
            best_number = g_steal_pointer(&number);
            highest = parsed;
            best_rank = rank;
            best = entry;
        }
    }
    return best;
}
