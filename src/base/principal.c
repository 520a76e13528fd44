#include "base/principal.h"

#include "base/env.h"
#include "base/hash.h"

#include <errno.h>
#include <unistd.h>

#define STATE_ERROR_FORMAT "set XDG_STATE_HOME to a writable directory: cannot write %s"

/* The secret is stored as the target of a symbolic link, because symlink() is atomic. */
bool identity_create_if_missing(const char *secret, GError **error)
{
    g_autofree char *directory = env_get_state_path("");
    g_autofree char *path = env_get_state_path("identity");
    if (g_mkdir_with_parents(directory, 0700) != 0)
        return fail_errno(error, STATE_ERROR_FORMAT, directory);
    if (symlink(secret, path) != 0 && errno != EEXIST)
        return fail_errno(error, STATE_ERROR_FORMAT, directory);
    return true;
}

static char *load_secret(GError **error)
{
    g_autofree char *path = env_get_state_path("identity");
    g_autofree char *new_secret = hash_generate_random_id(32);
    if (!identity_create_if_missing(new_secret, error))
        return nullptr;
    return g_file_read_link(path, error);
}

/* Takes ownership of `id`. */
static Principal *principal_new(char *id, const char *role, const char *name)
{
    Principal *principal = g_new(Principal, 1);
    *principal = (Principal){
        .id = id, .role = g_strdup(role), .name = g_strdup(name), .directory_name = g_strdup(name)};
    return principal;
}

Principal *principal_new_local(const char *role, GError **error)
{
    g_autofree char *secret = load_secret(error);
    if (!secret)
        return nullptr;

    g_autofree char *uid = g_strdup_printf("%u", geteuid());
    return principal_new(hash_digest_strings(uid, secret, nullptr), role, nullptr);
}

Principal *principal_new_remote(const Principal *local, const char *name, const char *role)
{
    return principal_new(hash_digest_strings(local->id, name, nullptr), role, name);
}

Principal *principal_copy(const Principal *principal)
{
    Principal *copy = g_new(Principal, 1);
    *copy = (Principal){
        .id = g_strdup(principal->id),
        .role = g_strdup(principal->role),
        .name = g_strdup(principal->name),
        .directory_name = g_strdup(principal->directory_name),
        .token_id = g_strdup(principal->token_id),
    };
    return copy;
}

void principal_free(Principal *principal)
{
    g_free(principal->id);
    g_free(principal->role);
    g_free(principal->name);
    g_free(principal->directory_name);
    g_free(principal->token_id);
    g_free(principal);
}
