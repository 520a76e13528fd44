/* Converts untrusted text to TypeScript identifiers, string literals and comments. */
#pragma once

#include <glib.h>

/* Returns whether `name` is an ASCII identifier, which is valid in dot notation. */
bool syntax_is_identifier(const char *name);

/* Returns whether `name` is a member of Object.prototype. */
bool syntax_is_inherited(const char *name);

/* Returns whether `name` is a keyword or an existing global. */
bool syntax_is_reserved(const char *name);

/* These convert "fs.read_file" to "fsReadFile" and "FsReadFile". Any text yields an identifier. */
char *syntax_to_camel_case(const char *text);
char *syntax_to_pascal_case(const char *text);

/* Returns an empty set for syntax_reserve_name(). */
GHashTable *syntax_names_new(void);

/*
 * Adds `preferred_name` to `used_names`, with a numeric suffix if it is already present. Returns
 * the added name, which `used_names` owns.
 */
const char *syntax_reserve_name(GHashTable *used_names, const char *preferred_name);

void syntax_append_string(GString *out, const char *text, size_t size);

/* Appends `key` as a property name, quoted if necessary. */
void syntax_append_key(GString *out, const char *key, size_t size);

void syntax_append_indent(GString *out, unsigned indent);

/* Appends `text` as a JSDoc comment on its own lines. Does nothing if `text` is blank. */
void syntax_append_comment(GString *out, const char *text, unsigned indent);
