/* Request dispatch, and the handlers for single paths. wire/request.h describes each request. */
#include "agent/requests.h"

#include "agent/body.h"
#include "agent/record_io.h"
#include "fs/alloc.h"
#include "fs/clock.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static bool handle_time(const AgentRequest *)
{
    int64_t time_ns = wait_for_file_time_after(get_real_time());
    return body_write(nullptr, &time_ns, sizeof time_ns);
}

static bool handle_stat(const AgentRequest *request)
{
    struct stat info;
    if (stat(request->path, &info) != 0 && lstat(request->path, &info) != 0)
        return record_send_errno("find", request->path);
    const PathInfo reply = {
        .device = info.st_dev, .inode = info.st_ino, .mode = info.st_mode, .uid = info.st_uid};
    return body_write(nullptr, &reply, sizeof reply);
}

static bool handle_read(const AgentRequest *request)
{
    auto_close int fd = open(request->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || !body_write_file(fd))
        return record_send_errno("read", request->path);
    return true;
}

static bool handle_remove(const AgentRequest *request)
{
    if (!remove_tree(AT_FDCWD, request->path))
        return record_send_errno("remove", request->path);
    return true;
}

static bool handle_pack(const AgentRequest *request)
{
    Tar *tar = body_tar_writer_new();
    tar_add_tree(tar, AT_FDCWD, request->path, request->name, nullptr, nullptr);
    tar_finish(tar);
    return body_close_tar(tar);
}

static bool handle_unpack(const AgentRequest *request)
{
    auto_close int directory_fd = open(request->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd < 0)
        return record_send_errno("write into", request->path);
    int mode_flag = request->params.unpack_modes == UNPACK_SAFE_MODES ? EXTRACT_SAFE_MODES : 0;
    Tar *tar = body_tar_reader_new();
    tar_extract_all(tar, directory_fd, EXTRACT_LINKS | mode_flag);
    return body_close_tar(tar);
}

static const struct {
    RequestHandler *handle;
    bool has_body;
} handlers[REQUEST_COUNT] = {
    [REQUEST_WATCH] = {.handle = handle_watch},
    [REQUEST_CHECKPOINT] = {.handle = handle_checkpoint},
    [REQUEST_COLLECT] = {.handle = handle_collect},
    [REQUEST_DROP_CHECKPOINT] = {.handle = handle_drop_checkpoint},
    [REQUEST_PULL] = {.handle = handle_pull},
    [REQUEST_REQUEUE_PATHS] = {.handle = handle_requeue_paths, .has_body = true},
    [REQUEST_PUSH] = {.handle = handle_push, .has_body = true},
    [REQUEST_TIME] = {.handle = handle_time},
    [REQUEST_STAT] = {.handle = handle_stat},
    [REQUEST_READ] = {.handle = handle_read},
    [REQUEST_REMOVE] = {.handle = handle_remove},
    [REQUEST_PACK] = {.handle = handle_pack},
    [REQUEST_UNPACK] = {.handle = handle_unpack, .has_body = true},
    [REQUEST_LINK] = {.handle = handle_link},
    [REQUEST_ALIAS] = {.handle = handle_alias},
    [REQUEST_PUBLISH] = {.handle = handle_publish, .has_body = true},
    [REQUEST_COMMIT_SET] = {.handle = handle_commit_set},
    [REQUEST_PRUNE] = {.handle = handle_prune},
    [REQUEST_SERVICES] = {.handle = handle_services},
    [REQUEST_STOP_SERVICE] = {.handle = handle_stop_service},
};

void requests_serve(void)
{
    for (Frame record; record_receive(&record);) {
        /* Reading the body overwrites the parser's buffer, so the strings need a copy. */
        auto_free char *payload = xalloc(record.length + 1);
        record.payload = memcpy(payload, record.payload, record.length);
        AgentRequest request;
        if (!request_decode(&record, &request))
            return;

        if (handlers[request.type].has_body)
            body_expect();
        if (handlers[request.type].handle(&request))
            record_send(RECORD_END, 0, nullptr, 0);
        body_drain();
    }
}
