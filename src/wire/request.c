#include "wire/request.h"

#include <stdlib.h>
#include <string.h>

/* Pointers to the string fields of `request`, in wire order. */
#define STRING_FIELDS(request) \
    {&(request)->path,         \
     &(request)->name,         \
     &(request)->alias,        \
     &(request)->set_id,       \
     &(request)->manifest,     \
     &(request)->directory_id, \
     nullptr}

char *request_encode(AgentRequest request, size_t *length)
{
    const char **fields[] = STRING_FIELDS(&request);
    *length = sizeof request.params;
    for (size_t i = 0; fields[i]; i++) {
        *fields[i] = *fields[i] ?: "";
        *length += strlen(*fields[i]) + 1;
    }
    char *payload = malloc(*length);
    if (!payload)
        abort();
    char *end = mempcpy(payload, &request.params, sizeof request.params);
    for (size_t i = 0; fields[i]; i++)
        end = stpcpy(end, *fields[i]) + 1;
    return payload;
}

bool request_decode(const Frame *record, AgentRequest *request)
{
    if (record->type != RECORD_REQUEST || record->number >= REQUEST_COUNT ||
        record->length < sizeof request->params)
        return false;
    request->type = (AgentRequestType)record->number;
    memcpy(&request->params, record->payload, sizeof request->params);

    const char **fields[] = STRING_FIELDS(request);
    const char *next = record->payload + sizeof request->params;
    const char *end = record->payload + record->length;
    for (size_t i = 0; fields[i]; i++) {
        const char *terminator = memchr(next, '\0', (size_t)(end - next));
        if (!terminator)
            return false;
        *fields[i] = next;
        next = terminator + 1;
    }
    return true;
}
