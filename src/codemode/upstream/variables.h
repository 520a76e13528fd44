/* Variables, `~` and environment files in a server entry, as other MCP clients define them. */
#pragma once

#include "base/settings.h"

typedef struct {
    const json_t *inputs;      /* VS Code's "inputs", or nullptr */
    char *workspace_directory; /* the value of ${workspaceFolder}, and the base of relative paths */
    char **server_env;         /* the entry's own variables; Sandpit's take precedence */
    GString *external_values;  /* every substituted value and file that was read */
    char *error;               /* describes the first unresolved reference, or nullptr */
} VariableContext;

void variable_context_init(VariableContext *context, const Settings *settings);
void variable_context_clear(VariableContext *context);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VariableContext, variable_context_clear)

typedef enum {
    EXPAND_ALL,
    EXPAND_SHELL_SCRIPT, /* leaves $NAME and `~` to the shell */
} ExpandMode;

/* Returns a copy of `text` with its references expanded. Sets `context->error` on failure. */
char *variables_expand(VariableContext *context, const char *text, ExpandMode mode);

/* Adds the variables of the dotenv file at `path` to `server_env`, or sets `context->error`. */
void variables_load_env_file(VariableContext *context, const char *path);
