/* The result of one run: stdout, stderr, exit status and changed files. Memory use is bounded. */
#pragma once

#include "base/path_globs.h"
#include "base/truncated_buffer.h"
#include "base/units.h"
#include "run/job.h"
#include "run/results.h"

constexpr size_t MAX_INLINE_STDOUT_BYTES = 32 * KiB;

/* Output of any length. Its head and tail stay in memory; if it is longer, it goes to a file too.
 */
typedef struct {
    const char *file_name; /* in the result directory */
    TruncatedBuffer buffer;
    Stream *file;
    uint64_t saved_bytes;
    char *uri; /* of the file, or nullptr */
} CapturedOutput;

void captured_output_init(CapturedOutput *captured, const char *file_name, size_t max_inline_bytes);
void captured_output_clear(CapturedOutput *captured);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CapturedOutput, captured_output_clear)

void fiber_fn captured_output_append(CapturedOutput *captured, ResultDirectory *directory,
                                     const char *bytes, size_t length);

/* Appends the head and tail to `text`, with the URI of the file if the output was truncated. */
void captured_output_format(const CapturedOutput *captured, GString *text);

typedef struct {
    char *path;        /* for display: relative to the workspace */
    char *summary;     /* such as "a.txt was created" */
    char *uri;         /* of the saved content; nullptr unless the path is a regular file */
    bool is_requested; /* matches `Report.requested_files` */
} ChangedFile;

constexpr size_t MAX_REPORTED_FILES = 100;

typedef struct {
    ProcessOutput output; /* fills in `out`, `err` and `control_bytes` */
    Progress *progress;
    ResultDirectory directory;
    const PathGlobs *requested_files; /* optional: the files whose content the caller requested */

    JobResult job;
    CapturedOutput out, err;
    size_t control_bytes; /* for JOB_SHELL, the number of commands that started */

    GArray *files; /* of ChangedFile: the first, then requested ones; MAX_REPORTED_FILES of each */
    size_t file_count;      /* includes those that are not in `files` */
    CapturedOutput changes; /* one line for each changed file, with its URI */

    char *failure; /* the cause and the next step; nullptr on success */
} Report;

void report_init(Report *report, ResultStore *results, const Principal *principal,
                 Progress *progress);
void report_clear(Report *report);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Report, report_clear)

/* Appends `message` to `report->failure`. */
void report_add_failure(Report *report, const char *message);

/* A ChangeHandler that lists the file in the Report `data`, and saves its content. */
bool fiber_fn report_add_change(void *data, Tar *tar, const TarEntry *entry,
                                const FileChange *change);
