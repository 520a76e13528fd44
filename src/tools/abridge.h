/* Shortens a JSON value for display, keeping its structure. */
#pragma once

#include "base/json.h"

/* Returns the size of `value` as JSON, or any larger number if that exceeds `max_bytes`. */
size_t abridge_measure_json(json_t *value, size_t max_bytes);

/*
 * Returns `value`, or a copy that takes at most `max_bytes` as JSON. The largest parts are
 * shortened first, and a marker replaces what is omitted. `max_bytes` is at least
 * ABRIDGE_MIN_BYTES.
 */
json_t *abridge_json(json_t *value, size_t max_bytes);

constexpr size_t ABRIDGE_MIN_BYTES = 256;
