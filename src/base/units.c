#include "base/units.h"

#include <string.h>

/* Parses the decimal number at the start of `text`, and points `*unit` at the remainder. */
static bool parse_quantity(const char *text, double *number, const char **unit)
{
    *unit = text + strspn(text, "0123456789.");
    char *end;
    *number = g_ascii_strtod(text, &end);
    return end != text && end == *unit;
}

static bool scale_quantity(double number, double unit, int64_t *result)
{
    if (number * unit > 1e15)
        return false;
    *result = (int64_t)(number * unit);
    return true;
}

bool units_parse_size(const char *text, int64_t *bytes)
{
    static const char prefixes[] = "kmgt";
    double number;
    const char *unit;
    if (!parse_quantity(text, &number, &unit))
        return false;

    const char *prefix = *unit ? strchr(prefixes, g_ascii_tolower(*unit)) : nullptr;
    if (prefix)
        unit += g_ascii_tolower(unit[1]) == 'i' ? 2 : 1;
    if (*unit && g_ascii_strcasecmp(unit, "b") != 0)
        return false;
    return scale_quantity(number, prefix ? (double)(KiB << (10 * (prefix - prefixes))) : 1, bytes);
}

bool units_parse_duration(const char *text, int64_t default_unit_ms, int64_t *ms)
{
    const struct {
        const char *name;
        int64_t ms;
    } units[] = {
        {.name = "", .ms = default_unit_ms}, {.name = "ms", .ms = 1},
        {.name = "s", .ms = 1000},           {.name = "m", .ms = 60'000},
        {.name = "h", .ms = 3'600'000},      {.name = "d", .ms = 86'400'000},
    };

    double number;
    const char *unit;
    if (!parse_quantity(text, &number, &unit))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (g_str_equal(unit, units[i].name))
            return scale_quantity(number, (double)units[i].ms, ms);
    }
    return false;
}

char *units_format_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double number = (double)bytes;
    size_t unit = 0;
    for (; number >= 1024 && unit + 1 < G_N_ELEMENTS(units); unit++)
        number /= 1024;
    return g_strdup_printf("%.*f %s", number == (double)(uint64_t)number ? 0 : 1, number,
                           units[unit]);
}
