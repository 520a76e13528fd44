#pragma once

#include "wire/request.h"

/* Serves a request stream until it closes. */
void requests_serve(void);

/* Writes the reply body. A handler that returns false has sent RECORD_ERROR. */
typedef bool RequestHandler(const AgentRequest *request);

/* workspace_requests.c. The others require handle_watch() first. */
RequestHandler handle_watch, handle_checkpoint, handle_collect, handle_drop_checkpoint, handle_pull,
    handle_requeue_paths, handle_push;

/* store_requests.c. Only a container that runs no user code has write access to the store. */
RequestHandler handle_link, handle_alias, handle_publish, handle_commit_set, handle_prune;

/* service.c */
RequestHandler handle_services, handle_stop_service;
