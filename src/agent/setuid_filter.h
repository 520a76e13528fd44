#pragma once

/*
 * Makes every system call that would set a file's set-user-ID bit fail with EPERM, in this process
 * and its descendants. In a mounted FILES_DIR, such a file would run as the directory's owner on
 * the host, who may be root. Returns false with errno set.
 */
bool setuid_filter_install(void);
