#include "run/report.h"

#include "base/units.h"
#include "io/fd.h"

#include <inttypes.h>
#include <string.h>

constexpr size_t MAX_INLINE_STDERR_BYTES = 16 * KiB;
constexpr uint64_t MAX_SAVED_BYTES = GiB;

void captured_output_init(CapturedOutput *captured, const char *file_name, size_t max_inline_bytes)
{
    captured->file_name = file_name;
    truncated_buffer_init(&captured->buffer, max_inline_bytes);
}

void captured_output_clear(CapturedOutput *captured)
{
    truncated_buffer_clear(&captured->buffer);
    g_clear_pointer(&captured->file, stream_free);
    g_free(captured->uri);
}

/* A write error, such as a full disk, closes the file at `saved_bytes`; the run continues. */
static void fiber_fn write_to_file(CapturedOutput *captured, ResultDirectory *directory,
                                   const char *bytes, size_t length)
{
    if (!captured->file)
        return;
    length = MIN(length, MIN(MAX_SAVED_BYTES, directory->store->max_bytes) - captured->saved_bytes);
    if (!stream_write(captured->file, bytes, length, nullptr, nullptr)) {
        g_clear_pointer(&captured->file, stream_free);
        return;
    }
    captured->saved_bytes += length;
    directory->bytes += length;
}

static void fiber_fn open_file(CapturedOutput *captured, ResultDirectory *directory)
{
    int fd = result_directory_create_file(directory, captured->file_name, nullptr);
    if (fd < 0)
        return;
    captured->file = fd_stream_new(fd);
    captured->uri = result_directory_get_uri(directory, captured->file_name);
    write_to_file(captured, directory, captured->buffer.data->str, captured->buffer.data->len);
}

void fiber_fn captured_output_append(CapturedOutput *captured, ResultDirectory *directory,
                                     const char *bytes, size_t length)
{
    TruncatedBuffer *buffer = &captured->buffer;
    if (!truncated_buffer_is_truncated(buffer) && buffer->total_bytes + length > buffer->max_bytes)
        open_file(captured, directory);
    write_to_file(captured, directory, bytes, length);
    truncated_buffer_append(buffer, bytes, length);
}

void captured_output_format(const CapturedOutput *captured, GString *text)
{
    g_autofree char *partial =
        g_strdup_printf("The first %" PRIu64 " bytes are", captured->saved_bytes);
    bool is_complete = captured->saved_bytes == captured->buffer.total_bytes;
    g_autofree char *notice =
        captured->uri
            ? g_strdup_printf("%s at %s", is_complete ? "All of it is" : partial, captured->uri)
            : nullptr;
    truncated_buffer_format(&captured->buffer, notice, text);
}

static bool fiber_fn capture_output(ProcessOutput *output, uint8_t type, const char *bytes,
                                    size_t length, Scope *, GError **)
{
    Report *report = container_of(output, Report, output);
    if (type == RECORD_CONTROL) {
        report->control_bytes += length;
        return true;
    }
    captured_output_append(type == RECORD_STDOUT ? &report->out : &report->err, &report->directory,
                           bytes, length);
    if (report->progress && report->progress->print)
        report->progress->print(report->progress, bytes, length);
    return true;
}

static void changed_file_clear(void *data)
{
    ChangedFile *file = data;
    g_free(file->path);
    g_free(file->summary);
    g_free(file->uri);
}

void report_init(Report *report, ResultStore *results, const Principal *principal,
                 Progress *progress)
{
    *report = (Report){.output.write = capture_output,
                       .progress = progress,
                       .directory = {.store = results, .principal = principal}};
    captured_output_init(&report->out, "stdout.txt", MAX_INLINE_STDOUT_BYTES);
    captured_output_init(&report->err, "stderr.txt", MAX_INLINE_STDERR_BYTES);
    captured_output_init(&report->changes, "changes.txt", MiB);
    report->files = g_array_new(false, false, sizeof(ChangedFile));
    g_array_set_clear_func(report->files, changed_file_clear);
}

void report_clear(Report *report)
{
    captured_output_clear(&report->out);
    captured_output_clear(&report->err);
    captured_output_clear(&report->changes);
    job_result_clear(&report->job);
    result_directory_clear(&report->directory);
    g_array_unref(report->files);
    g_free(report->failure);
}

void report_add_failure(Report *report, const char *message)
{
    g_autofree char *earlier = report->failure;
    report->failure =
        earlier ? g_strconcat(earlier, "\nAlso: ", message, nullptr) : g_strdup(message);
}

/* Escapes control characters, so that the result is a single line. */
static char *format_display_path(const char *path)
{
    GString *text = g_string_new(nullptr);
    for (; *path; path++) {
        if (g_ascii_iscntrl(*path))
            g_string_append_printf(text, "\\x%02x", *path);
        else
            g_string_append_c(text, *path);
    }
    return g_string_free(text, false);
}

/* The summary starts with the path relative to ./files if it is there, and then says so. */
static char *format_summary(const char *path, const FileChange *change)
{
    bool is_in_files = g_str_has_prefix(path, FILES_NAME "/");
    return g_strconcat(is_in_files ? path + strlen(FILES_NAME "/") : path, " was ",
                       change_kind_names[change->kind], is_in_files ? " in ./" FILES_NAME : "",
                       change->is_uncertain ? ", perhaps not by this call" : "", nullptr);
}

/* Saves the content of `entry` as `name` in `directory`. */
static bool fiber_fn save_content(ResultDirectory *directory, Tar *tar, const TarEntry *entry,
                                  const char *name)
{
    PathResolver *root = result_directory_open(directory, nullptr);
    if (!root)
        return tar_fail(tar, "save", name);
    const TarEntry file = {
        .name = name, .mode = S_IFREG | 0600, .size = entry->size, .modified = entry->modified};
    if (!tar_extract(tar, &file, root, name, 0))
        return false;
    directory->bytes += entry->size + RESULT_BLOCK_BYTES;
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        directory->bytes += RESULT_BLOCK_BYTES;
    return true;
}

bool fiber_fn report_add_change(void *data, Tar *tar, const TarEntry *entry,
                                const FileChange *change)
{
    Report *report = data;
    g_autofree char *name = g_build_filename("workspace", change->path, nullptr);
    bool has_content = change->kind != CHANGE_DELETED && S_ISREG(entry->mode);
    if (has_content && !save_content(&report->directory, tar, entry, name))
        return false;

    ChangedFile file = {
        .path = format_display_path(change->path),
        .uri = has_content ? result_directory_get_uri(&report->directory, name) : nullptr,
        .is_requested =
            report->requested_files && path_globs_match(report->requested_files, change->path),
    };
    file.summary = format_summary(file.path, change);
    g_autofree char *line =
        g_strdup_printf("- %s%s%s\n", file.summary, file.uri ? ": " : "", file.uri ?: "");
    if (report->file_count == MAX_REPORTED_FILES)
        open_file(&report->changes, &report->directory);
    if (report->file_count++ < MAX_REPORTED_FILES)
        truncated_buffer_append(&report->changes.buffer, line, strlen(line));
    else
        write_to_file(&report->changes, &report->directory, line, strlen(line));
    if (report->files->len < (file.is_requested ? 2 : 1) * MAX_REPORTED_FILES)
        g_array_append_val(report->files, file);
    else
        changed_file_clear(&file);
    fiber_maybe_yield();
    return true;
}
