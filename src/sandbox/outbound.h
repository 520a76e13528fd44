/* Serves what a container requests from its manager: DNS, connections and the npm registry. */
#pragma once

#include "sandbox/sandbox.h"

/* ChannelHandlers whose `data` is the Sandbox. Each request runs in one of `sandbox->fibers`. */
void outbound_handle_stream(void *data, Stream *stream, StreamOpenParams params);
void outbound_handle_frame(void *data, const Frame *frame);
