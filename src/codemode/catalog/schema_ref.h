/* Resolves $ref within one JSON Schema document. External documents are never fetched. */
#pragma once

#include "base/json.h"

typedef struct SchemaRefs SchemaRefs;

/* Borrows `root`. */
SchemaRefs *schema_refs_new(json_t *root);
void schema_refs_free(SchemaRefs *refs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SchemaRefs, schema_refs_free)

/*
 * Returns the target of `ref` (a JSON pointer, anchor or $id), or nullptr if it is not in `root`.
 */
json_t *schema_refs_resolve(SchemaRefs *refs, const char *ref);

/*
 * Returns whether `schema` refers to itself with no property or item in between, as in A = A |
 * string. TypeScript rejects such a type.
 */
bool schema_refs_is_circular(SchemaRefs *refs, json_t *schema);
