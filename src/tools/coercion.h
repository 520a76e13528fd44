/*
 * Converts the argument forms that clients and models send to the form that a tool's schema
 * declares. A conversion is made only if it has one possible meaning and loses nothing.
 */
#pragma once

#include "base/json.h"
#include "io/fiber.h"

/* Replaces `params.arguments` with the object that it encodes, if it is a string of JSON. */
void fiber_fn coercion_decode_arguments(json_t *params);

/*
 * Whether the member `key` of an object with `schema` carries no information: null or an empty
 * string in place of an omitted argument, or a member that some client adds to every call.
 */
bool coercion_is_placeholder(const char *key, const json_t *value, const json_t *schema);

/*
 * Returns a new reference to `value` converted for `schema`, or to `value` itself if no conversion
 * applies. `key` names the value, or the array that contains it. Children are not converted.
 */
json_t *fiber_fn coercion_convert_value(const char *key, json_t *value, const json_t *schema);
