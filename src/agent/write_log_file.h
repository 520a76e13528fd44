/* Reads the write log (wire/write_log.h). The file exists only while some agent has it open. */
#pragma once

#include "fs/tar.h"

/* Returns a descriptor positioned at the end of the log, or -1. */
int write_log_open(void);

/* Adds the records since write_log_open() as WRITE_LOG_ENTRY, unless they may be incomplete. */
bool write_log_pack(int fd, Tar *tar);

void write_log_close(int fd);
