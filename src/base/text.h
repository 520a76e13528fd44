/* Small string helpers. */
#pragma once

#include <glib.h>

/* Appends `item` to `list`, preceded by `separator` unless `list` is empty. */
void text_append_item(GString *list, const char *separator, const char *item);

#define ALNUM G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

/* Returns whether `text`, which may be nullptr, is non-empty and uses only `alphabet`. */
bool text_has_only_chars(const char *text, const char *alphabet);

/* Returns `text` as an absolute path, with a leading `~` expanded to the home directory. */
char *text_parse_path(const char *text);

/* Splits a comma-separated list, trims whitespace from the items, and drops empty ones. */
char **text_split_list(const char *text);
