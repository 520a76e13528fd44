/* Settings, in order of precedence: flags, environment variables, the JSON file, defaults. */
#pragma once

#include "base/json.h"
#include "base/network.h"

#include <stdint.h>

typedef struct {
    bool always_copies_files; /* SANDPIT_FILES_MODE is `copy` */
    char *files_dir;          /* absolute, or nullptr */
    int64_t memory_bytes;     /* 0 selects the default for the image */
    int64_t nano_cpus;        /* 0 selects the default for the image */
    int64_t disk_bytes;
    int64_t run_timeout_ms;
    int64_t install_timeout_ms;
    int64_t idle_timeout_ms;
    char *image;
    char *isolate_image;
    int64_t isolate_timeout_ms;
    int64_t isolate_workers;
    NetworkMode network;
    GArray *allow; /* of AllowRule */
    char **install_scripts;
    char *runtime; /* or nullptr */
    char **waived_limits;
    int64_t approval_timeout_ms;
    int64_t max_paused;
    char *role; /* or nullptr */
    int64_t pool_size;
    int64_t max_containers;
    int64_t max_sandboxes;
    int64_t queue_timeout_ms;
    int64_t store_bytes;
    int64_t results_bytes;

    HostPort listen, services_listen;
    char *services_url; /* or nullptr */
    char **origins;
    char *tls_certificate, *tls_key; /* or nullptr */
    bool allows_plain_http;
    int64_t drain_timeout_ms;
    char **peers;           /* each is valid input for host_port_parse() */
    char *cluster_key_file; /* or nullptr */

    char *config_path;
    GString *config_text;
    json_t *config;    /* the parsed file, for the sections that other modules read */
    GString *identity; /* the source text of every value, for comparing two Settings */
} Settings;

typedef struct {
    const char *env;
    const char *key; /* in the settings file */
    const char *flag;
    const char *default_value;
    const char *help;
    const struct SettingType *type;
    size_t offset;
} Setting;

/* Terminated by an entry whose `env` is nullptr. */
extern const Setting settings_table[];

/* `flags` maps flag names to their command-line values. It may be nullptr. */
Settings *settings_load(GHashTable *flags, GError **error);

void settings_free(Settings *settings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Settings, settings_free)

/* Returns the path of the settings file, whether or not it exists. */
char *settings_get_config_path(void);

/* Returns "PATH, line N": the location of `key` in the settings file, for error messages. */
char *settings_locate_key(const Settings *settings, const char *key);
