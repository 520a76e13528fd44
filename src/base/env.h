/* Access to environment variables and XDG directories. */
#pragma once

/* Returns nullptr if the variable `name` is unset or empty. */
const char *env_get(const char *name);

/* Returns the path of `name` in $XDG_STATE_HOME/sandpit, which holds persistent state. */
char *env_get_state_path(const char *name);

/* Returns the path of `name` in $XDG_CACHE_HOME/sandpit, which holds data that can be refetched. */
char *env_get_cache_path(const char *name);

/* Returns a copy of `text` with npm's ${NAME} and ${NAME?} expanded. An unset variable is "". */
char *env_expand(const char *text);
