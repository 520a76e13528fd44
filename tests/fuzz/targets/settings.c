/*
 * The settings file and its sections. It either loads, or fails with an error that names the file.
 * A BOM and CRLF line endings do not change the outcome. No server is started.
 */
#include "../lib/target.h"

#include "base/units.h"
#include "base/utf8.h"
#include "codemode/codemode.h"
#include "server/token_entry.h"

#include <sys/mman.h>
#include <unistd.h>

/* Loads `text` as the settings file, and returns the resulting values as text, or "rejected". */
static char *load_settings_text(const GString *text)
{
    int fd = memfd_create("config", MFD_CLOEXEC);
    g_assert_cmpint(write(fd, text->str, text->len), ==, (ssize_t)text->len);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_setenv("SANDPIT_CONFIG", path, true);
    g_autoptr(GError) error = nullptr;
    g_autoptr(Settings) settings = settings_load(nullptr, &error);
    g_unsetenv("SANDPIT_CONFIG");
    close(fd);

    if (!error)
        codemode_check_settings(settings, &error);
    g_autoptr(GArray) tokens = error ? nullptr : token_entries_parse(settings, &error);
    if (!tokens) {
        g_assert_true(error_is(error, ERROR_INVALID));
        g_assert_nonnull(strstr(error->message, path));
        return g_strdup("rejected");
    }
    g_assert_true(settings->disk_bytes >= (int64_t)MiB && settings->store_bytes >= (int64_t)MiB);
    g_assert_true(settings->memory_bytes >= 0 && settings->nano_cpus >= 0);
    g_assert_true(settings->run_timeout_ms > 0 && settings->idle_timeout_ms > 0);
    g_assert_true(settings->max_containers > 0 && settings->isolate_workers > 0);
    g_assert_true(*settings->image && *settings->isolate_image);
    g_assert_true(!settings->files_dir || g_path_is_absolute(settings->files_dir));
    g_free(codemode_describe_environment(settings));
    return g_strndup(settings->identity->str, settings->identity->len - text->len);
}

static void check_input(Input input)
{
    input.bytes = utf8_skip_bom(input.bytes, &input.length);
    g_autoptr(GString) text = g_string_new_len(input.bytes, (gssize)input.length);
    g_autofree char *with_lf = load_settings_text(text);
    if (g_str_has_prefix(text->str, "\ufeff") || strlen(text->str) < text->len)
        return;
    g_string_replace(text, "\n", "\r\n", 0);
    g_autofree char *with_bom_and_crlf = load_settings_text(g_string_prepend(text, "\ufeff"));
    g_assert_cmpstr(with_lf, ==, with_bom_and_crlf);
}

/* clang-format off */
static const Input seeds[] = {
    INPUT("{\n\"memoryLimit\": \"1.5g\",\n\"cpuLimit\": 0.5,\n\"filesDir\": \"~/a/../b\"\n}\n"),
    JSON_INPUT({"network": "allowlist", "allow": ["*.a.test:443"], "scriptTimeout": "2m",
                "poolSize": 0, "installScripts": "a, b*", "listen": "[::1]:80", "peers": ["a:1"],
                "servicesUrl": "https://*.a.test"}),
    JSON_INPUT({"mcpServers": {
                    "a": {"command": "${A:-a}", "args": ["${env:B}"], "env": {"C": "d"}},
                    "b": {"url": "https://a.test/mcp", "headers": {"E": "f"}, "timeout": 5}},
                "actions": {"add": "a.add"}, "approval": {"never": ["a.*"]},
                "roles": {"r": {"tools": ["b.?"]}}, "role": "r"}),
    JSON_INPUT({"roles": {"r": {"tools": []}}, "tokens": [{"name": "a", "role": "r",
                "sha256": "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}]}),
    INPUT("// a\n{\"servers\": {\"a\": {\"command\": \"$A//\",}}, /* b */}"),
    INPUT("\n"),
    JSON_INPUT({"image": ""}),
    {},
};
/* clang-format on */

const Target target_settings = {
    .name = "settings",
    .sources =
        "base/settings base/jsonc codemode/catalog/access_policy codemode/upstream/server_spec",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "tokens name sha256 filesDir memoryLimit cpuLimit diskLimit idleTimeout image "
                  "isolateWorkers network allow role FILES_DIR listen peers mcpServers actions "
                  "approval roles tools always command args env cwd url headers type http sse "
                  "stdio disabled timeout 512m 1h 0.5 a:1 ${HOME} ~ none",
    .is_json = true,
};
