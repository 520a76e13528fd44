/* The properties that are fixed at creation. Containers with equal specs are interchangeable. */
#pragma once

#include "base/principal.h"
#include "base/progress.h"
#include "sandbox/runtime_context.h"

/* The limit for one container. Threads count too. */
constexpr int MAX_PROCESSES = 512;

typedef enum {
    CONTAINER_RUN,     /* one ephemeral run, or one unnamed sandbox */
    CONTAINER_NAMED,   /* a named sandbox */
    CONTAINER_INSTALL, /* one `npm install` */
    CONTAINER_STORE,   /* the only writer of the dependency store; runs nothing but the agent */
    CONTAINER_WORKER,  /* an isolate worker or a type checker */
} ContainerKind;

/* The LABEL_ROLE of CONTAINER_NAMED. */
#define NAMED_ROLE "named"

typedef struct {
    const char *role; /* the value of LABEL_ROLE */
    enum { STORE_NONE, STORE_READ, STORE_WRITE } store_access;
    bool has_workspace; /* implies FILES_DIR and a prestarted Node */
    bool has_network;
    bool outlives_manager; /* process 1 has no channel, and each manager execs its own agent */
} ContainerTraits;

/* Indexed by ContainerKind. */
extern const ContainerTraits container_traits[];

typedef struct {
    const Principal *principal;
    ContainerKind kind;
    const char *image;    /* nullptr for the default image */
    int64_t memory_bytes; /* 0 for the limit in the settings */
    bool never_pull;
} ContainerRequest;

/* Reference-counted, with g_rc_box_acquire(). */
typedef struct {
    ContainerKind kind;
    Principal *principal;
    const char *owner; /* `principal->id` */
    char *image;       /* the name in the request */
    char *base_image_id;
    char *prepared_image;
    uid_t uid;
    int64_t memory_bytes, nano_cpus, disk_bytes;
    FilesDir *files;          /* or nullptr */
    const char *files_target; /* the path of `files` in the container; a static string */
    char *key;                /* equal for equal specs */
} ContainerSpec;

/* Resolves `request`. Pulls and prepares the image if necessary. */
ContainerSpec *fiber_fn container_spec_new(RuntimeContext *runtime, const ContainerRequest *request,
                                           Progress *progress, Scope *scope, GError **error);
void container_spec_unref(ContainerSpec *spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ContainerSpec, container_spec_unref)

/* Returns a random owner GID if `spec->files` is to be bind-mounted, and otherwise 0. */
gid_t container_spec_choose_owner_gid(const ContainerSpec *spec);

/* The properties that differ between containers of one spec. */
typedef struct {
    const char *name;
    gid_t owner_gid;                 /* if not 0, `spec->files` is bind-mounted */
    const char *cache_volume;        /* if not nullptr, this volume is mounted as ./files */
    const char *const *extra_labels; /* null-terminated pairs of key and value, or nullptr */
} ContainerInstance;

bool fiber_fn container_spec_instantiate(const ContainerSpec *spec, RuntimeContext *runtime,
                                         const ContainerInstance *instance, GError **error);

int64_t get_script_memory_bytes(const Settings *settings, const char *image);

/* Returns the name of the volume that holds the dependency store of `owner`. */
char *format_store_volume_name(const char *owner);
