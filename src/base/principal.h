/*
 * The identity that work is done for. Principals never share containers, stores, results or names.
 */
#pragma once

#include "base/error.h"

typedef struct {
    char *id;   /* unguessable hex; used in container labels and directory names */
    char *role; /* or nullptr */
    char *name; /* the token's name, which is a safe file name; nullptr for the local user */
    char *directory_name; /* the token's subdirectory of FILES_DIR; nullptr for the local user */
    char *token_id;       /* distinguishes the holders of one name, on every node; or nullptr */
} Principal;

/* Returns the user who runs this process. Creates that user's identity secret on first use. */
Principal *principal_new_local(const char *role, GError **error);

/* Stores `secret` as the local user's identity secret, unless one already exists. */
bool identity_create_if_missing(const char *secret, GError **error);

/* Returns a principal for the token `name`. Its id depends only on `name` and `local->id`. */
Principal *principal_new_remote(const Principal *local, const char *name, const char *role);

Principal *principal_copy(const Principal *principal);

void principal_free(Principal *principal);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Principal, principal_free)
