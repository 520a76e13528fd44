/* The value types of settings. */
#pragma once

typedef struct SettingType {
    const char *expected; /* completes the error message "NAME must be ..." */

    /* `field` points to a member of Settings. clear() is also called after parse() fails. */
    bool (*parse)(const char *text, void *field);
    void (*clear)(void *field); /* or nullptr */

    bool is_list; /* the settings file may give the value as an array */
} SettingType;

/* For char * fields. */
extern const SettingType setting_string, setting_path, setting_boolean, setting_base_url;

/* For int64_t fields: bytes, billionths of a CPU, milliseconds (from either unit), and counts. */
extern const SettingType setting_size, setting_cpus, setting_ms, setting_seconds, setting_count,
    setting_positive;

/* For a bool field, which is true for `copy`. */
extern const SettingType setting_files_mode;

/* For char ** fields. */
extern const SettingType setting_list, setting_limits, setting_peers;

/* For NetworkMode, GArray of AllowRule, and HostPort fields, respectively. */
extern const SettingType setting_network, setting_allow, setting_host_port;
