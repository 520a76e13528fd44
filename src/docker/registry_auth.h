#pragma once

#include "io/scope.h"

/* Returns the X-Registry-Auth value for pulling `image`, or nullptr if there are no credentials. */
char *fiber_fn registry_auth_encode(const char *image, Scope *scope);
