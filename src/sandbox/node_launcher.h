/* Runs scripts in a prestarted Node process. images/runtime/launcher.cjs defines the protocol. */
#pragma once

#include "sandbox/idle_process.h"

/* How far the entry file's name determines its language. The content decides the rest. */
typedef enum {
    ENTRY_AS_NAMED,
    ENTRY_JAVASCRIPT, /* an ES module or CommonJS */
    ENTRY_UNKNOWN,    /* JavaScript or TypeScript */
    ENTRY_SNIPPET,    /* the same, in any form that images/runtime/snippet.cjs accepts */
} EntryKind;

typedef struct {
    const char *entry;          /* an absolute path */
    const char *const *args;    /* or nullptr */
    const char *const *env;     /* NAME=value, or nullptr */
    const ServiceSpec *service; /* or nullptr */
    EntryKind kind;

    /*
     * Links the TypeScript transformer, if the script needs it. If this is nullptr or fails, the
     * launcher falls back to Node's type stripping.
     */
    bool fiber_fn (*provide_typescript)(void *data, Scope *scope, GError **error);
    void *data;
} NodeScript;

typedef struct {
    Channel *channel;
    const char *assets_dir; /* in the container */
    const char *image;      /* for messages */
    bool runs_npm;          /* preloads npm, and runs it in place of the entry file */
    IdleProcess idle;       /* an awaited one preloads nothing, as the script may not need it */
} NodeLauncher;

/* Sets up `launcher->idle`. The caller sets the other members. */
void node_launcher_init(NodeLauncher *launcher);

/* Returns once the script has started. */
Process *fiber_fn node_launcher_run(NodeLauncher *launcher, const NodeScript *script, Scope *scope,
                                    GError **error);
