/* Glob matching and spelling suggestions. */
#pragma once

#include <glib.h>

/* Returns the candidate with the smallest edit distance to `word`, or nullptr if none is close. */
const char *match_find_closest(const char *word, const char *const *candidates);

/* Matches all of `text` against a pattern with `*` and `?`. Neither needs to be valid UTF-8. */
bool match_glob(const char *pattern, const char *text);
bool match_any_glob(const char *const *patterns, const char *text);
