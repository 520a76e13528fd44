/* MCP's `instructions`: the settings that a model needs to know, which tools.json cannot state. */
#pragma once

#include "manager/manager.h"

/* Returns a JSON string. Sends no request to the Docker engine or to an upstream server. */
json_t *instructions_build(const Manager *manager, const Principal *principal);
