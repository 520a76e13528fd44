/*
 * The stdin and stdout of a container or of an exec, as a Stream. If the process wrote to stderr,
 * reading ends with an ERROR_LOST that contains that output.
 *
 * Podman scans stdin for the detach keys even without a terminal, and the scan cannot always be
 * disabled. The keys are therefore 32 random hex digits. The engine holds back a trailing hex digit
 * until the next write, in case it starts the keys, so the stream appends `padding` to such a
 * write. `padding` must be bytes that the process ignores, and must not end in a hex digit.
 */
#pragma once

#include "docker/engine.h"
#include "io/stream.h"

/* Call it before container_start(), or the first output is lost. */
Stream *fiber_fn container_attach(Engine *engine, const char *name, GBytes *padding, Scope *scope,
                                  GError **error);

Stream *fiber_fn container_exec(Engine *engine, const char *name, const char *const *argv,
                                GBytes *padding, Scope *scope, GError **error);

/* Wraps a connection that carries the engine's stream framing. Takes ownership of `raw`. */
Stream *attach_stream_new(Stream *raw, GBytes *padding);
