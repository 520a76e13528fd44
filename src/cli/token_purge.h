/* `sandpit token --revoke NAME --purge`: deletes the data of revoked tokens. */
#pragma once

#include "cli/args.h"
#include "server/token_entry.h"

/*
 * Deletes the containers, volumes, results and files of every holder of `revoked->name`: those on
 * record, and `revoked` itself unless its id is empty. Returns the exit code.
 */
int fiber_fn token_purge_holders(const Invocation *invocation, const TokenEntry *revoked,
                                 GError **error);
