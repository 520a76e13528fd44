/*
 * libcurl, loaded on first use. Loading it and its thirty dependencies takes longer than a whole
 * `sandpit exec`, and only the manager needs it.
 */
#pragma once

#include "base/error.h"

#include <curl/curl.h>

/* clang-format off */
#define LIBCURL_FUNCTIONS(X)                                                                  \
    X(easy_cleanup) X(easy_getinfo) X(easy_init) X(easy_pause) X(easy_recv) X(easy_send)      \
    X(easy_setopt) X(easy_strerror) X(free) X(multi_add_handle) X(multi_assign)               \
    X(multi_info_read) X(multi_init) X(multi_remove_handle) X(multi_setopt)                   \
    X(multi_socket_action) X(share_cleanup) X(share_init) X(share_setopt) X(slist_append)     \
    X(slist_free_all) X(url) X(url_cleanup) X(url_get) X(url_set)
/* clang-format on */

#define LIBCURL_POINTER(name) typeof(curl_##name) *(name);

/* After libcurl_load() succeeds, curl.NAME() calls curl_NAME(). */
extern struct Libcurl {
    LIBCURL_FUNCTIONS(LIBCURL_POINTER)
} curl;

bool libcurl_load(GError **error);
