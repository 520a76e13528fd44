#include "tools/instructions.h"

#include "base/units.h"
#include "base/utf8.h"
#include "sandbox/container_spec.h"

#include <string.h>

/* Clients truncate the instructions at about 2 KiB. */
constexpr size_t MAX_LIST_BYTES = 300;

static void append_list(GString *text, const char *list)
{
    size_t length = utf8_get_truncated_length(list, strlen(list), MAX_LIST_BYTES);
    g_string_append_printf(text, "%.*s%s", (int)length, list, list[length] ? "..." : "");
}

static void describe_files(GString *text, const Settings *settings, const Principal *principal)
{
    if (!settings->files_dir)
        g_string_append(text, "Code cannot access the user's files: FILES_DIR is not set. Send "
                              "inputs in `files`; files that a script writes are returned.\n");
    else if (principal->name)
        g_string_append(text, "./files is the user's persistent directory on this server. Code "
                              "cannot access their other files.\n");
    else
        g_string_append_printf(text,
                               "./files is the user's directory %s: read inputs and write "
                               "persistent files there. Code cannot access their other files.\n",
                               settings->files_dir);
}

static void describe_limits(GString *text, const Settings *settings)
{
    g_autofree char *memory =
        units_format_size((uint64_t)get_script_memory_bytes(settings, settings->image));
    g_string_append_printf(
        text,
        "A script has %s of memory (stream large files) and a %g s timeout (see timeoutMs).\n",
        memory, (double)settings->run_timeout_ms / 1000);
}

static void describe_network(GString *text, const Settings *settings)
{
    static const char *const reachable_hosts[] = {
        [NETWORK_PUBLIC] = "public hosts on ports 80 and 443",
        [NETWORK_ALLOWLIST] = "no host",
        [NETWORK_NONE] = "no host",
        [NETWORK_BRIDGE] = "any host",
    };
    g_string_append_printf(text, "It can reach %s", reachable_hosts[settings->network]);
    g_autofree char *allowed = allow_rules_format(settings->allow);
    bool is_public = settings->network == NETWORK_PUBLIC;
    if (*allowed && (is_public || settings->network == NETWORK_ALLOWLIST)) {
        *strrchr(allowed, ',') = '\0'; /* the list ends with a separator */
        g_string_append(text, is_public ? ", and " : " but ");
        append_list(text, allowed);
    }
    g_string_append(text, ". `dependencies` install regardless. Only code in the same sandbox "
                          "reaches a sandbox's server, at localhost.\n");
}

static void describe_image(GString *text, const Settings *settings)
{
    g_string_append_printf(
        text,
        "The default image is %s. Node's slim images have no browser and no fonts, so rendered "
        "images lack text: add dejavu-fonts-ttf to `dependencies` and load "
        "/node_modules/dejavu-fonts-ttf/ttf. If the user has built them, the image sandpit-chart "
        "has fonts, chart.js and @napi-rs/canvas, and sandpit-browser has playwright.",
        settings->image);
}

static void describe_servers(GString *text, const CodeMode *codemode, const Principal *principal)
{
    g_autofree char *names = codemode_format_server_names(codemode, principal);
    if (!*names)
        return;
    g_string_append(text, "\n`run` scripts can call the tools of these servers: ");
    append_list(text, names);
    g_string_append_c(text, '.');
}

json_t *instructions_build(const Manager *manager, const Principal *principal)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    describe_files(text, manager->settings, principal);
    describe_limits(text, manager->settings);
    describe_network(text, manager->settings);
    describe_image(text, manager->settings);
    describe_servers(text, manager->codemode, principal);
    return json_new_from_text(text->str);
}
