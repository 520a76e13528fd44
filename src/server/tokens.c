#include "server/tokens.h"

#include "fs/file_version.h"
#include "server/token_holder.h"

#include <string.h>

constexpr unsigned MAX_CONCURRENT_RESOURCE_READS = 4;
constexpr unsigned MAX_ENDED_SESSIONS = 1000;
constexpr int64_t WARNING_INTERVAL_MS = 60'000;

struct Tokens {
    Manager *manager;
    int64_t file_version;        /* of the settings file at the last reload */
    GHashTable *active_tokens;   /* by digest */
    GHashTable *all_tokens;      /* by "NAME ID ROLE"; owns every Token, including revoked tokens */
    int64_t next_expiry_seconds; /* the earliest among `active_tokens` */
    GError *reload_error;        /* why `active_tokens` differ from the file, or nullptr */
    int64_t next_warning_ms;
};

char *token_parse_authorization(const char *value)
{
    if (!value)
        return nullptr;
    const char *credentials = value + strcspn(value, " ");
    if (g_ascii_strncasecmp(value, "Bearer ", strlen("Bearer ")) == 0)
        return g_strchug(g_strdup(credentials));
    if (g_ascii_strncasecmp(value, "Basic ", strlen("Basic ")) != 0)
        return nullptr;
    size_t length;
    g_autofree char *pair = (char *)g_base64_decode(credentials, &length);
    const char *colon = memchr(pair, ':', length);
    return colon ? g_strndup(colon + 1, (size_t)(pair + length - colon - 1)) : nullptr;
}

static void token_free(void *data)
{
    Token *token = data;
    lru_table_free(token->ended_session_ids);
    g_free(token);
}

/* Creates the directory at once, because other nodes that share FILES_DIR check for it. */
static void announce_reused_name(Manager *manager, const Principal *principal)
{
    log_warning("an earlier token had the name %s; the current one has separate data, and its "
                "./files is FILES_DIR/%s",
                principal->name, principal->directory_name);
    if (!manager->settings->files_dir)
        return;
    g_autoptr(GError) error = nullptr;
    g_autoptr(FilesDir) files = runtime_get_files_dir(&manager->runtime, principal, &error);
    if (!files)
        log_warning("%s", error->message);
}

static Token *get_or_create_token(Tokens *tokens, const TokenEntry *entry, GError **error)
{
    g_autofree char *key = g_strjoin(" ", entry->name, entry->id, entry->role, nullptr);
    Token *token = g_hash_table_lookup(tokens->all_tokens, key);
    if (token)
        return token;
    Principal *principal = token_holder_get_principal(tokens->manager, entry, error);
    if (!principal)
        return nullptr;
    manager_add_principal(tokens->manager, principal);
    if (!g_str_equal(principal->directory_name, principal->name))
        announce_reused_name(tokens->manager, principal);

    token = g_new(Token, 1);
    *token = (Token){
        .principal = principal,
        .resource_reads.capacity = MAX_CONCURRENT_RESOURCE_READS,
        .ended_session_ids =
            lru_table_new(MAX_ENDED_SESSIONS, g_str_hash, g_str_equal, g_free, nullptr),
    };
    g_hash_table_insert(tokens->all_tokens, g_steal_pointer(&key), token);
    return token;
}

static void cancel_requests(Token *token)
{
    admission_revoke(&token->request_usage);
    admission_revoke(&token->service_usage);
}

static void cancel_requests_if_removed(void *digest, void *token, void *active_tokens)
{
    if (g_hash_table_lookup(active_tokens, digest) != token)
        cancel_requests(token);
}

/* Deactivates the tokens that have expired, or that `config_text` revokes. It may be nullptr. */
static void remove_invalid_tokens(Tokens *tokens, const GString *config_text)
{
    tokens->next_expiry_seconds = INT64_MAX;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tokens->active_tokens);
    for (void *value; g_hash_table_iter_next(&iterator, nullptr, &value);) {
        Token *token = value;
        bool is_revoked = config_text && token_find_revocation(config_text, token->principal->name);
        if (is_revoked || token_has_expired(token->expires_at_seconds)) {
            g_hash_table_iter_remove(&iterator);
            cancel_requests(token);
        } else {
            tokens->next_expiry_seconds =
                MIN(tokens->next_expiry_seconds, token->expires_at_seconds);
        }
    }
}

static bool apply_settings(Tokens *tokens, const Settings *settings, GError **error)
{
    g_autoptr(GArray) entries = token_entries_parse(settings, error);
    if (!entries)
        return false;
    g_autoptr(GHashTable) listed_tokens = g_hash_table_new_similar(tokens->active_tokens);
    for (guint i = 0; i < entries->len; i++) {
        const TokenEntry *entry = &g_array_index(entries, TokenEntry, i);
        Token *token = get_or_create_token(tokens, entry, error);
        if (!token)
            return false;
        token->expires_at_seconds = entry->expires_at_seconds;
        g_hash_table_insert(listed_tokens, g_strdup(entry->digest), token);
    }
    g_autoptr(GHashTable) previous_tokens = tokens->active_tokens;
    tokens->active_tokens = g_steal_pointer(&listed_tokens);
    g_hash_table_foreach(previous_tokens, cancel_requests_if_removed, tokens->active_tokens);
    remove_invalid_tokens(tokens, settings->config_text);
    return true;
}

static bool is_equal_except_tokens(const Settings *a, const Settings *b)
{
    g_autoptr(json_t) config_a = json_copy(a->config);
    g_autoptr(json_t) config_b = json_copy(b->config);
    json_object_del(config_a, "tokens");
    json_object_del(config_b, "tokens");
    return json_equal(config_a, config_b);
}

static bool reload_settings(Tokens *tokens, GError **error)
{
    g_autoptr(Settings) settings = settings_load(nullptr, error);
    if (!settings)
        return false;
    /* An editor may empty or remove the file while saving. */
    if (!settings->config_text->len && g_hash_table_size(tokens->active_tokens))
        return fail(error, ERROR_INVALID, "%s is empty or missing", settings->config_path);
    if (!apply_settings(tokens, settings, error))
        return false;
    if (!is_equal_except_tokens(settings, tokens->manager->settings))
        log_warning("%s has changes besides \"tokens\"; restart the server to apply them, "
                    "including \"roles\"",
                    settings->config_path);
    return true;
}

static void apply_revocations(Tokens *tokens)
{
    g_autofree char *content = nullptr;
    size_t length = 0;
    g_file_get_contents(tokens->manager->settings->config_path, &content, &length, nullptr);
    g_autoptr(GString) text = g_string_new_len(content, (gssize)length);
    remove_invalid_tokens(tokens, text);
}

/* An invalid file keeps the tokens, so that a typo does not lock out every client. */
static void handle_file_change(Tokens *tokens)
{
    bool was_stale = tokens->reload_error != nullptr;
    g_clear_error(&tokens->reload_error);
    tokens->next_warning_ms = 0;
    if (!reload_settings(tokens, &tokens->reload_error))
        apply_revocations(tokens);
    else if (was_stale)
        log_warning("the settings file is valid again, and its tokens are in effect");
}

void tokens_refresh(Tokens *tokens)
{
    int64_t version = file_get_version(tokens->manager->settings->config_path);
    if (version != tokens->file_version) {
        tokens->file_version = version;
        handle_file_change(tokens);
    }
    if (token_has_expired(tokens->next_expiry_seconds))
        remove_invalid_tokens(tokens, nullptr);
    if (!tokens->reload_error || get_time_ms() < tokens->next_warning_ms)
        return;
    tokens->next_warning_ms = get_time_ms() + WARNING_INTERVAL_MS;
    log_warning(
        "keeping the previous tokens, so a token that was removed since is still valid. Run "
        "`sandpit token --revoke NAME`, or fix the file: %s",
        tokens->reload_error->message);
}

bool tokens_are_stale(const Tokens *tokens)
{
    return tokens->reload_error != nullptr;
}

static GHashTable *get_active_tokens(Tokens *tokens)
{
    tokens_refresh(tokens);
    return tokens->active_tokens;
}

Tokens *tokens_load(Manager *manager, GError **error)
{
    Tokens *tokens = g_new(Tokens, 1);
    *tokens = (Tokens){
        .manager = manager,
        .active_tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr),
        .all_tokens = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, token_free),
    };
    if (!apply_settings(tokens, manager->settings, error))
        g_clear_pointer(&tokens, tokens_free);
    return tokens;
}

void tokens_free(Tokens *tokens)
{
    g_hash_table_unref(tokens->active_tokens);
    g_hash_table_unref(tokens->all_tokens);
    g_clear_error(&tokens->reload_error);
    g_free(tokens);
}

/* The lookup compares digests, so its timing reveals nothing about a secret. */
Token *tokens_find_by_secret(Tokens *tokens, const char *secret)
{
    if (!secret || !*secret)
        return nullptr;
    g_autofree char *digest = token_compute_digest(secret);
    return g_hash_table_lookup(get_active_tokens(tokens), digest);
}

static gboolean has_name(void *, void *token, void *name)
{
    return g_strcmp0(((Token *)token)->principal->name, name) == 0;
}

Token *tokens_find_by_name(Tokens *tokens, const char *name)
{
    return g_hash_table_find(get_active_tokens(tokens), has_name, (char *)name);
}

Token *tokens_find_by_reference(Tokens *tokens, const json_t *reference)
{
    Token *token = tokens_find_by_name(tokens, json_get_string(reference, "token"));
    const char *id = json_get_string(reference, "tokenId"); /* release 0.1.0 sends none */
    return token && (!id || g_str_equal(id, token->principal->token_id)) ? token : nullptr;
}

static gboolean has_principal_id(void *, void *token, void *id)
{
    return g_strcmp0(((Token *)token)->principal->id, id) == 0;
}

Token *tokens_find_by_owner(Tokens *tokens, const char *principal_id)
{
    return g_hash_table_find(get_active_tokens(tokens), has_principal_id, (char *)principal_id);
}

GList *tokens_list(Tokens *tokens)
{
    return g_hash_table_get_values(get_active_tokens(tokens));
}
