#include "http/libcurl.h"

#include <dlfcn.h>

struct Libcurl curl;

bool libcurl_load(GError **error)
{
    static void *library;
    if (library)
        return true;
    library = dlopen("libcurl.so.4", RTLD_LAZY);
    if (!library)
        return fail(error, ERROR_FAILED, "install the libcurl4 package: %s", dlerror());

#define BIND(name) curl.name = dlsym(library, "curl_" #name);
    LIBCURL_FUNCTIONS(BIND)
    return true;
}
