/* Authenticates HTTP requests and dispatches them by method and path. */
#pragma once

#include "http/http_server.h"

/* The handlers of the main listener and of the services listener. `data` is the Server. */
RequestHandler router_handle_main_request, router_handle_service_request;
