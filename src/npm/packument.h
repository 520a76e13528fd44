/* Rewrites a packument, the registry's JSON document for a package, for npm in a container. */
#pragma once

#include "base/error.h"
#include "base/json_scan.h"
#include "wire/relay.h"

#define PROXY_HOST "127.0.0.1"
#define PROXY_ORIGIN "http://" PROXY_HOST ":2"
#define PROXY_URL PROXY_ORIGIN "/"
static_assert(REGISTRY_PORT == 2);

/* Follows the package name in the proxy path of a tarball that is not at npm's standard path. */
#define EXTERNAL_TARBALL_PREFIX "/-/at/"

/* The error message for a malformed packument. Its argument is the package name. */
#define NOT_A_PACKUMENT \
    "the npm registry's response for %s is not JSON; check `npm config get registry`"

/* Selects the form of `dist.tarball` that keeps PROXY_URL out of the reader's lockfile. */
typedef enum {
    /* PROXY_URL and the conventional path, the one form that pnpm and Yarn 2+ do not record. */
    READER_DEFAULT,
    /* PROXY_URL and a path that identifies the real URL. Members that npm ignores are omitted. */
    READER_INSTALLER,
    /* A relative URL: Yarn 1 records any URL, and resolves it against its registry. */
    READER_YARN_CLASSIC,
    /* An empty URL: Bun records any URL, and uses the conventional path for an empty one. */
    READER_BUN,
} PackumentReader;

typedef struct {
    const char *package;
    const char *root; /* the URL of the package's registry */
    PackumentReader reader;
} PackumentOptions;

/* Rewrites the tarball URLs for the proxy. Returns nullptr if `document` is not a JSON object. */
GBytes *packument_rewrite(GBytes *document, const PackumentOptions *options);

/* Returns `dist.tarball` of a version's entry, or nullptr. */
char *packument_get_tarball_url(JsonSpan version);

/* Returns "/-/UNSCOPED_NAME-VERSION.tgz", the conventional path of a tarball after `package`. */
char *packument_format_conventional_suffix(const char *package, const char *version);

/* Returns the file name that follows EXTERNAL_TARBALL_PREFIX for the tarball at `url`. */
char *packument_encode_tarball_url(const char *url);
