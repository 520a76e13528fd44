/* Parsing and formatting of sizes and durations. */
#pragma once

#include <glib.h>
#include <stdint.h>

constexpr size_t KiB = 1 << 10;
constexpr size_t MiB = 1 << 20;
constexpr size_t GiB = 1 << 30;

/* Parses a size such as "512m", "1.5g" or "64MiB". A number without a unit is in bytes. */
[[nodiscard]] bool units_parse_size(const char *text, int64_t *bytes);

/*
 * Parses "500ms", "1s", "2m", "1h" or "30d". A number without a unit is multiplied by
 * `default_unit_ms`.
 */
[[nodiscard]] bool units_parse_duration(const char *text, int64_t default_unit_ms, int64_t *ms);

/* Formats `bytes` with a binary unit, such as "512 MiB". */
char *units_format_size(uint64_t bytes);
