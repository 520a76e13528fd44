/* `sandpit token`: creates, lists and revokes the bearer tokens in the settings file. */
#include "cli/commands.h"

#include "base/hash.h"
#include "base/jsonc.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/token_purge.h"
#include "fs/auto_close.h"
#include "server/token_holder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr size_t SECRET_DIGITS = 48;

#define STALE_TOKENS_NOTICE \
    "a running server keeps its earlier tokens, so a token that was removed since is still valid"

/* Returns a descriptor that locks the directory of the settings file. */
static int lock_settings(const char *path, bool should_create, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(path);
    if (should_create)
        g_mkdir_with_parents(directory, 0700);
    auto_close int file_fd = open(path, O_RDONLY | O_CLOEXEC | (should_create ? O_CREAT : 0), 0600);
    int lock_fd = file_fd < 0 ? -1 : open(directory, O_RDONLY | O_CLOEXEC);
    if (lock_fd < 0)
        error_set_errno(error, "cannot open %s", path);
    else
        flock(lock_fd, LOCK_EX);
    return lock_fd;
}

/* Replaces the file atomically, because a server may be reading it. Keeps its owner and mode. */
static bool save_settings(const char *config_path, const GString *text, GError **error)
{
    g_autofree char *path = realpath(config_path, nullptr);
    struct stat original;
    if (!path || stat(path, &original) != 0)
        return fail_errno(error, "cannot find %s", config_path);
    size_t length = text->len;
    const char *content = utf8_skip_bom(text->str, &length); /* most JSON parsers reject a BOM */
    if (!g_file_set_contents_full(path, content, (gssize)length,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, error))
        return false;
    if (chown(path, original.st_uid, original.st_gid) != 0 ||
        chmod(path, original.st_mode & 0777) != 0)
        return fail_errno(error, "%s is changed, but cannot restore its owner and mode", path);
    return true;
}

/* Returns the index of the entry for `name`, or the number of entries if there is none. */
static size_t find_entry_index(const json_t *entries, const char *name)
{
    size_t index = 0;
    while (index < json_array_size(entries) &&
           g_strcmp0(json_get_string(json_array_get(entries, index), "name"), name) != 0)
        index++;
    return index;
}

static void remove_revocations(GString *text, const char *name)
{
    size_t length = strlen(TOKEN_REVOCATION_PREFIX) + strlen(name);
    for (const char *line; (line = token_find_revocation(text, name));) {
        bool is_whole_line = line > text->str && line[-1] == '\n' && line[length] == '\n';
        g_string_erase(text, line - text->str, (gssize)(length + is_whole_line));
    }
}

/*
 * Returns the id of the holder that --replace continues. Without `existing`, that is the last
 * recorded holder, or else nullptr: an entry without an id gets the data from release 0.1.0.
 */
static char *get_replaced_id(const json_t *existing, const char *name)
{
    if (existing)
        return g_strdup(json_get_string(existing, "id") ?: json_get_string(existing, "sha256"));
    g_autoptr(GArray) holders = token_holder_list(name);
    return holders->len ? g_strdup(g_array_index(holders, TokenEntry, holders->len - 1).id)
                        : nullptr;
}

static bool set_expiry(json_t *entry, const char *duration, GError **error)
{
    int64_t duration_ms = 0;
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autoptr(GDateTime) expiry = units_parse_duration(duration, 0, &duration_ms)
                                      ? g_date_time_add(now, duration_ms * 1000)
                                      : nullptr;
    if (!expiry || duration_ms < 1000)
        return fail(error, ERROR_INVALID,
                    "--expires must be a duration of at least 1s, such as 12h or 30d, not \"%s\"",
                    duration);
    g_autofree char *time = g_date_time_format(expiry, "%Y-%m-%dT%H:%M:%SZ");
    json_object_set_new(entry, "expires", json_string(time));
    return true;
}

/* `replaced` is the entry whose role and expiry are the defaults, or nullptr. */
static json_t *build_entry(const Invocation *invocation, const json_t *replaced, const char *secret,
                           GError **error)
{
    const char *name = invocation->operands->pdata[0];
    g_autofree char *id = invocation_get_option(invocation, "replace")
                              ? get_replaced_id(replaced, name)
                              : hash_generate_random_id(TOKEN_ID_DIGITS);
    g_autofree char *digest = token_compute_digest(secret);
    const char *role = g_hash_table_lookup(invocation->setting_flags, "role");
    g_autoptr(json_t) entry =
        json_pack("{s:o, s:s*, s:s, s:o*}", "name", json_new_from_text(name), "id", id, "sha256",
                  digest, "role", role ? json_new_from_text(role) : nullptr);
    const char *duration = invocation_get_option(invocation, "expires");
    if (duration && !set_expiry(entry, duration, error))
        return nullptr;
    json_object_update_missing(entry, (json_t *)replaced);
    return g_steal_pointer(&entry);
}

static bool add_token(Settings *settings, const Invocation *invocation, const char *secret,
                      GError **error)
{
    const char *name = invocation->operands->pdata[0];
    json_object_update_missing_new(settings->config, json_pack("{s:[]}", "tokens"));
    json_t *objects = json_object_get(settings->config, "tokens");
    size_t index = find_entry_index(objects, name);
    const json_t *existing = json_array_get(objects, index);
    bool is_replacement = invocation_get_option(invocation, "replace") != nullptr;
    if (existing && !is_replacement && !token_find_revocation(settings->config_text, name))
        return fail(error, ERROR_CONFLICT,
                    "%s has a token already; with --replace, the new token replaces it and keeps "
                    "its sandboxes and files",
                    name);

    g_autoptr(json_t) object =
        build_entry(invocation, is_replacement ? existing : nullptr, secret, error);
    if (!object)
        return false;
    json_array_remove(objects, index);
    json_array_insert(objects, index, object);
    g_autoptr(GArray) entries = token_entries_parse(settings, error);
    if (!entries)
        return false;
    if (token_has_expired(g_array_index(entries, TokenEntry, index).expires_at_seconds))
        return fail(error, ERROR_INVALID, "the token of %s has expired; pass a new --expires",
                    name);

    jsonc_set_array_element(settings->config_text, "tokens", index, object);
    remove_revocations(settings->config_text, name);
    return save_settings(settings->config_path, settings->config_text, error);
}

static bool create_token(const Invocation *invocation, const char *path, GError **error)
{
    auto_close int lock_fd = lock_settings(path, true, error);
    if (lock_fd < 0)
        return false;
    g_autoptr(Settings) settings = settings_load(invocation->setting_flags, error);
    if (!settings)
        return false;
    g_autofree char *digits = hash_generate_random_id(SECRET_DIGITS);
    g_autofree char *secret = g_strconcat("sandpit_", digits, nullptr);
    if (!add_token(settings, invocation, secret, error))
        return false;
    g_print("%s\n", secret);
    g_printerr("sandpit: %s now has its digest. The token itself is not kept, so copy it.\n", path);
    return true;
}

static json_t *describe_token(const Settings *settings, const TokenEntry *entry, size_t index)
{
    const json_t *object = json_array_get(json_object_get(settings->config, "tokens"), index);
    const char *status = token_has_expired(entry->expires_at_seconds) ? "expired" : "active";
    if (token_find_revocation(settings->config_text, entry->name))
        status = "revoked";
    return json_pack("{s:s, s:s, s:s*, s:s*}", "name", entry->name, "status", status, "role",
                     entry->role, "expires", json_get_string(object, "expires"));
}

static void print_token_table(const json_t *tokens)
{
    int name_width = (int)strlen("NAME");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const char *name = json_get_string(json_array_get(tokens, i), "name");
        name_width = MAX(name_width, (int)strlen(name));
    }
    g_print("%-*s  %-7s  %-20s  %s\n", name_width, "NAME", "STATUS", "EXPIRES", "ROLE");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const json_t *token = json_array_get(tokens, i);
        g_print("%-*s  %-7s  %-20s  %s\n", name_width, json_get_string(token, "name"),
                json_get_string(token, "status"), json_get_string(token, "expires") ?: "-",
                json_get_string(token, "role") ?: "-");
    }
}

static bool list_tokens(const Invocation *invocation, GError **error)
{
    g_autoptr(Settings) settings = settings_load(invocation->setting_flags, error);
    g_autoptr(GArray) entries = settings ? token_entries_parse(settings, error) : nullptr;
    if (!entries) {
        g_prefix_error(error, "the settings file is invalid, and " STALE_TOKENS_NOTICE
                              ". Run `sandpit token --revoke NAME`, or fix the file: ");
        return false;
    }
    if (!settings->config_text->len)
        g_printerr("sandpit: %s is empty or missing, and " STALE_TOKENS_NOTICE "\n",
                   settings->config_path);

    g_autoptr(json_t) tokens = json_array();
    for (guint i = 0; i < entries->len; i++)
        json_array_append_new(tokens,
                              describe_token(settings, &g_array_index(entries, TokenEntry, i), i));
    if (!invocation_get_option(invocation, "json")) {
        print_token_table(tokens);
        return true;
    }
    g_autofree char *text = json_print(tokens);
    g_print("%s\n", text);
    return true;
}

/* Revokes `name` in a file that is invalid because of `cause`. */
static bool append_revocation(const char *path, const char *name, const GError *cause,
                              GError **error)
{
    g_autofree char *content = nullptr;
    size_t length = 0;
    if (!g_file_get_contents(path, &content, &length, error))
        return false;
    g_autoptr(GString) text = g_string_new_len(content, (gssize)length);
    bool is_at_line_start = length && content[length - 1] == '\n';
    if (!token_find_revocation(text, name))
        g_string_append_printf(text, "%s" TOKEN_REVOCATION_PREFIX "%s\n",
                               is_at_line_start ? "" : "\n", name);
    if (!save_settings(path, text, error))
        return false;
    g_printerr("sandpit: a line at the end of the settings file revokes %s, if that token exists. "
               "The file is still invalid: %s\n",
               name, cause->message);
    return true;
}

/* Revokes `revoked->name`, and sets `revoked->id` if the file has a valid entry for it. */
static bool revoke_token(const Invocation *invocation, const char *path, TokenEntry *revoked,
                         GError **error)
{
    const char *name = revoked->name;
    if (!token_is_valid_name(name))
        return fail(error, ERROR_INVALID, "--revoke needs a token's name, not \"%s\"", name);
    auto_close int lock_fd = lock_settings(path, false, error);
    if (lock_fd < 0)
        return false;
    g_autoptr(GError) cause = nullptr;
    g_autoptr(Settings) settings = settings_load(invocation->setting_flags, &cause);
    g_autoptr(GArray) entries = settings ? token_entries_parse(settings, &cause) : nullptr;
    if (!entries)
        return append_revocation(path, name, cause, error);
    if (!settings->config_text->len)
        return fail(error, ERROR_INVALID,
                    "%s is empty, and " STALE_TOKENS_NOTICE
                    "; restore the file, or write {} to it to revoke every token",
                    path);

    size_t index = find_entry_index(json_object_get(settings->config, "tokens"), name);
    if (index == entries->len && invocation_get_option(invocation, "purge"))
        return true;
    if (index == entries->len)
        return fail(error, ERROR_NOT_FOUND, "%s has no token \"%s\"; see `sandpit token --list`",
                    path, name);
    g_strlcpy(revoked->id, g_array_index(entries, TokenEntry, index).id, sizeof revoked->id);
    jsonc_set_array_element(settings->config_text, "tokens", index, nullptr);
    remove_revocations(settings->config_text, name);
    if (!save_settings(path, settings->config_text, error))
        return false;
    g_printerr("sandpit: revoked %s in %s\n", name, path);
    return true;
}

static bool check_options(const Invocation *invocation, GError **error)
{
    bool is_create = invocation->operands->len > 0;
    bool is_list = invocation_get_option(invocation, "list") != nullptr;
    bool is_revoke = invocation_get_option(invocation, "revoke") != nullptr;
    if (is_create + is_list + is_revoke != 1)
        return fail(error, ERROR_INVALID, "`sandpit token` takes one of NAME, --list and --revoke");
    if (!is_list && invocation_get_option(invocation, "json"))
        return fail(error, ERROR_INVALID, "--json needs --list");
    if (!is_revoke && invocation_get_option(invocation, "purge"))
        return fail(error, ERROR_INVALID, "--purge needs --revoke");
    if (!is_create && (invocation_get_option(invocation, "replace") ||
                       invocation_get_option(invocation, "expires") ||
                       g_hash_table_contains(invocation->setting_flags, "role")))
        return fail(error, ERROR_INVALID, "--replace, --expires and --role need a NAME");
    return true;
}

int fiber_fn handle_token_command(const Invocation *invocation, GError **error)
{
    if (!check_options(invocation, error))
        return EXIT_SANDPIT_ERROR;
    if (invocation_get_option(invocation, "list"))
        return list_tokens(invocation, error) ? 0 : EXIT_SANDPIT_ERROR;
    g_autofree char *path = settings_get_config_path();
    TokenEntry revoked = {.name = invocation_get_option(invocation, "revoke")};
    if (!revoked.name)
        return create_token(invocation, path, error) ? 0 : EXIT_SANDPIT_ERROR;
    if (!revoke_token(invocation, path, &revoked, error))
        return EXIT_SANDPIT_ERROR;
    if (!invocation_get_option(invocation, "purge"))
        return 0;
    int status = token_purge_holders(invocation, &revoked, error);
    g_prefix_error(error, "--purge failed: ");
    return status;
}
