/* `sandpit serve`: one manager that many clients share over HTTP. server.h lists its modules. */
#pragma once

#include "manager/manager.h"

/* Serves until `scope` ends, and then drains. Fails only during start-up. */
bool fiber_fn server_run(Manager *manager, Scope *scope, GError **error);
