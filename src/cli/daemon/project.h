/* What a command line asks to run: a script or a directory, and its dependencies. */
#pragma once

#include "cli/daemon/client_connection.h"
#include "run/job.h"

typedef struct {
    ClientConnection *client;
    char *directory;  /* on the host, or nullptr */
    InputFile source; /* if the client sent a script; `path` is `entry` */
    char *entry;      /* relative to the workspace; nullptr for `npm start` or for no script */
    EntryKind entry_kind;
    char **npm_start_argv; /* if package.json has a "start" script; or nullptr */
    json_t *package;       /* for a DepsSpec */
    char *lockfile;
    json_t *workspace_links; /* from npm_workspaces_merge(), or nullptr */
    GString *excluded_paths; /* the first paths that project_write_archive() excluded */
} Project;

/* A command that takes no script has a project with only the dependencies from --dep. */
bool fiber_fn project_load(Project *project, ClientConnection *client, GError **error);
void project_clear(Project *project);

/* Sets the dependencies, source file and program of `spec`, which borrows them from `project`. */
void project_fill_job_spec(const Project *project, JobSpec *spec);

/* Adds the content of `project->directory` to `tar`. */
void fiber_fn project_write_archive(Project *project, Tar *tar, bool has_files_dir);
