/* One libcurl easy handle, driven by the libuv loop. Shared by http_send() and http_connect(). */
#pragma once

#include "http/http_client.h"

typedef struct {
    CURL *easy;
    struct curl_slist *connect_to;
    bool is_done;
    CURLcode result;
    char error_message[CURL_ERROR_SIZE];
    WaitQueue changed; /* woken when the transfer is done */
} CurlTransfer;

/* Loads libcurl and attaches it to the loop, on the first call. */
bool curl_transfer_init_library(GError **error);

/* Applies the URL and the connection options of `request`. `transfer` must not move afterwards. */
void curl_transfer_init(CurlTransfer *transfer, const HttpRequest *request);
void curl_transfer_clear(CurlTransfer *transfer);

/* Calls `request->configure`, so that it overrides all other options, and starts the transfer. */
void curl_transfer_start(CurlTransfer *transfer, const HttpRequest *request);

/* Fails with ERROR_LOST if the finished transfer failed. */
bool curl_transfer_check_result(const CurlTransfer *transfer, GError **error);
