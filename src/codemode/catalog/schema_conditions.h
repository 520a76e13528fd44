/* Finds the properties that a schema declares only under a condition, such as if/then. */
#pragma once

#include "codemode/catalog/schema_ref.h"

typedef struct {
    json_t *schemas; /* property name -> one of its schemas; nullptr if there is no condition */
    bool is_open;    /* a condition allows properties that it does not list */
} ConditionalProperties;

ConditionalProperties schema_find_conditional_properties(SchemaRefs *refs, json_t *schema);

void conditional_properties_clear(ConditionalProperties *properties);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ConditionalProperties, conditional_properties_clear)

/* Returns whether a keyword of `schema` explicitly allows properties beyond "properties". */
bool schema_allows_unlisted_properties(json_t *schema);

/* Returns whether `schema` may declare the members of an object or of an array's items. */
bool schema_is_structured(json_t *schema);
