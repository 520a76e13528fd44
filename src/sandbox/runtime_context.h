/* The state that all sandboxes of one manager share. */
#pragma once

#include "base/settings.h"
#include "docker/container_config.h"
#include "docker/engine.h"
#include "io/child.h"
#include "io/quota.h"
#include "io/single_flight.h"
#include "npm/registry.h"
#include "workspace/files_dir.h"

#define CONTAINER_PREFIX "sandpit-"

/* Labels of containers and volumes. */
#define LABEL_SANDPIT "sandpit"         /* always "1" */
#define LABEL_MANAGER "sandpit.manager" /* RuntimeContext.manager_id */
#define LABEL_OWNER "sandpit.owner"     /* Principal.id, or "" */
#define LABEL_ROLE "sandpit.role"

/* Marks a reader of the dependency store whose OCI runtime may not share file locks. */
#define LABEL_LOCKLESS "sandpit.lockless"

typedef struct {
    const Settings *settings;
    char *manager_id;
    Engine engine;
    NpmRegistry *npm_registry;   /* borrowed */
    FilesDir *files;             /* the directory that FILES_DIR last referred to */
    GHashTable *prepared_images; /* the names of those that are known to exist */
    SingleFlight image_builds;
    Child *cleanup_helper;
    Quota egress_quota; /* streams that containers have opened */
    Quota registry_response_quota;
    FiberGroup teardown_fibers; /* awaited at exit */
    FiberGroup removal_fibers;  /* of gc_schedule_removal(); cancelled at exit */
} RuntimeContext;

void runtime_context_init(RuntimeContext *runtime, const Settings *settings);

/* Waits for the teardowns that are in progress. */
void fiber_fn runtime_context_clear(RuntimeContext *runtime);

/* Returns a new reference to the part of FILES_DIR that `principal` sees. FILES_DIR must be set. */
FilesDir *runtime_get_files_dir(RuntimeContext *runtime, const Principal *principal,
                                GError **error);

Labels *runtime_make_labels(const RuntimeContext *runtime, const char *owner, const char *role);

/*
 * Creates a container that is removed even if this process is killed. It cannot be cancelled,
 * because the engine could still complete an abandoned request and leave an untracked container.
 */
bool fiber_fn runtime_create_container(RuntimeContext *runtime, const char *name,
                                       ContainerConfig *config, GError **error);

/* Returns CONTAINER_PREFIX and a random handle. */
char *generate_container_name(void);
