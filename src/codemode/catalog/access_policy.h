/* The configured policy for upstream tools: aliases ("actions"), roles and approval rules. */
#pragma once

#include "base/settings.h"

typedef struct AccessPolicy AccessPolicy;

/* Validates "actions", "approval" and "roles", and that `settings->role` is a defined role. */
AccessPolicy *access_policy_load(const Settings *settings, GError **error);

void access_policy_free(AccessPolicy *policy);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AccessPolicy, access_policy_free)

/* Returns an object that maps action names to tool paths, or nullptr if there are no actions. */
json_t *access_policy_get_actions(const AccessPolicy *policy);

/* A `role` of nullptr may use every tool. An unknown role may use none. */
bool access_policy_allows_tool(const AccessPolicy *policy, const char *role, const char *path);

/* Returns whether a pattern of `role` could match a tool of `server`, without its tool list. */
bool access_policy_allows_server(const AccessPolicy *policy, const char *role, const char *server);

/* `annotations` is the member of the tool's definition, or nullptr. */
bool access_policy_requires_approval(const AccessPolicy *policy, const char *path,
                                     json_t *annotations);
