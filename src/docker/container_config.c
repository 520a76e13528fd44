#include "docker/container_config.h"

Labels *labels_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);
}

void labels_set(Labels *labels, const char *key, const char *value)
{
    if (value)
        g_hash_table_insert(labels, (char *)key, g_strdup(value));
}

static void set_string(json_t *object, const char *key, const char *value)
{
    if (value)
        json_object_set_new(object, key, json_new_from_text(value));
}

static void set_strings(json_t *object, const char *key, const char *const *values)
{
    if (values && *values)
        json_object_set_new(object, key, json_new_from_strv(values));
}

static void set_limit(json_t *object, const char *key, int64_t limit)
{
    if (limit)
        json_object_set_new(object, key, json_integer(limit));
}

static json_t *encode_labels(Labels *labels)
{
    json_t *object = json_object();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, labels);
    for (void *key, *value; g_hash_table_iter_next(&iterator, &key, &value);)
        set_string(object, key, value);
    return object;
}

static json_t *encode_mount(const ContainerMount *mount)
{
    json_t *object =
        json_pack("{s:s, s:o, s:s, s:b}", "Type", mount->type == MOUNT_BIND ? "bind" : "volume",
                  "Source", json_new_from_text(mount->source), "Target", mount->target, "ReadOnly",
                  mount->is_read_only);
    if (mount->volume_labels)
        json_object_set_new(object, "VolumeOptions",
                            json_pack("{s:o}", "Labels", encode_labels(mount->volume_labels)));
    return object;
}

static json_t *encode_host_config(const ContainerConfig *config)
{
    json_t *host = json_object();
    set_strings(host, "CapDrop", (const char *[]){"ALL", nullptr});
    set_strings(host, "SecurityOpt", (const char *[]){"no-new-privileges", nullptr});
    json_object_set_new(host, "Ulimits",
                        json_pack("[{s:s, s:i, s:i}]", "Name", "core", "Soft", 0, "Hard", 0));
    json_object_set_new(host, "LogConfig", json_pack("{s:s}", "Type", "none"));
    json_object_set_new(host, "Init", json_false());
    json_object_set_new(host, "AutoRemove", json_boolean(config->is_single_use));
    set_string(host, "Runtime", config->oci_runtime);

    set_limit(host, "Memory", config->limits.memory_bytes);
    set_limit(host, "MemorySwap", config->limits.memory_bytes);
    set_limit(host, "NanoCpus", config->limits.nano_cpus);
    set_limit(host, "PidsLimit", config->limits.process_count);

    json_t *mounts = json_array();
    for (size_t i = 0; i < config->mount_count; i++)
        json_array_append_new(mounts, encode_mount(&config->mounts[i]));
    json_object_set_new(host, "Mounts", mounts);

    set_string(host, "NetworkMode",
               config->network == CONTAINER_NETWORK_BRIDGE ? "bridge" : "none");
    set_strings(host, "Dns", (const char *[]){config->dns_server, nullptr});
    if (config->host_alias)
        json_object_set_new(host, "ExtraHosts",
                            json_pack("[s+]", config->host_alias, ":host-gateway"));
    if (config->allows_low_ports)
        json_object_set_new(host, "Sysctls",
                            json_pack("{s:s}", "net.ipv4.ip_unprivileged_port_start", "0"));
    return host;
}

json_t *container_config_to_json(const ContainerConfig *config)
{
    json_t *body =
        json_pack("{s:b, s:b, s:b, s:s, s:{s:[s]}, s:o, s:o}", "OpenStdin", config->is_single_use,
                  "StdinOnce", config->is_single_use, "NetworkDisabled",
                  config->network == CONTAINER_NETWORK_DISABLED, "StopSignal", "SIGTERM",
                  "Healthcheck", "Test", "NONE", "Labels", encode_labels(config->labels),
                  "HostConfig", encode_host_config(config));
    set_string(body, "Image", config->image);
    set_string(body, "Hostname", config->hostname);
    set_string(body, "User", config->user);
    set_string(body, "WorkingDir", config->working_dir);
    set_strings(body, "Entrypoint", config->entrypoint);
    set_strings(body, "Cmd", config->command);
    set_strings(body, "Env", config->env);
    return body;
}
