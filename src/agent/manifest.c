/* Each record is "d" for a directory or "f" for any other entry, then the path and a NUL. */
#include "agent/manifest.h"

#include "fs/alloc.h"
#include "fs/safe_path.h"

#include <stdio.h>

static void write_record(const RemoteEntry *entry, void *file)
{
    (void)fprintf(file, "%c%s%c", S_ISDIR(entry->mode) ? 'd' : 'f', entry->path, '\0');
}

void manifest_save(const char *path, const ChangeSet *unpulled)
{
    auto_free char *temp_path = make_unique_name(path);
    FILE *file = fopen(temp_path, "we");
    if (!file)
        return;
    change_set_visit_unchanged(unpulled, write_record, file);
    bool has_error = ferror(file);
    if (fclose(file) != 0 || has_error || rename(temp_path, path) != 0)
        unlink(temp_path);
}

void manifest_add_deletions(const char *path, ChangeSet *unpulled)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    auto_free char *record = nullptr;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&record, &capacity, '\0', file)) > 1;) {
        if (record[length - 1] == '\0' && path_is_safe_relative(record + 1))
            change_set_add_if_missing(unpulled, record + 1, *record == 'd');
    }
    (void)fclose(file);
}
