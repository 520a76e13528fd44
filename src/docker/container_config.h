/*
 * The parameters of container_create(). All pointers are borrowed, and a nullptr keeps the default
 * of the image or the engine.
 *
 * Some settings are not configurable: every container runs without capabilities, privilege
 * escalation, core dumps, a log, a health check or the engine's init process.
 */
#pragma once

#include "base/json.h"

constexpr int64_t NANO_CPUS_PER_CPU = 1'000'000'000;

/* Maps label keys to values. */
typedef GHashTable Labels;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Labels, g_hash_table_unref)

Labels *labels_new(void);

/* Copies `value`, but not `key`. Does nothing if `value` is nullptr. */
void labels_set(Labels *labels, const char *key, const char *value);

/* A member that is 0 sets no limit. */
typedef struct {
    int64_t memory_bytes; /* including swap */
    int64_t nano_cpus;
    int64_t process_count; /* including threads */
} ContainerLimits;

typedef struct {
    enum { MOUNT_VOLUME, MOUNT_BIND } type;
    const char *source, *target;
    bool is_read_only;
    Labels *volume_labels; /* applied if the mount creates the volume */
} ContainerMount;

typedef enum {
    CONTAINER_NETWORK_NONE,     /* only a loopback interface */
    CONTAINER_NETWORK_DISABLED, /* the same, but the engine leaves /etc/hosts empty */
    CONTAINER_NETWORK_BRIDGE,
} ContainerNetwork;

typedef struct {
    const char *image, *hostname, *user, *working_dir;
    const char *const *entrypoint, *const *command, *const *env;
    Labels *labels;
    ContainerLimits limits;
    const ContainerMount *mounts;
    size_t mount_count;
    const char *oci_runtime;
    bool is_single_use; /* stdin serves one attach, and the container is removed when it exits */

    ContainerNetwork network;
    const char *dns_server;
    const char *host_alias; /* a name that resolves to the engine's host */
    bool allows_low_ports;  /* any user may listen on ports below 1024 */
} ContainerConfig;

/* Returns the body of the Engine API's create request. */
json_t *container_config_to_json(const ContainerConfig *config);
