/* npm's version ranges, for lookups and prefetching. In an install, npm selects the versions. */
#pragma once

#include "base/json_scan.h"

bool semver_satisfies(const char *version, const char *range);

/* Returns the version entry that `range`, a range or a dist-tag, selects; or an empty span. */
JsonSpan semver_pick_version(JsonSpan packument, const char *range);
