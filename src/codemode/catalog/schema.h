/* Converts JSON Schema, of any draft or in OpenAPI's dialect, to TypeScript types. */
#pragma once

#include "base/json.h"

typedef enum {
    SCHEMA_INPUT,
    SCHEMA_OUTPUT,
} SchemaUsage;

/*
 * Appends a declaration of the type `name`, followed by a `name`_Suffix declaration for each $ref
 * target. Any JSON yields valid declarations: what TypeScript cannot express becomes `unknown`.
 */
void schema_append_declarations(GString *out, const char *name, json_t *schema, SchemaUsage usage);

/* Returns whether {} is known to satisfy `schema`, so that a call may omit its input. */
bool schema_accepts_empty_object(json_t *schema);
